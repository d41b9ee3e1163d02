"""Other forms of a kernel map's table, which make layers quicker.

Neither changes the order of a result's rows.
"""

from collections.abc import Sequence
from functools import cache

import torch
import triton.language as tl
from torch import Tensor

from ...._runtime.gpu.jit import Kernel, ceil_div
from ...._runtime.gpu.lanes import word
from ...._runtime.gpu.memory import new_tensor

MOST_ORDERED_TAPS = 32
_ROWS, _RUN = tl.constexpr(256), tl.constexpr(2048)


def time_to_order(rows: int) -> float:
    """About how many microseconds `order_rows` takes: first the host's, then an H100's."""
    return 150 + rows * 3.5e-4


@cache
def compile_ordering(device: int) -> None:
    """So that a larger scan than the first compiles nothing."""
    if device >= 0:
        order_rows(torch.empty((1, 0), dtype=torch.int32, device=device), (1,))


def order_rows(table: Tensor, kernel_size: Sequence[int]) -> Tensor:
    """``(K + 1, M)``: the table's columns with like ones together, and below each its old place.

    A block of the convolution multiplies every tap that one of its rows uses. So the columns are
    sorted by which groups of taps they use, in the order of a Gray code.
    """
    (taps, rows), table = table.shape, table.contiguous()
    keys, ordered = table.new_empty(rows), table.new_empty((taps + 1, rows))
    sizes = [size for size in kernel_size if size > 1]
    height, width = (1, 1, *sizes)[-2:]
    programs = ceil_div(rows, _ROWS.value)
    _write_keys(programs, keys, table, rows, taps, height, width)
    _permute(programs, ordered, table, keys.argsort(stable=True), rows, taps)
    return ordered


def list_pairs(table: Tensor) -> Tensor:
    """``(K, 1 + 2 M)``: each tap's number of pairs, then room for inputs and for outputs."""
    (taps, rows), table = table.shape, table.contiguous()
    runs = max(ceil_div(rows, _RUN.value), 1)
    pitch, device = 1 + 2 * rows, table.get_device()
    counts = new_tensor((taps, runs), (runs, 1), torch.int32, device)
    pairs = new_tensor((taps, pitch), (pitch, 1), torch.int32, device)
    _count_pairs(taps * runs, counts, table, rows, runs)
    _list_pairs(taps * runs, pairs, counts, table, rows, runs, num_warps=8)
    return pairs


@Kernel
def _write_keys(
    keys,
    table,
    rows: tl.int32,
    taps: tl.int32,
    height: tl.int32,
    width: tl.int32,
):
    """A key's first bits say which faces of the kernel a row uses, and the others which taps.

    A surface leaves whole faces unused. Of the taps, the rarer come first: corners, then edges.
    """
    row, tap = tl.program_id(0) * _ROWS + tl.arange(0, _ROWS), tl.arange(0, 32)
    used = tl.zeros((_ROWS,), tl.int32)
    for each in range(taps):
        source = tl.load(table + rows.to(tl.int64) * each + row, row < rows, -1)
        used |= (source >= 0).to(tl.int32) << each
    place = (tap // (height * width), tap // width % height, tap % width)
    sizes = (taps // (height * width), height, width)
    key, outer = tl.zeros((_ROWS,), tl.int32), tl.zeros((32,), tl.int32)
    for axis in tl.static_range(3):
        for side in tl.static_range(2):
            face = (place[axis] == side * (sizes[axis] - 1)) & (tap < taps)
            key = key << 1 | (used & word(face) != 0).to(tl.int32)
            outer += face.to(tl.int32)
    rarity = tl.where(tap < taps, (6 - outer) * 32 + tap, 1024 + tap)
    rank = tl.sum((rarity[None, :] < rarity[:, None]).to(tl.int32), 1)
    for each in range(25):
        key = key << 1 | (used & word(rank == each) != 0).to(tl.int32)
    for level in tl.static_range(5):  # a Gray code's place in its sequence
        key ^= key >> (1 << level)
    tl.store(keys + row, key, row < rows)


@Kernel
def _permute(ordered, table, order, rows: tl.int32, taps: tl.int32):
    at, pitch = tl.program_id(0) * _ROWS + tl.arange(0, _ROWS), rows.to(tl.int64)
    row = tl.load(order + at, at < rows, 0)
    tl.store(ordered + taps * pitch + at, row, at < rows)
    for first in range(0, taps, 8):
        tap = first + tl.arange(0, 8)[:, None]
        present = (tap < taps) & (at < rows)
        tl.store(ordered + tap * pitch + at, tl.load(table + tap * pitch + row, present), present)


@Kernel
def _count_pairs(counts, table, rows: tl.int32, runs: tl.int32):
    tap, row = tl.program_id(0) // runs, tl.program_id(0) % runs * _RUN + tl.arange(0, _RUN)
    source = tl.load(table + tap.to(tl.int64) * rows + row, row < rows, -1)
    tl.store(counts + tl.program_id(0), tl.sum((source >= 0).to(tl.int32), 0))


@Kernel
def _list_pairs(pairs, counts, table, rows: tl.int32, runs: tl.int32):
    tap, run, before = tl.program_id(0) // runs, tl.program_id(0) % runs, 0
    for first in range(0, run, _RUN):
        earlier = first + tl.arange(0, _RUN)
        before += tl.sum(tl.load(counts + tap * runs + earlier, earlier < run, 0), 0)
    row = run * _RUN + tl.arange(0, _RUN)
    source = tl.load(table + tap.to(tl.int64) * rows + row, row < rows, -1)
    found = (source >= 0).to(tl.int32)
    pairs += tap.to(tl.int64) * (2 * rows.to(tl.int64) + 1)
    place = before + tl.cumsum(found, 0)  # from 1, after the count
    tl.store(pairs + place, source, source >= 0)
    tl.store(pairs + rows + place, row, source >= 0)
    tl.store(pairs, before + tl.sum(found, 0), run == runs - 1)
