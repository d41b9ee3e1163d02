"""KPConv's ``grid_subsampling`` and ``radius_neighbors``, on NumPy arrays.

Clouds lie end to end, and come with their sizes. Points and features are float32, and all else is
int32.
"""

import numpy as np

import pointbox

from .._shared import Array, checks

_METHODS = ("barycenters", "voxelcenters")  # the library gives barycentres for both


def subsample(
    points: Array,
    *,
    features: Array | None = None,
    classes: Array | None = None,
    sampleDl: float = 0.1,
    method: str = "barycenters",
    verbose: int = 0,
) -> Array | tuple[Array, ...]:
    """`subsample_batch` on one cloud. With points alone, the result is no tuple."""
    means, _, *others = subsample_batch(
        points, [len(points)], features=features, classes=classes, sampleDl=sampleDl, method=method
    )
    return (means, *others) if others else means


def subsample_batch(
    points: Array,
    batches: Array,
    *,
    features: Array | None = None,
    classes: Array | None = None,
    sampleDl: float = 0.1,
    method: str = "barycenters",
    max_p: int = 0,
    verbose: int = 0,
) -> tuple[Array, ...]:
    """Each voxel's mean point, each cloud's number of voxels, then mean features and top classes.

    A cloud's voxels come in the order in which its points meet them, and at most `max_p` are kept.
    """
    checks.choice("method", method, _METHODS)
    points, size = _points("points", points), np.float32(checks.finite("sampleDl", sampleDl))
    if size <= 0:
        raise ValueError(f"`sampleDl` must be above 0, got {sampleDl}.")
    offsets = _offsets("batches", batches, points)
    # The library's rounding decides the voxel of a point on a face, and scans have many.
    lowest = pointbox.reduce_segments(
        np.nan_to_num(points, nan=np.inf, neginf=np.inf), offsets, reduce="min"
    )
    corners = np.repeat(np.floor(lowest * (1 / size)) * size, np.diff(offsets), axis=0)
    within = np.where(points == -np.inf, np.nan, np.maximum(points - corners, 0))
    most = max_p if max_p > 0 else None
    cells, _, voxel = pointbox.voxelize(within, float(size), offsets=offsets, max_voxels=most)
    results = [
        pointbox.scatter_points(points, voxel, len(cells), reduce="mean"),
        np.bincount(cells[:, 0], minlength=len(offsets) - 1).astype(np.int32),
    ]
    if features is not None:
        features = np.asarray(features, np.float32)
        results.append(pointbox.scatter_points(features, voxel, len(cells), reduce="mean"))
    if classes is not None:
        results.append(_commonest(np.asarray(classes, np.int32), voxel, len(cells)))
    return tuple(results)


def _commonest(classes: Array, voxel: Array, voxels: int) -> Array:
    """``(V, L)``: the commonest class of each voxel in each column. The lowest wins a tie."""
    if classes.ndim not in (1, 2) or len(classes) != len(voxel):
        raise ValueError(f"`classes` must have shape (N,) or (N, L), got {classes.shape}.")
    columns = np.atleast_2d(classes.T)
    voxel = np.broadcast_to(voxel, columns.shape)
    winners = pointbox.majority_labels(columns, voxel, voxels, ignore=-(2**63))
    return np.ascontiguousarray(winners.T, np.int32)


def batch_query(
    queries: Array, supports: Array, q_batches: Array, s_batches: Array, *, radius: float = 0.1
) -> Array:
    """Every support within `radius` of each query, nearest first, padded with their number."""
    queries, supports = _points("queries", queries), _points("supports", supports)
    own, other = (
        _offsets("s_batches", s_batches, supports),
        _offsets("q_batches", q_batches, queries),
    )
    query, support = pointbox.radius_pairs(
        supports, queries, radius, offsets=own, query_offsets=other
    )
    counts = np.bincount(query, minlength=len(queries))
    filled = np.arange(counts.max(initial=0)) < counts[:, None]
    table = np.full(filled.shape, len(supports))
    table[filled] = support
    squares = np.where(
        filled, pointbox.gather_distances(supports, queries, table), np.float32("inf")
    )
    table |= squares.view(np.int32).astype(np.int64) << 32  # such bits sort as their floats do
    table.sort(axis=1)
    return table.astype(np.int32)


def _points(name: str, points: Array) -> Array:
    points = np.asarray(points, np.float32)
    if points.ndim != 2 or points.shape[1] != 3:
        raise ValueError(f"`{name}` must have shape (N, 3), got {points.shape}.")
    return points


def _offsets(name: str, sizes: Array, points: Array) -> Array:
    sizes = np.asarray(sizes, np.int64)
    if sizes.ndim != 1 or sizes.sum() != len(points) or (sizes < 0).any():
        raise ValueError(
            f"`{name}` must hold the clouds' sizes, which add up to {len(points)}, got {sizes}."
        )
    return np.concatenate([[0], sizes.cumsum()])
