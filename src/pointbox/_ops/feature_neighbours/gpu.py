"""Neighbours in feature space on a GPU, by brute force: tiles do not help there.

Both arrays are first laid out a column at a time. A warp then takes a few queries, and sums their
distances from a block of rows, with its lanes along the rows. It keeps each query's k best in
registers. A matrix product would be quicker, but would not give the exact order. For a ball, a warp
takes one query, and lists rows as it meets them.
"""

import triton
import triton.language as tl
from torch import Tensor

from ..._geometry.gpu.grid import cloud_of
from ..._geometry.gpu.listing import finish_list
from ..._primitives.gpu.batches import count_clouds, extent_of, rising
from ..._runtime.gpu.jit import Kernel, ceil_div, packed, power_of_two
from ..._runtime.gpu.lanes import INF, anywhere, as_integer, finite, first, nan_like, root
from ..neighbours.gpu import MOST_NEAREST
from . import portable

# A warp's queries and rows. More of each share more loads, and need more registers.
_QUERIES, _ROWS = 8, 128
_KEPT = 256  # slots of all its queries together, unless one needs more
_NONE = tl.constexpr(2**31 - 1)


def search_features(
    features: Tensor,
    queries: Tensor,
    lengths: Tensor | None,
    query_lengths: Tensor | None,
    k: int,
    norm: int,
    indices: Tensor,
    distances: Tensor,
) -> None:
    if k > MOST_NEAREST:
        clouds = features.detach(), queries.detach(), lengths, query_lengths
        portable.search_features(*clouds, k, norm, indices, distances)
    else:
        layout = (packed(lengths), packed(query_lengths), None, None)
        _nearest(features, queries, layout, k, norm, indices, distances)


def search_flat_features(
    features: Tensor,
    queries: Tensor,
    offsets: Tensor,
    query_offsets: Tensor,
    k: int,
    norm: int,
    indices: Tensor,
    distances: Tensor,
) -> None:
    if k > MOST_NEAREST:
        clouds = features.detach(), queries.detach(), offsets, query_offsets
        portable.search_flat_features(*clouds, k, norm, indices, distances)
    else:
        edges = rising(offsets, features.shape[0], query_offsets, queries.shape[0])
        _nearest(features[None], queries[None], (None, None, *edges), k, norm, indices, distances)


def search_feature_ball(
    features: Tensor,
    queries: Tensor,
    lengths: Tensor | None,
    query_lengths: Tensor | None,
    radius: float,
    k: int,
    indices: Tensor,
    count: Tensor,
) -> None:
    layout = (packed(lengths), packed(query_lengths), None, None)
    _ball(features, queries, layout, radius, k, indices, count)


def search_flat_feature_ball(
    features: Tensor,
    queries: Tensor,
    offsets: Tensor,
    query_offsets: Tensor,
    radius: float,
    k: int,
    indices: Tensor,
    count: Tensor,
) -> None:
    edges = rising(offsets, features.shape[0], query_offsets, queries.shape[0])
    _ball(features[None], queries[None], (None, None, *edges), radius, k, indices, count)


def _ball(
    features: Tensor,
    queries: Tensor,
    layout: tuple[Tensor | None, ...],
    radius: float,
    k: int,
    indices: Tensor,
    counts: Tensor,
) -> None:
    (batch, size, width), count = features.shape, queries.shape[1]
    arrays = (indices, counts, _columns(features), _columns(queries), *layout)
    scalars = (count_clouds(features, layout[2]), size, count, batch, width, k, radius)
    _list(batch * count, *arrays, *scalars, _ROWS, num_warps=1, enable_fp_fusion=False)


def _nearest(
    features: Tensor,
    queries: Tensor,
    layout: tuple[Tensor | None, ...],
    k: int,
    norm: int,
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
        *(each, _ROWS, slots, norm),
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
    NORM: tl.constexpr,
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
            sums = _sums(theirs, own, batch * size, batch * count, width, QUERIES, ROWS, NORM)
            real = (sums == sums) & (row < cloud.length) & (scenes == scene)[:, None]
            offers = tl.where(real, as_integer(sums), vacant)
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
        gap = tl.minimum(key, vacant - 1).to(dtype, bitcast=True)
        tl.store(distances + out, root(gap) if NORM == 2 else gap, wanted)


@Kernel
def _list(
    indices,
    counts,
    features,
    queries,
    lengths,
    query_lengths,
    offsets,
    query_offsets,
    clouds: tl.int32,
    size: tl.int32,
    count: tl.int32,
    batch: tl.int64,
    width: tl.int32,
    k: tl.int32,
    radius: tl.float64,
    ROWS: tl.constexpr,
):
    query, outer = tl.program_id(0), tl.full((), radius, features.dtype.element_ty)
    scene, _, _, present = cloud_of(query, query_lengths, query_offsets, clouds, count)
    cloud = extent_of(lengths, offsets, scene.to(tl.int64), size)
    length = tl.where(present, cloud.length, 0)
    indices += query.to(tl.int64) * k
    found, done = 0, 0
    while (done < length) & (found < k):
        row, theirs = done + tl.arange(0, ROWS), features + cloud.first + done
        sums = _sums(theirs, queries + query, batch * size, batch * count, width, 1, ROWS, 2)
        squared = tl.reshape(sums, (ROWS,))
        inside = (row < length) & ((squared < outer * outer) | (squared == 0))
        slot = found + tl.cumsum(inside.to(tl.int32), 0) - 1
        tl.store(indices + slot, cloud.base + row, inside & (slot < k))
        found += tl.sum(inside.to(tl.int32), 0)
        done += ROWS
    finish_list(indices, counts, tl.minimum(found, k), k)


@triton.jit
def _sums(
    theirs,
    own,
    stride,
    own_stride,
    width,
    QUERIES: tl.constexpr,
    ROWS: tl.constexpr,
    NORM: tl.constexpr,
):
    """Sums of squared or absolute differences, between some queries and a block of rows."""
    sums = tl.zeros((QUERIES, ROWS), own.dtype.element_ty)
    row, query, done = tl.arange(0, ROWS)[None, :], tl.arange(0, QUERIES)[:, None], 0
    while done + 4 <= width:
        for _ in tl.static_range(4):
            gap = tl.load(theirs + row) - tl.load(own + query)
            sums += gap * gap if NORM == 2 else tl.abs(gap)
            theirs, own = theirs + stride, own + own_stride
        done += 4
    while done < width:
        rest = tl.load(theirs + row) - tl.load(own + query)
        sums += rest * rest if NORM == 2 else tl.abs(rest)
        theirs, own = theirs + stride, own + own_stride
        done += 1
    return sums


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
