"""The drop-in for ``simple_knn``."""
