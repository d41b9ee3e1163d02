"""Gathering each centre's neighbours into a group."""
