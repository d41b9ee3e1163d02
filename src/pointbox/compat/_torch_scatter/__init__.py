"""The stand-in for the package ``torch_scatter``."""
