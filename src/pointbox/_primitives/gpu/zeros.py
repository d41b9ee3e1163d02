"""Zeroed scratch memory from a kernel, which a plan can repeat where ``torch.zeros`` ends it."""

from functools import cache

import torch
import triton.language as tl
from torch import Tensor

from ..._runtime.gpu.jit import Kernel
from ..._runtime.gpu.launcher import Launcher
from ..._runtime.gpu.memory import new_tensor

_SIZE = 4096
_BLOCK = tl.constexpr(_SIZE)


def zeros(size: int, like: Tensor) -> Tensor:
    """At least `size` int32 zeros, and at least one, on the device of `like`."""
    blocks, device = -(-size // _SIZE) or 1, like.get_device()
    memory = new_tensor((blocks * _SIZE,), (1,), torch.int32, device)
    _clearing(device).launch(blocks, memory)
    return memory


@cache
def _clearing(device: int) -> Launcher:
    return Launcher(_clear)


@Kernel.aligning(1)
def _clear(memory):
    tl.store(memory + tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK), 0)
