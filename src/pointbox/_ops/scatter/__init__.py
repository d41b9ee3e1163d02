"""Reducing rows by index."""
