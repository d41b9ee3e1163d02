"""Zeroed scratch memory from a kernel, which a plan can repeat where ``torch.zeros`` ends it."""

import torch
import triton.language as tl
from torch import Tensor

from ..._runtime.gpu.jit import Kernel, ceil_div

_BLOCK = tl.constexpr(4096)


def zeros(size: int, like: Tensor) -> Tensor:
    """At least `size` int32 zeros, and at least one, on the device of `like`."""
    blocks = ceil_div(size, _BLOCK.value) or 1
    memory = like.new_empty(blocks * _BLOCK.value, dtype=torch.int32)
    _clear(blocks, memory)
    return memory


@Kernel.aligning(1)
def _clear(memory):
    tl.store(memory + tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK), 0)
