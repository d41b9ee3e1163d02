"""Geometry that several operators share, by back end."""
