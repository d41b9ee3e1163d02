"""Reducing runs of rows, such as the clouds of a flat batch."""
