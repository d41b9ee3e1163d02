"""Numba's cache, SIMD and threads."""
