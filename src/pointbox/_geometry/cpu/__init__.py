"""Geometry in Numba."""
