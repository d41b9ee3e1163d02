"""Furthest point sampling by feature distance, or from a matrix of distances."""
