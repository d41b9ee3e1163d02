"""Kernel maps on a GPU, in one launch an operator."""

import math
from functools import cache, lru_cache
from typing import Any

import torch
from torch import Tensor

from ...._primitives.gpu.ranks import Layout, lay_out
from ...._primitives.gpu.zeros import zeros
from ...._runtime.gpu.jit import Kernel, ceil_div, power_of_two
from ...._runtime.gpu.launcher import Launcher
from ...._runtime.gpu.mailbox import mailbox_of
from ...._runtime.gpu.memory import new_tensor
from ...._runtime.gpu.phases import COUNTERS
from .. import portable
from ..window import MAX_AXES, Sizes, Window, windowed
from . import kernels

_CELLS, _KEYS, _FILL = kernels.CELLS.value, kernels.KEYS.value, kernels.FILL.value
_COUNTERS = COUNTERS.value
_WARPS = 8
_TAPS = 4  # whose loads a thread has in flight
_CHOICES = 8  # likewise, of the taps that may lead somewhere from an input
_NO_SET = Layout(0, 0, 0, 0)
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


def link(new_cells: Tensor, cells: Tensor, mode: str, window: Window, table: Tensor) -> None:
    launcher, volume, direct, grids = _plan_link(window, mode, cells.shape[1], cells.get_device())
    indexed, probes, fills = cells, new_cells, 0
    if mode in ("regular", "transposed"):
        indexed, probes, fills = new_cells, cells, ceil_div(table.numel(), _FILL)
    rows, probe_rows = indexed.shape[0], probes.shape[0]
    if not rows:
        table.fill_(-1)
        return
    keys, ranks = (_NO_SET, volume) if direct else (lay_out(volume, rows), rows)
    memory = zeros(2 * (_COUNTERS + keys.size) + ranks, cells)
    indexing = (keys.levels + 1) * ceil_div(rows, _KEYS) + keys.blocks()
    programs = indexing + fills + ceil_div(probe_rows, _CELLS)
    arrays = (table, indexed.contiguous(), probes.contiguous(), memory)
    sizes = (rows, probe_rows, fills, keys.size, keys.root, keys.deep)
    launcher.launch(programs, *arrays, *sizes, *grids)


link_cells = windowed(link)


def reverse_table(table: Tensor, inputs: Tensor, reverse: Tensor) -> None:
    reverse.fill_(-1)
    (taps, rows), size = table.shape, reverse.shape[1]
    if rows:
        programs = taps * ceil_div(rows, _FILL)
        launcher = _launcher(kernels.reverse, (), table.get_device())
        launcher.launch(programs, reverse, table.contiguous(), rows, size)


def reach_and_count(
    cells: Tensor, transposed: bool, window: Window, mixed: bool, new_cells: Tensor, table: Tensor
) -> int:
    """`reach_and_link`, which waits for the count. The table is packed to the front of `table`."""
    device = cells.get_device()
    count, mailbox = new_tensor((1,), (1,), torch.int64, device), mailbox_of(device)
    ticket = mailbox.new_ticket()
    _reach(cells, transposed, window, mixed, new_cells, count, table, mailbox.word, ticket)
    return mailbox.receive(ticket, count)


def _reach(
    cells: Tensor,
    transposed: bool,
    window: Window,
    mixed: bool,
    new_cells: Tensor,
    count: Tensor,
    table: Tensor | None,
    mailbox: Tensor | None = None,
    ticket: int = 0,
) -> None:
    (rows, width), device = cells.shape, cells.get_device()
    absent = (table is None, mailbox is None)
    launcher, volume, fan_out, grids = _plan_reach(window, transposed, mixed, absent, width, device)
    keys, jobs = lay_out(volume, max(rows * fan_out, 1)), rows // _CELLS + 1
    fills = ceil_div(max(new_cells.numel(), 0 if table is None else table.numel()), _FILL)
    memory = zeros(2 * (_COUNTERS + keys.size), cells)
    programs = (keys.levels + 1) * jobs + keys.blocks() + fills
    arrays = (memory, new_cells, table, cells.contiguous(), count, mailbox)
    sizes = (rows, new_cells.shape[0], ticket, jobs, fills, keys.root, keys.deep)
    launcher.launch(programs, *arrays, *sizes, *grids)


@lru_cache(512)
def _plan_link(
    window: Window, mode: str, width: int, device: int
) -> tuple[Launcher, int, bool, Sizes]:
    """The launch, the number of keys, whether they serve as ranks, and the grids' arguments."""
    measured, window = bool(window.origin), window.in_four_axes()
    shapes, at_once = (window.shape, window.new_shape), _TAPS
    if mode in ("regular", "transposed"):
        shapes, at_once = shapes[::-1], _CHOICES
    volume = window.batch_size * math.prod(shapes[0])
    # Measured bounds change with the scan, and must not switch between two compiled kernels.
    direct = volume <= _SMALL and not measured
    at_once = min(power_of_two(window.fan_out(mode != "regular")), at_once)
    levels = 0 if direct else lay_out(volume, 1).levels
    constants = (width, _steps(window), at_once, mode, window.own_tap(), levels, volume >= 2**31)
    launcher = _launcher(kernels.link, constants, device)
    return launcher, volume, direct, (window.batch_size, *shapes[0], *shapes[1], *window.origin)


@lru_cache(512)
def _plan_reach(
    window: Window,
    transposed: bool,
    mixed: bool,
    absent: tuple[bool, bool],
    width: int,
    device: int,
) -> tuple[Launcher, int, int, Sizes]:
    """The launch, the number of keys, the most that a cell reaches, and the grids' arguments."""
    window = window.in_four_axes()
    bits, fan_out = window.mixed_bits(), window.fan_out(transposed)
    volume = window.batch_size * (1 << bits if mixed else math.prod(window.new_shape))
    at_once, levels = min(power_of_two(fan_out), _CHOICES), lay_out(volume, 1).levels
    constants = (width, _steps(window), at_once, not transposed, mixed, levels, volume >= 2**31)
    grids = (bits, window.batch_size, *window.shape, *window.new_shape, *window.origin)
    return _launcher(kernels.reach, constants, device, *absent), volume, fan_out, grids


@cache
def _launcher(kernel: Kernel, constants: tuple[Any, ...], *tensors: int) -> Launcher:
    """One for all grids. `tensors` tell apart the devices, and the tensors that may be absent."""
    return Launcher(kernel, *constants, num_warps=_WARPS)


def _steps(window: Window) -> Sizes:
    axes = zip(window.kernel_size, window.stride, window.padding, window.dilation, strict=True)
    return sum(axes, ())
