"""Sorts, scans and scatters, which know nothing of geometry."""
