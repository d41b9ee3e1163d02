"""MinkowskiEngine 0.5.4, over `pointbox.nn`."""
