"""Primitives in Array API code."""
