"""Reducing rows by index on a GPU, with no atomic sum and equal work for every program.

The rows are grouped by index, and that list is cut into runs of equal length.

1. `_walk` goes down each run and writes the groups that lie within it. It leaves two pieces: the
   head, which ends a group from an earlier run, and the tail, which is still open.
2. `_join` has a program for each run. It adds up the pieces of a group that starts there.
3. `_count` writes the counts and the empty rows.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._primitives.gpu.reduce import combine
from ..._primitives.gpu.segments import Segments, segments
from ..._runtime.gpu.jit import Kernel, ceil_div
from ..._runtime.gpu.lanes import INF, anywhere, divide

_RUN = 32  # shorter runs put more loads in flight, and leave more pieces
_WALK = 256  # elements that a warp of `_walk` loads in one step
_JOIN = 16  # pieces that a warp of `_join` loads in one step, or half as many with their rows
_TILE = 1024  # elements of the other kernels' tiles


def _columns(channels: int) -> int:
    return 4 if channels <= 8 else 16 if channels <= 48 else 64


def scatter_rows(
    features: Tensor,
    indices: Tensor,
    size: int,
    reduce: str,
    reduced: Tensor,
    winners: Tensor,
    counts: Tensor,
) -> None:
    reduce_groups(features, segments(indices, size), size, reduce, reduced, winners, counts)


def reduce_groups(
    features: Tensor,
    grouped: Segments,
    size: int,
    reduce: str,
    reduced: Tensor,
    winners: Tensor,
    counts: Tensor,
) -> None:
    """`scatter_rows` for rows that are already grouped."""
    (batch, height, channels), (order, keys, starts) = features.shape, grouped
    groups, runs, columns = batch * size, ceil_div(batch * height, _RUN), _columns(channels)
    rows, extremes = _TILE // columns, winners if reduce in ("max", "min") else None
    _count(
        ceil_div(groups, rows), starts, counts, reduced, extremes, groups, channels, rows, columns
    )
    if not (runs and channels):
        return
    wide = features.dtype if features.itemsize == 8 else torch.float32
    pieces = features.new_empty(2 * runs * channels, dtype=wide)
    sources = None if extremes is None else order.new_empty(2 * runs * channels)
    arrays, across = (keys, starts, pieces, sources, reduced, extremes), ceil_div(channels, columns)
    _walk(
        *(ceil_div(runs, _WALK // columns) * across, features.contiguous(), order, *arrays),
        *(groups, channels, height, reduce, _RUN, _WALK // columns, columns),
        num_warps=1,
    )
    depth = _JOIN if extremes is None else _JOIN // 2
    _join(runs * across, *arrays, groups, channels, reduce, _RUN, depth, columns, num_warps=1)


@Kernel
def _count(
    starts,
    counts,
    reduced,
    winners,
    groups: tl.int32,
    channels: tl.int32,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    count = tl.load(starts + row + 1, row < groups, 1) - tl.load(starts + row, row < groups, 0)
    tl.store(counts + row, count, row < groups)
    done = tl.where(anywhere(count == 0), 0, channels)
    while done < channels:
        channel = done + tl.arange(0, COLUMNS)[None, :]
        cell, empty = (
            row[:, None] * channels + channel,
            (count == 0)[:, None] & (channel < channels),
        )
        tl.store(reduced + cell, 0, empty)
        if winners is not None:
            tl.store(winners + cell, -1, empty)
        done += COLUMNS


@Kernel
def _walk(
    features,
    order,
    keys,
    starts,
    pieces,
    sources,
    reduced,
    winners,
    groups: tl.int32,
    channels: tl.int32,
    height: tl.int32,
    REDUCE: tl.constexpr,
    RUN: tl.constexpr,
    RUNS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    across, total = tl.cdiv(channels, COLUMNS), tl.load(starts + groups)
    run = tl.program_id(0) // across * RUNS + tl.arange(0, RUNS)[:, None]
    channel = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    wanted, at = channel < channels, run * RUN
    head = 2 * run.to(tl.int64) * channels + channel
    key, point = tl.load(keys + at, at < total, -1), tl.load(order + at, at < total, 0)
    inherited = tl.load(keys + at - 1, (at > 0) & (at < total), -1) == key
    value = _load_row(features, point, channels, channel, wanted & (key >= 0), pieces)
    best, winner = tl.zeros_like(value), tl.zeros((RUNS, COLUMNS), tl.int32)
    taken = tl.zeros_like(key)
    step, steps = 0, tl.minimum(total - tl.program_id(0) // across * (RUNS * RUN), RUN)
    upcoming = tl.load(order + at + 1, at + 1 < total, 0)
    while step < steps:
        # Each step starts the loads of the next, so that it never waits for two in a row.
        step, at = step + 1, at + 1
        next_key, next_point = tl.load(keys + at, at < total, -1), upcoming
        upcoming = tl.load(order + at + 1, at + 1 < total, 0)
        needed = wanted & (at < total) & (step < RUN)
        next_value = _load_row(features, next_point, channels, channel, needed, pieces)

        source = tl.broadcast_to(point % height, (RUNS, COLUMNS))
        best, winner = combine(best, winner, value, source, REDUCE)
        best, winner = tl.where(taken == 0, value, best), tl.where(taken == 0, source, winner)
        taken += 1
        ends = next_key != key
        whole = divide(best, taken) if REDUCE == "mean" else best
        cell = key.to(tl.int64) * channels + channel
        _store(reduced, winners, cell, whole, winner, wanted & ends & ~inherited)
        _store(pieces, sources, head, best, winner, wanted & ends & inherited)
        inherited &= ~ends
        taken = tl.where(ends, 0, taken)
        key, point, value = next_key, next_point, next_value
    _store(pieces, sources, head + channels, best, winner, wanted & (key >= 0))


@triton.jit
def _load_row(features, point, channels, channel, wanted, like):
    value = tl.load(features + point.to(tl.int64) * channels + channel, wanted, 0)
    return value.to(like.dtype.element_ty)


@triton.jit
def _store(values, rows, cell, value, row, wanted):
    tl.store(values + cell, value, wanted)
    if rows is not None:
        tl.store(rows + cell, row, wanted)


@Kernel
def _join(
    keys,
    starts,
    pieces,
    sources,
    reduced,
    winners,
    groups: tl.int32,
    channels: tl.int32,
    REDUCE: tl.constexpr,
    RUN: tl.constexpr,
    DEPTH: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """A group's pieces are the tails of its runs, and then the head of its last one."""
    across = tl.cdiv(channels, COLUMNS)
    first = tl.program_id(0) // across
    edge = (first + 1) * RUN
    if edge < tl.load(starts + groups):
        key = tl.load(keys + edge)
        start, end = tl.load(starts + key), tl.load(starts + key + 1)
        if start // RUN == first:
            channel = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
            high: tl.constexpr = 2**63 - 1 if pieces.dtype.element_ty == tl.int64 else INF
            nothing: tl.constexpr = -high - 1 if REDUCE == "max" else high if REDUCE == "min" else 0
            best = tl.full((DEPTH, COLUMNS), nothing, pieces.dtype.element_ty)
            winner = tl.full((DEPTH, COLUMNS), 2**31 - 1, tl.int32)
            last, depth = (end - 1) // RUN, tl.arange(0, DEPTH)[:, None]
            while first <= last:
                run = first + depth
                piece = (2 * run + (run < last).to(tl.int32)).to(tl.int64) * channels + channel
                wanted = (run <= last) & (channel < channels)
                source = winner if sources is None else tl.load(sources + piece, wanted, 2**31 - 1)
                best, winner = combine(
                    best, winner, tl.load(pieces + piece, wanted, nothing), source, REDUCE
                )
                first += DEPTH
            value, row = _total(best, winner, REDUCE)
            if REDUCE == "mean":
                value = divide(value, end - start)
            cell = key.to(tl.int64) * channels + channel
            _store(reduced, winners, cell, value, row, channel < channels)


