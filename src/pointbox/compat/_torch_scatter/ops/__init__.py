"""Its functions. `rows` brings their tensors into the layout of pointbox's operators."""
