"""Sparse layers that keep channels apart: depthwise convolution, and sum and average pooling."""
