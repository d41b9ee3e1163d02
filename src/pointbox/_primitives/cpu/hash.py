"""Hash tables of cells, with linear probing."""

from typing import Any

import numpy as np

from ..._runtime.cpu.jit import inline


@inline
def table_bits(entries: int) -> int:
    """The bits of a slot's number, in a table that this many entries fill by half at most."""
    bits = 1
    while 1 << bits < 2 * entries:
        bits += 1
    return bits


@inline
def home(x: Any, y: Any, z: Any, bits: int) -> Any:
    """The first slot to try for a cell. 32-bit arithmetic lets loops over it vectorise."""
    mixed = np.uint32(x * 0x2C1B3C6D + y * 0x297A2D39 + z * 0x61C88647)
    return np.uint32(np.uint32(np.uint32(mixed ^ (mixed >> 15)) * 0x45D9F3B5) >> (32 - bits))
