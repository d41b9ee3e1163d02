"""Nearest neighbours in feature space on a GPU, by brute force: tiles do not help there.

Both arrays are first laid out a column at a time. A warp then takes a few queries, and sums their
distances from a block of rows, with its lanes along the rows. It keeps each query's k best in
registers. A matrix product would be quicker, but would not give the exact order.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from ..._geometry.gpu.grid import cloud_of
from ..._primitives.gpu.batches import count_clouds, extent_of, rising
from ..._runtime.gpu.jit import Kernel, ceil_div, packed, power_of_two
from ..._runtime.gpu.lanes import INF, anywhere, as_integer, finite, first, nan_like, root

# A warp's queries and rows. More of each share more loads, and need more registers.
_QUERIES, _ROWS = 8, 128
_KEPT = 256  # slots of all its queries together, unless one needs more
_NONE = tl.constexpr(2**31 - 1)


def search_features(
    features: Tensor,
    queries: Tensor,
    lengths: Tensor | None,
    query_lengths: Tensor | None,
    *rest: Any,
) -> None:
    _launch(features, queries, (packed(lengths), packed(query_lengths), None, None), *rest)


def search_flat_features(
    features: Tensor, queries: Tensor, offsets: Tensor, query_offsets: Tensor, *rest: Any
) -> None:
    edges = rising(offsets, features.shape[0], query_offsets, queries.shape[0])
    _launch(features[None], queries[None], (None, None, *edges), *rest)


def _launch(
    features: Tensor,
    queries: Tensor,
    layout: tuple[Tensor | None, ...],
    k: int,
    indices: Tensor,
    distances: Tensor,
) -> None:
    (batch, size, width), count = features.shape, queries.shape[1]
    slots = max(power_of_two(k), 32)
    each = min(max(_KEPT // slots, 1), _QUERIES)
    _search(
        ceil_div(batch * count, each),
        *(_columns(features), _columns(queries), *layout),
        *(indices, distances, count_clouds(features, layout[2]), size, count, batch, width, k),
        *(each, _ROWS, slots),
        num_warps=1,
        enable_fp_fusion=False,
    )


def _columns(rows: Tensor) -> Tensor:
    batch, size, width = rows.shape
    columns = rows.new_empty(width * batch * size + _ROWS)  # so that loads need no mask
    if batch * size:
        _transpose(
            ceil_div(batch * size, 32), columns, rows, batch * size, size, width, *rows.stride()
        )
    return columns


@Kernel
def _transpose(
    columns,
    rows,
    total: tl.int64,
    size: tl.int64,
    width: tl.int32,
    scene_stride: tl.int64,
    row_stride: tl.int64,
    column_stride: tl.int64,
):
    """Values that are not finite become NaN, and so do their rows' distances."""
    row = tl.program_id(0).to(tl.int64) * 32 + tl.arange(0, 32)[:, None]
    rows += row // size * scene_stride + row % size * row_stride
    done = 0
    while done < width:
        column = done + tl.arange(0, 32)[None, :]
        wanted = (row < total) & (column < width)
        value = tl.load(rows + column * column_stride, wanted)
        tl.store(
            columns + column * total + row, tl.where(finite(value), value, nan_like(value)), wanted
        )
        done += 32


@Kernel
def _search(
    features,
    queries,
    lengths,
    query_lengths,
    offsets,
    query_offsets,
    indices,
    distances,
    clouds: tl.int32,
    size: tl.int32,
    count: tl.int32,
    batch: tl.int64,
    width: tl.int32,
    k: tl.int32,
    QUERIES: tl.constexpr,
    ROWS: tl.constexpr,
    SLOTS: tl.constexpr,
):
    """A key is a distance's bits. Vacant slots have keys above those, and distinct rows."""
    dtype: tl.constexpr = features.dtype.element_ty
    query = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)
    scenes, _, _, present = cloud_of(query, query_lengths, query_offsets, clouds, count)
    scenes = tl.where(present, scenes, _NONE)
    own = queries + tl.program_id(0) * QUERIES
    slot = tl.arange(0, SLOTS)[None, :]
    vacant = as_integer(tl.full((), INF, dtype)) + 1
    keys = tl.broadcast_to(tl.where(slot < k, vacant, -1), (QUERIES, SLOTS))
    rows = tl.broadcast_to(slot, (QUERIES, SLOTS))

    scene = tl.min(scenes, 0)
    while scene < _NONE:
        cloud, done = extent_of(lengths, offsets, scene.to(tl.int64), size), 0
        while done < cloud.length:
            row = done + tl.arange(0, ROWS)[None, :]
            theirs = features + cloud.first + done
            squared = _squares(theirs, own, batch * size, batch * count, width, QUERIES, ROWS)
            real = (squared == squared) & (row < cloud.length) & (scenes == scene)[:, None]
            offers = tl.where(real, as_integer(squared), vacant)
            keys, rows = _offer(keys, rows, offers, cloud.base + row, vacant)
            done += ROWS
        scene = first(scenes, scenes > scene, _NONE)

    left = k
    while left > 0:
        left -= 1
        key, last, chosen = _worst(keys, rows)
        keys = tl.where(chosen, -1, keys)
        out, wanted = query.to(tl.int64) * k + left, query < batch * count
        tl.store(indices + out, tl.where(key < vacant, last, -1), wanted)
        tl.store(distances + out, root(tl.minimum(key, vacant - 1).to(dtype, bitcast=True)), wanted)


@triton.jit
def _squares(theirs, own, stride, own_stride, width, QUERIES: tl.constexpr, ROWS: tl.constexpr):
    squared = tl.zeros((QUERIES, ROWS), own.dtype.element_ty)
    row, query, done = tl.arange(0, ROWS)[None, :], tl.arange(0, QUERIES)[:, None], 0
    while done + 4 <= width:
        for _ in tl.static_range(4):
            gap = tl.load(theirs + row) - tl.load(own + query)
            squared += gap * gap
            theirs, own = theirs + stride, own + own_stride
        done += 4
    while done < width:
        rest = tl.load(theirs + row) - tl.load(own + query)
        squared += rest * rest
        theirs, own = theirs + stride, own + own_stride
        done += 1
    return squared


@triton.jit
def _offer(keys, rows, offers, row, vacant):
    """Let each offer that beats its query's worst take that one's place. Earlier rows win a tie."""
    key = tl.min(offers, 1)
    while anywhere(key < tl.max(keys, 1)):
        worst, _, chosen = _worst(keys, rows)
        taken = tl.min(tl.where(offers == key[:, None], row, _NONE), 1)[:, None]
        chosen &= (key < worst)[:, None]
        keys, rows = tl.where(chosen, key[:, None], keys), tl.where(chosen, taken, rows)
        offers = tl.where(row == taken, vacant, offers)
        key = tl.min(offers, 1)
    return keys, rows


@triton.jit
def _worst(keys, rows):
    """For each query: the highest key, the highest row that has it, and which slot that is."""
    key = tl.max(keys, 1)
    row = tl.max(tl.where(keys == key[:, None], rows, -1), 1)
    return key, row, (keys == key[:, None]) & (rows == row[:, None])