@triton.jit
def _total(best, winner, REDUCE: tl.constexpr):
    """Reduce a tile along its first axis."""
    if REDUCE == "sum" or REDUCE == "mean":
        value = tl.sum(best, 0, keep_dims=True)
        return value, value
    else:
        lost = best != best
        if best.dtype == tl.int64:
            rising = best if REDUCE == "max" else ~best
        else:
            rising = tl.where(lost, INF, best if REDUCE == "max" else -best)
        any_lost = tl.max(lost.to(tl.int32), 0, keep_dims=True) != 0
        tied = tl.where(any_lost, lost, rising == tl.max(rising, 0, keep_dims=True))
        row = tl.min(tl.where(tied, winner, 2**31 - 1), 0, keep_dims=True)
        return tl.sum(tl.where(winner == row, best, 0), 0, keep_dims=True), row


def scatter_rows_backward(
    upstream: Tensor,
    indices: Tensor,
    winners: Tensor,
    counts: Tensor,
    reduce: str,
    gradient: Tensor,
) -> None:
    batch, height, channels = gradient.shape
    columns = _columns(channels)
    rows = _TILE // columns
    _share(
        ceil_div(batch * height, rows) * ceil_div(channels, columns),
        *(gradient, upstream.contiguous(), indices.contiguous()),
        winners.contiguous() if reduce in ("max", "min") else None,
        counts.contiguous() if reduce == "mean" else None,
        *(batch * height, height, upstream.shape[1], channels, rows, columns),
    )


@Kernel
def _share(
    gradient,
    upstream,
    indices,
    winners,
    counts,
    total: tl.int32,
    height: tl.int32,
    size: tl.int32,
    channels: tl.int32,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    across = tl.cdiv(channels, COLUMNS)
    point = tl.program_id(0) // across * ROWS + tl.arange(0, ROWS)[:, None]
    channel = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    index = tl.load(indices + point, point < total, -1)
    named = (index >= 0) & (index < size)
    row = point // height * size + index
    cell, reached = row * channels + channel, named & (channel < channels)
    if winners is not None:
        reached &= tl.load(winners + cell, reached, -1) == point % height
    value = tl.load(upstream + cell, reached, 0.0)
    if counts is not None:
        value = value if value.dtype == tl.float64 else value.to(tl.float32)
        value = divide(value, tl.load(counts + row, named, 1))
    present = (point < total) & (channel < channels)
    tl.store(gradient + point.to(tl.int64) * channels + channel, value, present)
