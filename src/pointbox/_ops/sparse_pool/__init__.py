"""Sparse max pooling."""
