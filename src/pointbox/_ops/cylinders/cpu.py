"""The cylinder query on a CPU. Each query scans its cloud in index order, a vector at a time."""

import numpy as np

from ..._core.operator import Array
from ..._runtime.cpu import simd
from ..._runtime.cpu.jit import Strided, inline, kernel
from ..._runtime.cpu.simd import LANES, Vector, load
from ..._runtime.cpu.threads import spread, threads_for
from ..feature_neighbours.cpu import append_hits, finish_list, pack

_QUERIES = 16  # in a job


def search_cylinder(
    points: Array,
    queries: Array,
    rotations: Array,
    lengths: Array | None,
    radius: float,
    low: float,
    high: float,
    k: int,
    indices: Array,
    count: Array,
) -> None:
    blocks = pack(points[..., :3], lengths)
    with np.errstate(over="ignore"):
        radius, low, high = np.array([radius, low, high]).astype(points.dtype)
        arguments = (blocks, queries, rotations, radius * radius, low, high, indices, count)
    spread(
        lambda counter: _search(counter, *arguments),
        threads_for(count.size, count.size * (k + points.shape[1] / 2)),
    )


@kernel
def _search(
    counter: Array,
    blocks: Array,
    queries: Strided,
    rotations: Strided,
    reach: float,
    low: float,
    high: float,
    indices: Array,
    counts: Array,
) -> None:
    batch, count, k = indices.shape
    while True:
        b, job = divmod(simd.next_job(counter), -(-count // _QUERIES))
        if b >= batch:
            return
        for query in range(job * _QUERIES, min((job + 1) * _QUERIES, count)):
            centre, rotation, found = queries[b, query], rotations[b, query], 0
            axis, side, other_side = (
                _column(rotation, 0),
                _column(rotation, 1),
                _column(rotation, 2),
            )
            cx, cy, cz = centre[0], centre[1], centre[2]
            for block in range(blocks.shape[1]):
                gap = (
                    load(blocks, (b, block, 0, 0)) - cx,
                    load(blocks, (b, block, 1, 0)) - cy,
                    load(blocks, (b, block, 2, 0)) - cz,
                )
                x, y, z = _along(gap, axis), _along(gap, side), _along(gap, other_side)
                mask = simd.bits(y * y + z * z < reach) & simd.bits(x > low) & simd.bits(x < high)
                if mask:
                    found = append_hits(indices[b, query], found, block * LANES, mask)
                    if found == k:
                        break
            counts[b, query] = found
            finish_list(indices[b, query], found)


@inline
def _column(rotation: Strided, axis: int) -> tuple[float, float, float]:
    return rotation[0, axis], rotation[1, axis], rotation[2, axis]


@inline
def _along(gap: tuple[Vector, Vector, Vector], axis: tuple[float, float, float]) -> Vector:
    return (gap[0] * axis[0] + gap[1] * axis[1]) + gap[2] * axis[2]
