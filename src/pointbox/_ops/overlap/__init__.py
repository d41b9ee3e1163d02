"""Overlap and IoU of rotated boxes."""
