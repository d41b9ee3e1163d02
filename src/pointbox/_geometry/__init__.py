"""Geometry that several operators share, in a portable, a CPU and a GPU flavour."""
