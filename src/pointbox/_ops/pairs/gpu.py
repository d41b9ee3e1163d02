"""Pairs within a radius on a GPU, with a warp for each query.

It opens every tile that meets its ball. The points come in the tiles' order, and each finds its
place by counting the lower ones. A ball too large for that is listed in index order instead.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._geometry.gpu.listing import list_all, list_first, shift
from ..._geometry.gpu.tiles import make_tiles, tree_of
from ..._primitives.gpu.batches import extent_of
from ..._runtime.gpu.jit import Kernel
from ..neighbours.gpu.queries import flat, holds, load_query, meets, padded

_RANKED = tl.constexpr(2048)  # the most points of a ball that are ordered by counting
_NONE = tl.constexpr(2**31 - 1)


def count_pairs(
    points: Tensor,
    queries: Tensor,
    offsets: Tensor | None,
    query_offsets: Tensor | None,
    radius: float,
    edges: Tensor,
) -> None:
    edges.zero_()
    if len(points) and len(queries):
        _launch(points, queries, offsets, query_offsets, radius, edges, None)
        torch.cumsum(edges, 0, out=edges)


def list_pairs(
    points: Tensor,
    queries: Tensor,
    offsets: Tensor | None,
    query_offsets: Tensor | None,
    edges: Tensor,
    radius: float,
    total: int,
    pairs: Tensor,
) -> None:
    _launch(points, queries, offsets, query_offsets, radius, edges.contiguous(), pairs)


def _launch(
    points: Tensor,
    queries: Tensor,
    offsets: Tensor | None,
    query_offsets: Tensor | None,
    radius: float,
    edges: Tensor,
    pairs: Tensor | None,
) -> None:
    if offsets is None or query_offsets is None:
        clouds = padded(points[None], queries[None], None, None)
    else:
        clouds = flat(points, queries, offsets, query_offsets)
    tiles = make_tiles(clouds.points, None, 32, clouds.offsets)
    _find(
        *(clouds.total, *clouds[:2], *clouds[4:], edges, pairs, *tiles[2:]),
        *(*clouds.sizes, 0 if pairs is None else pairs.shape[1], radius),
        num_warps=1,
        enable_fp_fusion=False,
    )


@Kernel
def _find(
    points,
    queries,
    offsets,
    query_offsets,
    edges,
    pairs,
    xyz,
    index,
    bounds,
    earliest,
    clouds: tl.int32,
    size: tl.int32,
    width: tl.int64,
    count: tl.int32,
    query_width: tl.int64,
    total: tl.int64,
    radius: tl.float64,
):
    """Without `pairs`, write each query's count to the edge after it."""
    row, radii = tl.program_id(0), (radius, 0.0)
    scene, real, query = load_query(
        queries, None, query_offsets, row, clouds, count, query_width, radii
    )
    tree = tree_of(xyz, index, bounds, earliest, offsets, scene, size, 32)
    if pairs is None:
        if real:
            tl.store(edges + row + 1, list_all(query, tree, None, holds, meets))
    else:
        cloud, start = extent_of(None, offsets, scene, size), tl.load(edges + row)
        found = (tl.load(edges + row + 1) - start).to(tl.int32)
        above, below = pairs + start, pairs + total + start
        if found > _RANKED:
            own = points + cloud.first * width
            list_first(query, own, cloud.length, width, tree, below, found, holds, meets)
            tl.debug_barrier()
            shift(below, found, cloud.base)
        elif found > 0:
            list_all(query, tree, above, holds, meets)  # the queries' row is free until the end
            tl.debug_barrier()
            _order(above, below, found, cloud.base)
            tl.debug_barrier()
        done = 0
        while done < found:
            slot = done + tl.arange(0, 128)
            tl.store(above + slot, row, slot < found)
            done += 128


@triton.jit
def _order(source, target, count, base):
    """Copy distinct indices in rising order, and add `base`."""
    lane, done = tl.arange(0, 32), 0
    while done < count:
        mine = tl.load(source + done + lane, done + lane < count, _NONE).to(tl.int32)
        place, seen = tl.zeros((32,), tl.int32), 0
        while seen < count:
            for step in tl.static_range(8):
                other = tl.load(source + seen + step, seen + step < count, _NONE).to(tl.int32)
                place += (other < mine).to(tl.int32)
            seen += 8
        tl.store(target + place, base + mine, done + lane < count)
        done += 32
