"""Weighted fusion of overlapping boxes."""
