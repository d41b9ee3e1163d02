"""Open3D's tensor operators, for PyTorch and TensorFlow, spelled as for PyTorch.

Its boxes are in a camera's frame: x right, y down, z forward. Seen along y, as (x, z), their
angles turn clockwise. As in Open3D-ML, only `three_interpolate` has a gradient.
"""

import operator
from typing import NamedTuple

import pointbox

from ..._shared import Array, Call, checks
from ..._shared.gradients import interpolation_gradient
from .arrays import namespace

_POINTS = ("B", "N", 3)
_TRIPLES = ("B", "n", 3)


class RoiPool(NamedTuple):
    """The points of each box with their features, and 1 for each box that holds none."""

    features: Array
    flags: Array


class ThreeNN(NamedTuple):
    """Squared distances, and indices."""

    dist: Array
    idx: Array


def roi_pool(xyz: Array, boxes3d: Array, pts_feature: Array, sampled_pts_num: int) -> RoiPool:
    """Collect the first points inside or on each box, repeated cyclically to fill its rows.

    Args:
        xyz: ``(B, N, 3)`` in the camera's frame.
        boxes3d: ``(B, M, 7)`` as x, y, z, height, width, length, angle, with y at the bottom.
        pts_feature: ``(B, N, C)``.
        sampled_pts_num: Rows for each box.

    Returns:
        ``(features, flags)``: ``(B, M, sampled_pts_num, 3 + C)``, and int32 ``(B, M)``. A box with
        no points has zeros and the flag 1.
    """
    xp = namespace(
        xyz=(xyz, _POINTS), boxes3d=(boxes3d, ("B", "M", 7)), pts_feature=(pts_feature, "BNC")
    )
    call = Call()
    call.array("xyz", xyz, "N3")
    call.same_rows("pts_feature", call.array("pts_feature", pts_feature, "NC"), "xyz", xyz)
    xyz, boxes3d, pts_feature = call.geometry(*map(xp.constant, (xyz, boxes3d, pts_feature)))

    # Swapping y and z mirrors the scene from top to bottom, which leaves every point in its boxes.
    x, y, z = xp.columns(xyz, 3)
    points = xp.stack([x, z, y])
    x, y, z, height, width, length, angle = xp.columns(boxes3d, 7)
    # pointbox's sides are open. One step away from zero closes them, and leaves empty boxes empty.
    length, width = (xp.nextafter(size, size + size) for size in (length, width))
    boxes = xp.stack([x, z, y - height * 0.5, length, width, height, -angle])

    found = pointbox.roipoint_pool3d(points, None, boxes, sampled_pts_num, return_indices=True)
    rows = pointbox.gather_points(xp.concat([xyz, pts_feature]), found.indices)
    return RoiPool(rows, xp.indices(found.empty))


def furthest_point_sampling(points: Array, sample_size: int) -> Array:
    """Pick points from ``(B, N, 3)``, each the furthest from those before it, starting at 0.

    Returns:
        int32 ``(B, sample_size)``. Once every distinct position is picked, the rest are 0.
    """
    xp = namespace(points=(points, _POINTS))
    wanted = checks.integer("sample_size", operator.index(sample_size))  # Open3D-ML passes tensors
    size = points.shape[1]
    count = wanted if size is None else min(wanted, size)
    indices, distances = pointbox.furthest_point_sample(points, count, return_distances=True)
    indices = xp.indices(xp.where(distances > 0, indices, 0))
    return indices if count == wanted else xp.pad(indices, wanted - count)


def ball_query(xyz: Array, center: Array, radius: float, nsample: int) -> Array:
    """Find the first of ``(B, N, 3)`` points within a radius of each of ``(B, M, 3)`` centres.

    Returns:
        int32 ``(B, M, nsample)``. Spare slots repeat the first point, and an empty ball has zeros.
    """
    xp = namespace(xyz=(xyz, _POINTS), center=(center, ("B", "M", 3)))
    return xp.indices(pointbox.ball_query(xyz, center, radius, nsample).indices)


def three_nn(query_pts: Array, data_pts: Array) -> ThreeNN:
    """Find the three of ``(B, N, 3)`` points that are nearest to each of ``(B, n, 3)`` queries.

    Returns:
        ``(dist, idx)``, both ``(B, n, 3)``: squared distances and int32 indices, nearest first.
        Missing neighbours are inf and 0.
    """
    xp = namespace(query_pts=(query_pts, _TRIPLES), data_pts=(data_pts, _POINTS))
    indices, distances = pointbox.knn(data_pts, query_pts, 3)
    return ThreeNN(distances * distances, xp.indices(indices))


def three_interpolate(points: Array, idx: Array, weights: Array) -> Array:
    """Sum ``(B, C, m)`` features by ``(B, n, 3)`` indices and weights, into ``(B, C, n)``.

    The gradient reaches the features, ``points``, and not the weights.
    """
    xp = namespace(points=(points, "BCm"), idx=(idx, _TRIPLES), weights=(weights, _TRIPLES))
    rows = pointbox.interpolate_points(xp.transposed(points), idx, xp.constant(weights))
    return xp.transposed(rows)


def three_interpolate_grad(points: Array, idx: Array, weights: Array, N: int) -> Array:
    """The ``(B, C, N)`` gradient of `three_interpolate`, from ``points``, that of its result."""
    xp = namespace(points=(points, "BCn"), idx=(idx, _TRIPLES), weights=(weights, _TRIPLES))
    call = Call()
    upstream = call.array("points", xp.transposed(xp.constant(points)), "nC")
    idx = call.integers("idx", idx, "n3")
    weights = call.array("weights", xp.constant(weights), "n3")
    call.same_rows("idx", idx, "points.mT", upstream)
    features = xp.zero_rows(upstream, checks.integer("N", N))
    return xp.transposed(interpolation_gradient(call, upstream, idx, weights, features))


def nms(boxes: Array, scores: Array, nms_overlap_thresh: float) -> Array:
    """Drop the boxes whose IoU with a better, kept box is above a threshold.

    Args:
        boxes: ``(N, 5)`` as x1, y1, x2, y2, angle: two corners before a clockwise turn.
        scores: ``(N,)`` or ``(N, 1)``.
        nms_overlap_thresh: From 0 to 1.

    Returns:
        int64 indices of the kept boxes, best score first.
    """
    xp = namespace(boxes=(boxes, ("N", 5)))
    if tuple(getattr(scores, "shape", ()))[1:] == (1,):
        scores = scores[:, 0]
    call = Call()
    (boxes,) = call.geometry(call.array("boxes", xp.constant(boxes), [5]))
    x1, y1, x2, y2, angle = xp.columns(boxes, 5)
    dx = x2 - x1  # also fills the columns of z and dz, which are not read
    boxes = xp.stack([(x1 + x2) * 0.5, (y1 + y2) * 0.5, dx, dx, y2 - y1, dx, -angle])
    return pointbox.nms3d(boxes, scores, nms_overlap_thresh)
