"""Sparse layers for PyTorch, on a GPU or a CPU.

Every layer equals PyTorch's dense layer at the cells that it outputs.
"""

from . import _flops as _flops
from . import functional
from .blocks import ConvBlock, ResidualBlock, Sequential
from .capacities import fix_capacities
from .conv import Conv, ConvTranspose, GenerativeConvTranspose, SubmanifoldConv
from .coordinates import Coordinates
from .maps import KernelMap
from .norm import BatchNorm, ReLU, SyncBatchNorm
from .pool import AvgPool, MaxPool
from .tensor import SparseTensor

__all__ = [
    "AvgPool",
    "BatchNorm",
    "Conv",
    "ConvBlock",
    "ConvTranspose",
    "Coordinates",
    "GenerativeConvTranspose",
    "KernelMap",
    "MaxPool",
    "ReLU",
    "ResidualBlock",
    "Sequential",
    "SparseTensor",
    "SubmanifoldConv",
    "SyncBatchNorm",
    "fix_capacities",
    "functional",
]
