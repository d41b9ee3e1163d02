"""The Chamfer distance in array code, around a search and a gather that any back end may supply."""

from typing import Any

from ..._core.operator import Array
from ..._primitives.portable.arrays import at_least, device_of, namespace
from ..gathering import portable as gathering
from ..neighbours.portable import search_nearest


def match_clouds(
    a: Array,
    b: Array,
    lengths: Array | None,
    other_lengths: Array | None,
    distances: Array,
    in_b: Array,
    in_a: Array,
    search: Any = search_nearest,
) -> None:
    xp, device = namespace(a), device_of(a)
    sides = (a, _counts(a, lengths)), (b, _counts(b, other_lengths))
    total = xp.zeros_like(distances)
    for (own, count), (other, other_count), nearest in (*sides, in_b), (*sides[::-1], in_a):
        if own.shape[1]:
            gaps = xp.empty((*nearest.shape, 1), dtype=a.dtype, device=device)
            search(other, own, other_count, count, 1, xp.reshape(nearest, gaps.shape), gaps)
            squares = xp.where(nearest >= 0, gaps[..., 0] ** 2, xp.nan)
            squares = xp.where(xp.arange(own.shape[1], device=device) < count[:, None], squares, 0)
            total += xp.sum(squares, axis=1) / xp.astype(at_least(xp, count, 1), a.dtype)
    distances[...] = xp.where((sides[0][1] > 0) & (sides[1][1] > 0), total, 0)


def match_clouds_backward(
    upstream: Array,
    a: Array,
    b: Array,
    lengths: Array | None,
    other_lengths: Array | None,
    in_b: Array,
    in_a: Array,
    of_a: Array,
    of_b: Array,
    kernels: Any = gathering,
) -> None:
    xp = namespace(a)
    of_a[...], of_b[...] = 0, 0
    if 0 in (a.shape[1], b.shape[1]):
        return
    for own, other, count, nearest, of_own, of_other in (
        (a[..., :3], b[..., :3], _counts(a, lengths), in_b, of_a, of_b),
        (b[..., :3], a[..., :3], _counts(b, other_lengths), in_a, of_b, of_a),
    ):
        matched, pushes = (
            xp.empty(like.shape, dtype=a.dtype, device=device_of(a)) for like in (own, other)
        )
        kernels.gather_rows(other, nearest, matched)
        weight = 2 * upstream / xp.astype(at_least(xp, count, 1), a.dtype)
        pulls = xp.where(nearest[..., None] >= 0, weight[:, None, None] * (own - matched), 0)
        kernels.gather_rows_backward(pulls, nearest, other, pushes)
        of_own[..., :3] += pulls
        of_other[..., :3] -= pushes


def _counts(points: Array, lengths: Array | None) -> Array:
    xp, (batch, size, _) = namespace(points), points.shape
    if lengths is None:
        return xp.full((batch,), size, dtype=xp.int64, device=device_of(points))
    return xp.where(lengths > size, size, at_least(xp, lengths, 0))
