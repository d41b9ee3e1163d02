"""Voxels and scatter. A point's voxel is that of the first point with its key."""

from collections.abc import Sequence
from typing import Any

from .._core.operator import Array
from .._ops.voxels import spec
from .._primitives.portable.segments import lexical_order
from . import _xp as xp
from ._loops import each_scene
from ._rows import clouds_of, count_keys, find, ranks, read, reduce_rows, rising, with_spare, within


def find_voxels(
    points: Array,
    lengths: Array | None,
    offsets: Array | None,
    batched: bool,
    low: Sequence[float],
    size: Sequence[float],
    shape: Sequence[int],
    max_voxels: int,
    padded: bool,
    sort: bool,
) -> Sequence[Array]:
    cloud, clouds = _clouds(points, lengths, offsets)
    total, xyz = cloud.shape[0], xp.reshape(points[..., :3], (cloud.shape[0], 3)).T
    floors = [xp.floor((xyz[axis] - low[axis]) / size[axis]) for axis in range(3)]
    least, sides = (0, shape) if shape else (-(2**31), [2**32] * 3)
    inside = cloud >= 0
    for steps, side in zip(floors, sides, strict=True):
        steps = xp.astype(steps, xp.float64)  # which holds any side exactly
        inside &= (steps >= least) & (steps < least + side)
    (members,) = xp.nonzero(inside)
    columns = [cloud[members], *(xp.astype(steps[members], xp.int64) for steps in floors)]

    key, span = columns[0], 1
    for column, side in zip(columns[1:], sides, strict=True):
        if span * side > 2**32:  # number the keys so far, to stay within 64 bits
            key, span = find(key, key), 1
        key, span = key * side + (column - least), span * side
    first = find(key, key)
    (leaders,) = xp.nonzero(first == xp.arange(key.shape[0]))

    owner = columns[0][leaders]
    sizes = count_keys(owner, clouds)
    rank = xp.arange(owner.shape[0]) - xp.cumulative_sum(sizes, exclusive=True)[owner]
    (kept,) = xp.nonzero(rank < max_voxels)
    rows = (owner * max_voxels + rank)[kept] if padded else xp.arange(kept.shape[0])
    leaders, sizes = leaders[kept], xp.minimum(sizes, max_voxels)
    if sort:
        b, x, y, z = (column[leaders] for column in columns)
        leaders = leaders[lexical_order(xp, [b * 2**32 + x, y * 2**32 + z])]

    room = clouds * max_voxels if padded else xp.minimum(clouds * max_voxels, total)
    cells = xp.stack([column[leaders] for column in columns[0 if batched else 1 :]])
    cells = xp.put(xp.full((room, 3 + batched), -1), rows, cells)
    row = xp.put(xp.full(first.shape, -1), leaders, rows)[first]
    voxel = xp.reshape(xp.put(xp.full((total,), -1), members, row), points.shape[:2])
    count = sizes if padded else xp.sum(sizes)[None]
    if not shape and spec.find_voxels.trim:
        beyond = xp.any(xp.all(xp.isfinite(xyz)) & ~inside & (cloud >= 0))
        voxel, count = (xp.unless(beyond, spec.find_voxels.trim.refusal, r) for r in (voxel, count))
    return cells, count_keys(row, room + 1)[:room], voxel, count


def fill_voxels(points: Array, *arguments: Any) -> Sequence[Array]:
    *options, max_points = arguments
    cells, counts, voxel, count = find_voxels(points, *options, False)  # type: ignore[call-arg]
    (batch, size, width), room = points.shape, counts.shape[0]
    (members,) = xp.nonzero(xp.ravel(voxel) >= 0)
    voxel = xp.ravel(voxel)[members]
    slot = ranks(voxel, counts)
    (kept,) = xp.nonzero(slot < max_points)
    rows = xp.reshape(points, (batch * size, width))[members[kept]]
    voxels = xp.full((room * max_points, width), 0, points.dtype)
    voxels = xp.put(voxels, (voxel * max_points + slot)[kept], rows)
    return (
        xp.reshape(voxels, (room, max_points, width)),
        cells,
        xp.minimum(counts, max_points),
        count,
    )


def scatter_rows(features: Array, indices: Array, size: int, reduce: str) -> Sequence[Array]:
    def scatter(features: Array, indices: Array) -> Sequence[Array]:
        (rows,) = xp.nonzero(within(indices, size))
        reduced, winners, counts = reduce_rows(features[rows], indices[rows], size, reduce)
        return reduced, with_spare(rows, -1)[winners], counts

    return each_scene(scatter, features, indices)


def reduce_runs(features: Array, offsets: Array, reduce: str) -> Sequence[Array]:
    height, size = features.shape[0], offsets.shape[0] - 1
    runs = clouds_of(rising(offsets, height), height)
    runs = xp.where(runs < size, runs, -1)
    return *(each[0] for each in scatter_rows(features[None], runs[None], size, reduce)), runs


def softmax_rows(features: Array, indices: Array, size: int) -> Sequence[Array]:
    def of_own_group(values: Array, reduce: str) -> Array:
        reduced = scatter_rows(values, indices, size, reduce)[0]
        return each_scene(lambda rows, at: [read(rows, at)], reduced, indices)[0]

    powers = xp.exp(features - of_own_group(features, "max"))
    return (xp.where(within(indices, size)[..., None], powers / of_own_group(powers, "sum"), 0),)


def vote_labels(labels: Array, indices: Array, size: int, ignore: int) -> Sequence[Array]:
    def vote(labels: Array, indices: Array) -> Sequence[Array]:
        (rows,) = xp.nonzero(within(indices, size) & (labels != ignore))
        rows = rows[xp.argsort(labels[rows])]  # so that the first of tied rows has the lowest
        labels, voxel, count = labels[rows], indices[rows], rows.shape[0]
        changes = xp.astype(labels != xp.concat([labels[:1], labels[:-1]]), xp.int64)
        pair = xp.cumulative_sum(changes) * size + voxel
        votes = count_keys(find(pair, pair), count)
        most = xp.put(xp.full((size,), 0), voxel, votes, "max")
        claims = xp.where(votes == most[voxel], xp.arange(count), count)
        return [with_spare(labels, ignore)[xp.put(xp.full((size,), count), voxel, claims, "min")]]

    return each_scene(vote, labels, indices)


def _clouds(points: Array, lengths: Array | None, offsets: Array | None) -> tuple[Array, Array]:
    """The cloud of each of the ``B * N`` points or -1, and the number of clouds."""
    batch, size, _ = points.shape
    if offsets is not None:
        cloud, clouds = clouds_of(rising(offsets, size), size), offsets.shape[0] - 1
        return xp.where(cloud < clouds, cloud, -1), clouds
    cloud = xp.broadcast_to(xp.arange(batch)[:, None], (batch, size))
    if lengths is not None:
        cloud = xp.where(xp.arange(size) < lengths[:, None], cloud, -1)
    return xp.ravel(cloud), batch
