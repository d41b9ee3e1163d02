"""Furthest point sampling."""
