"""Geometry in Triton."""
