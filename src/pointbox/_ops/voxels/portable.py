"""Voxelisation in array code: a stable sort brings each cell's points together."""

from typing import Any

from ..._core.operator import Array
from ..._primitives.portable.arrays import all_finite, at_least, chunks, device_of, namespace
from ..._primitives.portable.segments import inverse, lexical_order, segments


def find_voxels(
    points: Array,
    lengths: Array | None,
    offsets: Array | None,
    batched: bool,
    low: tuple[float, ...],
    size: tuple[float, ...],
    shape: tuple[int, ...],
    max_voxels: int,
    padded: bool,
    sort: bool,
    cells: Array,
    counts: Array,
    voxel: Array,
    count: Array,
) -> None:
    xp, device = namespace(points), device_of(points)
    cloud, clouds = _clouds(xp, points, lengths, offsets)
    xyz = xp.reshape(points[..., :3], (-1, 3))
    cell, inside = _cells(xp, xyz, low, size, shape)
    (members,) = xp.nonzero(inside & (cloud >= 0))
    keys = xp.concat([cloud[:, None], cell], axis=1)[members]

    order = lexical_order(xp, [keys[:, column] for column in range(4)])
    opens = xp.ones_like(order, dtype=xp.bool)
    opens[1:] = xp.any(keys[order[1:]] != keys[order[:-1]], axis=1)
    met = xp.argsort(order[opens])
    number = inverse(xp, met)[xp.cumulative_sum(xp.astype(opens, xp.int64)) - 1]
    found = keys[order[opens][met]]

    _, starts, sizes = segments(xp, found[:, 0], clouds)
    rank = xp.arange(found.shape[0], device=device) - starts[found[:, 0]]
    kept = rank < max_voxels
    rows = xp.cumulative_sum(xp.astype(kept, xp.int64)) - 1
    if padded:
        rows = found[:, 0] * max_voxels + rank
    cells[...], voxel[...] = -1, -1
    cells[rows[kept]] = xp.astype(found[kept][:, 0 if batched else 1 :], xp.int32)
    xp.reshape(voxel, (-1,))[members[order]] = xp.where(kept, rows, -1)[number]
    counts[...] = segments(xp, xp.reshape(voxel, (-1,)), counts.shape[0]).counts
    sizes = xp.where(sizes < max_voxels, sizes, max_voxels)
    count[...] = sizes if padded else xp.sum(sizes)
    if sort:
        sort_voxels(cells, counts, voxel, count, max_voxels if padded else None)
    if not shape and xp.any(all_finite(xp, xyz) & ~inside & (cloud >= 0)):
        count[...] = -1


def fill_voxels(points: Array, *arguments: Any, find: Any = find_voxels) -> None:
    """`find` may be another back end's `find_voxels`. Nothing else here waits for the device."""
    *options, max_points, voxels, cells, counts, count = arguments
    xp, device = namespace(points), device_of(points)
    voxel = xp.empty(points.shape[:2], dtype=xp.int64, device=device)
    find(points, *options, False, cells, counts, voxel, count)
    order, starts, sizes = segments(xp, xp.reshape(voxel, (-1,)), counts.shape[0])
    counts[...] = xp.where(sizes < max_points, sizes, max_points)
    if order.shape[0] == 0:
        voxels[...] = 0
        return
    points, slot = xp.reshape(points, (-1, points.shape[2])), xp.arange(max_points, device=device)
    zero = xp.zeros((), dtype=points.dtype, device=device)
    for rows, slots in chunks(points, voxels.shape[:2], voxels.shape[2]):
        taken = slot[slots] < counts[rows, None]
        chosen = order[xp.where(taken, starts[rows, None] + slot[slots], 0)]
        voxels[rows, slots] = xp.where(taken[..., None], points[chosen], zero)


def sort_voxels(cells: Array, counts: Array, voxel: Array, count: Array, run: int | None) -> None:
    """Sort each cloud's voxels in place, with no waiting. Padded clouds have `run` rows each."""
    if cells.shape[0] == 0:
        return
    xp = namespace(cells)
    row, wide = xp.arange(cells.shape[0], device=device_of(cells)), xp.astype(cells, xp.int64)
    if run is None:
        cloud = xp.where(row < count, wide[:, 0] if cells.shape[1] == 4 else row * 0, 2**31 - 1)
    else:
        cloud = 2 * (row // run) + xp.astype(row % run >= count[row // run], xp.int64)
    pairs = [(cloud, wide[:, -3]), (wide[:, -2], wide[:, -1])]
    order = lexical_order(xp, [major * 2**32 + (minor + 2**31) for major, minor in pairs])
    cells[...], counts[...] = cells[order], counts[order]
    voxel[...] = xp.where(voxel < 0, -1, inverse(xp, order)[at_least(xp, voxel, 0)])


def _clouds(
    xp: Any, points: Array, lengths: Array | None, offsets: Array | None
) -> tuple[Array, int]:
    """The cloud of each of the ``B * N`` points or -1, and the number of clouds."""
    (batch, size, _), device = points.shape, device_of(points)
    index = xp.arange(size, device=device)
    if offsets is not None:
        rising, step = offsets, 1
        while step < offsets.shape[0]:  # a running maximum
            rising = xp.concat([rising[:step], xp.maximum(rising[step:], rising[:-step])])
            step *= 2
        cloud = xp.searchsorted(rising, index, side="right") - 1
        return xp.where(index < rising[-1], cloud, -1), offsets.shape[0] - 1
    present = index < (size if lengths is None else lengths[:, None])
    cloud = xp.where(present, xp.arange(batch, device=device)[:, None], -1)
    return xp.reshape(cloud, (-1,)), batch


def _cells(
    xp: Any, xyz: Array, low: tuple[float, ...], size: tuple[float, ...], shape: tuple[int, ...]
) -> tuple[Array, Array]:
    """Each point's int64 cell, and whether the grid has it."""
    xyz = xyz if xyz.dtype == xp.float64 else xp.astype(xyz, xp.float32)
    # As an array, since PyTorch divides by a number by multiplying with its reciprocal.
    steps = [xp.full((1,), step, dtype=xyz.dtype, device=device_of(xyz)) for step in size]
    floors = xp.stack([xp.floor((xyz[:, at] - low[at]) / steps[at]) for at in range(3)], axis=1)
    inside = (floors >= -(2.0**31)) & (floors < 2.0**31)
    cell = xp.astype(xp.where(inside, floors, 0.0), xp.int64)
    for axis, cells in enumerate(shape):
        inside[:, axis] &= (cell[:, axis] >= 0) & (cell[:, axis] < cells)
    return cell, xp.all(inside, axis=1)
