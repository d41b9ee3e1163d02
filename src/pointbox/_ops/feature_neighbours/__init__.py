"""Nearest neighbours in any number of columns."""
