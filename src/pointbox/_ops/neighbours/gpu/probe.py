"""Finds the clouds whose balls are so wide that walking them is quicker than sorting into tiles.

A program tries a sample of one cloud's queries on its first points. The result only picks the way:
either gives the same balls.
"""

import torch
import triton.language as tl
from torch import Tensor

from ...._geometry.gpu.points import load_points
from ...._runtime.gpu.jit import Kernel
from ...._runtime.gpu.lanes import anywhere, nan_like, valid_rows
from .queries import Clouds, holds, load_query

_SAMPLE = tl.constexpr(256)  # queries
_HEAD = tl.constexpr(2)  # points for each place in a ball


def probe(clouds: Clouds, radius: float, min_radius: float, k: int) -> Tensor:
    """The lengths of a padded batch, with 0 for each cloud that needs no tiles."""
    tiled = clouds.points.new_empty(clouds.points.shape[0], dtype=torch.int64)
    _probe(len(tiled), tiled, *clouds[:4], *clouds.sizes, k, radius, min_radius, num_warps=8)
    return tiled


@Kernel
def _probe(
    tiled,
    points,
    queries,
    lengths,
    query_lengths,
    clouds: tl.int32,
    size: tl.int32,
    width: tl.int64,
    count: tl.int32,
    query_width: tl.int64,
    k: tl.int32,
    radius: tl.float64,
    min_radius: tl.float64,
):
    scene = tl.program_id(0).to(tl.int64)
    step = (tl.arange(0, _SAMPLE) * 40503 % 65536).to(tl.int64)  # by the golden ratio
    row = scene * count + (step * valid_rows(query_lengths, scene, count) >> 16)
    _, real, query = load_query(
        queries,
        query_lengths,
        None,
        row.to(tl.int32),
        clouds,
        count,
        query_width,
        (radius, min_radius),
    )
    length, missing, done = valid_rows(lengths, scene, size), tl.where(real, k, 0), 0
    head = tl.minimum(_HEAD * k, length)
    while anywhere(missing > 0) & ~anywhere(missing > head - done):
        point = done + tl.arange(0, 32)
        x, y, z, whole = load_points(points + (scene * size + point) * width, point < length)
        x = tl.where(whole, x, nan_like(x))
        missing -= tl.sum(holds(query, x[:, None], y[:, None], z[:, None]).to(tl.int32), 0)
        done += 32
    tl.store(tiled + scene, tl.where(anywhere(missing > 0), length, 0))
