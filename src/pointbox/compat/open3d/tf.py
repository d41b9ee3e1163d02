"""Open3D's operators, with the signatures of ``open3d.ml.tf.ops``. Open3D need not be installed.

They are those of `pointbox.compat.open3d`, with TensorFlow's names for arguments and results.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from .._open3d.ops import tensors as ops
from .._shared import Array

__all__ = [
    "ball_query",
    "furthest_point_sampling",
    "nms",
    "roi_pool",
    "three_interpolate",
    "three_interpolate_grad",
    "three_nn",
]


class _RoiPool(NamedTuple):
    feats: Array
    flags: Array


class _ThreeNN(NamedTuple):
    out_dist2: Array
    out_idx: Array


def roi_pool(
    xyz: Array, boxes3d: Array, pts_feature: Array, sampled_pts_num: int, name: str | None = None
) -> _RoiPool:
    """The points of each box with their features, as ``(feats, flags)``."""
    return _RoiPool(*_call(ops.roi_pool, name, (xyz, boxes3d, pts_feature), sampled_pts_num))


def furthest_point_sampling(points: Array, sample_size: int, name: str | None = None) -> Array:
    """The indices of well-spread points."""
    return _call(ops.furthest_point_sampling, name, (points,), sample_size)


def ball_query(
    xyz: Array, center: Array, radius: float, nsample: int, name: str | None = None
) -> Array:
    """The indices of the first points within a radius of each centre."""
    return _call(ops.ball_query, name, (xyz, center), radius, nsample)


def three_nn(query_pts: Array, data_pts: Array, name: str | None = None) -> _ThreeNN:
    """The three points nearest to each query, as ``(out_dist2, out_idx)``."""
    return _ThreeNN(*_call(ops.three_nn, name, (query_pts, data_pts)))


def three_interpolate(points: Array, idx: Array, weights: Array, name: str | None = None) -> Array:
    """The weighted sum of three neighbours' features."""
    return _call(ops.three_interpolate, name, (points, idx, weights))


def three_interpolate_grad(
    grad_out: Array, idx: Array, weights: Array, M: int, name: str | None = None
) -> Array:
    """The gradient of `three_interpolate` for the features of its ``M`` points."""
    return _call(ops.three_interpolate_grad, name, (grad_out, idx, weights), M)


def nms(boxes: Array, scores: Array, nms_overlap_thresh: float, name: str | None = None) -> Array:
    """The indices of the boxes that overlap no better box."""
    return _call(ops.nms, name, (boxes, scores), nms_overlap_thresh)


def _call(op: Callable[..., Any], name: str | None, arrays: Sequence[Any], *options: Any) -> Any:
    with tf.name_scope(name or op.__name__):
        return op(*map(tf.convert_to_tensor, arrays), *options)
