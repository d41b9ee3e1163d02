"""Kernel maps on a GPU, in one launch an operator."""

import math
from functools import lru_cache

import torch
from torch import Tensor

from ...._primitives.gpu.ranks import Layout, lay_out
from ...._runtime.gpu.jit import ceil_div, power_of_two
from ...._runtime.gpu.phases import COUNTERS
from .. import portable
from ..window import MAX_AXES, Sizes, Window, windowed
from . import kernels

_CELLS, _KEYS, _FILL = kernels.CELLS.value, kernels.KEYS.value, kernels.FILL.value
_WARPS = 8
_TAPS = 4  # whose loads a thread has in flight
_SMALL = 2**21  # a fixed grid of up to so many cells needs no set: its keys serve as ranks


def screen_cells(
    cells: Tensor,
    batch_size: int,
    shape: Sizes,
    origin: Sizes,
    strict: bool,
    copy: Tensor,
    stray: Tensor,
) -> None:
    rows, width = cells.shape
    sizes, lows = (1,) * (MAX_AXES - len(shape)) + shape, (0,) * (MAX_AXES - len(origin)) + origin
    arrays = (copy, stray.zero_(), cells.contiguous())
    kernels.screen(rows // _KEYS + 1, *arrays, rows, batch_size, *sizes, *lows, width)
    if strict and cells.is_cuda and torch.cuda.is_current_stream_capturing():
        torch._assert_async(~stray, "A cell is off the grid.")
    elif strict and stray.item():
        portable.screen_cells(cells, batch_size, shape, origin, strict, copy, stray)  # names it


@windowed
def reach_cells(
    cells: Tensor,
    mode: str,
    max_cells: int,
    window: Window,
    mixed: bool,
    new_cells: Tensor,
    count: Tensor,
) -> None:
    _reach(cells, mode == "transposed", window, mixed, new_cells, count, None)


@windowed
def reach_and_link(
    cells: Tensor,
    mode: str,
    max_cells: int,
    window: Window,
    mixed: bool,
    new_cells: Tensor,
    count: Tensor,
    table: Tensor,
) -> None:
    _reach(cells, mode == "transposed", window, mixed, new_cells, count, table)


@windowed
def link_cells(new_cells: Tensor, cells: Tensor, mode: str, window: Window, table: Tensor) -> None:
    measured, window = bool(window.origin), window.in_four_axes()
    steps, own_tap, fan_out = _kernel_of(*window[3:7], mode != "regular")
    if mode in ("submanifold", "lookup"):
        indexed, shape, probes, probe_shape = cells, window.shape, new_cells, window.new_shape
        fills, at_once = 0, min(power_of_two(fan_out), _TAPS)
    else:
        indexed, shape, probes, probe_shape = new_cells, window.new_shape, cells, window.shape
        fills, at_once = ceil_div(table.numel(), _FILL), min(power_of_two(fan_out), 8)
    (rows, width), probe_rows = indexed.shape, probes.shape[0]
    if not rows:
        table.fill_(-1)
        return
    volume = window.batch_size * math.prod(shape)
    # Measured bounds change with the scan, and must not switch between two compiled kernels.
    direct = volume <= _SMALL and not measured
    keys, ranks = (Layout(0, 0, 0, 0), volume) if direct else (lay_out(volume, rows), rows)
    memory = cells.new_zeros(COUNTERS.value + keys.size + ceil_div(ranks, 2), dtype=torch.int64)
    indexing = (keys.levels + 1) * ceil_div(rows, _KEYS) + keys.blocks()
    kernels.link(
        indexing + fills + ceil_div(probe_rows, _CELLS),
        table,
        indexed.contiguous(),
        probes.contiguous(),
        memory,
        rows,
        probe_rows,
        fills,
        keys.size,
        keys.root,
        keys.deep,
        window.batch_size,
        *shape,
        *probe_shape,
        *window.origin,
        width,
        steps,
        at_once,
        mode,
        own_tap,
        keys.levels,
        volume >= 2**31,
        num_warps=_WARPS,
    )


def reverse_table(table: Tensor, inputs: Tensor, reverse: Tensor) -> None:
    reverse.fill_(-1)
    (taps, rows), size = table.shape, reverse.shape[1]
    if rows:
        programs = taps * ceil_div(rows, _FILL)
        kernels.reverse(programs, reverse, table.contiguous(), rows, size, num_warps=_WARPS)


def _reach(
    cells: Tensor,
    transposed: bool,
    window: Window,
    mixed: bool,
    new_cells: Tensor,
    count: Tensor,
    table: Tensor | None,
) -> None:
    (rows, width), window = cells.shape, window.in_four_axes()
    steps, _, fan_out = _kernel_of(*window[3:7], transposed)
    bits = window.mixed_bits()
    volume = window.batch_size * (1 << bits if mixed else math.prod(window.new_shape))
    keys, jobs = lay_out(volume, max(rows * fan_out, 1)), rows // _CELLS + 1
    fills = ceil_div(max(new_cells.numel(), 0 if table is None else table.numel()), _FILL)
    kernels.reach(
        (keys.levels + 1) * jobs + keys.blocks() + fills,
        cells.new_zeros(COUNTERS.value + keys.size, dtype=torch.int64),
        new_cells,
        table,
        cells.contiguous(),
        count,
        rows,
        new_cells.shape[0],
        jobs,
        fills,
        keys.root,
        keys.deep,
        bits,
        window.batch_size,
        *window.shape,
        *window.new_shape,
        *window.origin,
        width,
        steps,
        min(power_of_two(fan_out), 8),
        not transposed,
        mixed,
        keys.levels,
        volume >= 2**31,
        num_warps=_WARPS,
    )


@lru_cache(256)
def _kernel_of(
    kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, every_tap: bool
) -> tuple[Sizes, int, int]:
    """The kernels' ``STEPS``, the tap that leads a cell to itself, and the taps to try."""
    window = Window(1, (), (), kernel_size, stride, padding, dilation)
    steps: Sizes = sum(zip(kernel_size, stride, padding, dilation, strict=True), ())
    return steps, window.own_tap(), window.fan_out(every_tap)
