"""RoI-aware pooling on a CPU. A job scans the points for one box, in order.

A job of the gradient owns a run of points, and takes the boxes in order.
"""

from typing import Any

import numpy as np

from ..._core.operator import Array
from ..._geometry.cpu.boxes import VOLUME, holds, is_solid, region_of, to_local
from ..._primitives.cpu.segments import MAX, REDUCTIONS, fold
from ..._runtime.cpu import simd
from ..._runtime.cpu.jit import Strided, inline, kernel
from ..._runtime.cpu.simd import LANES
from ..._runtime.cpu.threads import spread, threads_for

_POINTS = 256 * LANES  # of one job of the gradient


def pool_cells(
    points: Array,
    features: Array,
    boxes: Array,
    lengths: Array | None,
    grid: tuple[int, ...],
    reduce: str,
    max_points: int,
    pooled: Array,
    winners: Array,
    counts: Array,
) -> None:
    jobs = boxes.shape[0] * boxes.shape[1]
    arguments = (_rows(points, lengths), features, boxes, REDUCTIONS[reduce], max_points)
    room = (pooled[0, 0].shape if reduce == "mean" else (0, 0, 0, 0), np.float64)
    spread(
        lambda counter: _pool(counter, *arguments, np.empty(*room), pooled, winners, counts),
        threads_for(jobs, jobs * points.shape[1] / 4 + pooled.nbytes / 4),
    )


def _rows(points: Array, lengths: Array | None) -> Array:
    """x, y and z in rows of whole vectors, with NaN for padding."""
    batch, size, _ = points.shape
    xyz = np.full((batch, 3, -(-size // LANES) * LANES), np.nan, points.dtype)
    present = True if lengths is None else np.arange(size) < lengths[:, None, None]
    np.copyto(xyz[..., :size], points[..., :3].swapaxes(1, 2), where=present)
    return xyz


@kernel
def _pool(
    counter: Array,
    xyz: Array,
    features: Strided,
    boxes: Strided,
    reduce: int,
    max_points: int,
    sums: Array,
    pooled: Array,
    winners: Array,
    counts: Array,
) -> None:
    """A mean is summed in `sums`, which is float64."""
    batch, box_count = counts.shape[:2]
    while True:
        job = simd.next_job(counter)
        if job >= batch * box_count:
            return
        b, box = job // box_count, job % box_count
        cloud, out, won, taken = xyz[b], pooled[b, box], winners[b, box], counts[b, box]
        simd.clear(out, (0, 0, 0, 0), out.size)
        simd.clear(taken, (0, 0, 0), taken.size)
        for at in range(won.size):
            won.flat[at] = -1
        if not is_solid(boxes[b, box], VOLUME):
            continue
        region = region_of(boxes[b, box], 0.0)
        for start in range(0, cloud.shape[1], LANES):
            mask = holds(region, cloud, start)
            while mask:
                point = start + simd.lowest_bit(mask)
                mask &= mask - 1
                cell = _cell(region, cloud, point, taken.shape)
                if taken[cell] < max_points:
                    row, first = features[b, point], taken[cell] == 0
                    taken[cell] += 1
                    if reduce == MAX:
                        fold(out[cell], won[cell], row, point, reduce, first)
                    else:
                        fold(sums[cell], won[cell], row, point, reduce, first)
                        won[cell][0] = point
        if reduce != MAX:
            for cell in np.ndindex(taken.shape):
                for channel in range(out.shape[3] if taken[cell] else 0):
                    out[cell][channel] = sums[cell][channel] / taken[cell]


@inline
def _cell(region: Any, cloud: Array, point: int, grid: Any) -> tuple[int, int, int]:
    x, y, z = to_local(region, cloud[0, point], cloud[1, point], cloud[2, point])
    return (
        _step(x, region[3], grid[0], cloud),
        _step(y, region[4], grid[1], cloud),
        _step(z, region[5], grid[2], cloud),
    )


@inline
def _step(local: Any, half: Any, cells: int, like: Array) -> int:
    steps = (local + half) / ((half + half) / like.dtype.type(cells))
    return max(int(steps), 0) if steps < cells - 1 else cells - 1


def pool_cells_backward(
    upstream: Array,
    points: Array,
    boxes: Array,
    winners: Array,
    counts: Array,
    reduce: str,
    gradient: Array,
) -> None:
    batch, size, _ = points.shape
    arguments = (_rows(points, None), upstream, boxes, winners, counts, reduce == "max", gradient)
    spread(
        lambda counter: _share(counter, *arguments),
        threads_for(batch * -(-size // _POINTS), batch * size * boxes.shape[1] / 4),
    )


@kernel
def _share(
    counter: Array,
    xyz: Array,
    upstream: Strided,
    boxes: Strided,
    winners: Strided,
    counts: Strided,
    maximum: bool,
    gradient: Array,
) -> None:
    batch, size, channels = gradient.shape
    jobs = -(-size // _POINTS)
    while True:
        job = simd.next_job(counter)
        if job >= batch * jobs:
            return
        b, top = job // jobs, job % jobs * _POINTS
        simd.clear(gradient, (b, top, 0), min(_POINTS, size - top) * channels)
        for box in range(boxes.shape[1]):
            if not is_solid(boxes[b, box], VOLUME):
                continue
            region, taken = region_of(boxes[b, box], 0.0), counts[b, box]
            for start in range(top, min(top + _POINTS, size), LANES):
                mask = holds(region, xyz[b], start)
                while mask:
                    point = start + simd.lowest_bit(mask)
                    mask &= mask - 1
                    cell = _cell(region, xyz[b], point, taken.shape)
                    given, won = upstream[b, box][cell], winners[b, box][cell]
                    for channel in range(channels):
                        if maximum and won[channel] == point:
                            gradient[b, point, channel] += given[channel]
                        elif not maximum and won[0] >= point:
                            gradient[b, point, channel] += given[channel] / taken[cell]
