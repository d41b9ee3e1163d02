"""Compiles and runs kernels."""
