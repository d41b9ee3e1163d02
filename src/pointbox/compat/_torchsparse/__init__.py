"""torchsparse over `pointbox.nn`: one engine, with a front end for 1.4 and one for 2.1."""
