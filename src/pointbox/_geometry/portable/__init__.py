"""Geometry in Array API code."""
