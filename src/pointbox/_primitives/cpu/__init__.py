"""Primitives in Numba."""
