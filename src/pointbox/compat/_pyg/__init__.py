"""The drop-in for the geometry operators that PyTorch Geometric takes from pyg-lib."""
