"""Gathering and interpolating features by index."""
