"""Compiles kernels ahead of their first use, by making small public calls."""

from collections.abc import Callable
from typing import Any

import numpy as np

import pointbox

from ._core.operator import Array

# A launcher picks its kernel and block size by the input's size. These reach each choice.
_CLOUD_SIZES = {"cpu": (256, 16384), "cuda": [2**power for power in range(7, 20)]}
_BOX_COUNTS = {"cpu": (64, 2048), "cuda": (64, 16384)}
_GRIDS = ((16, 16, 16), (2**14, 2**14, 2**14))  # for keys of 32 and of 64 bits
_MANY_BOXES = 1024  # to pool from the largest cloud


def warmup(device: Any = "cpu") -> None:
    """Compile the operators' float32 kernels now, rather than at their first calls.

    Compiled kernels are kept on disk. Call this while building a container image to fill that
    cache, and when a server starts to load it.

    On a CPU, that covers every operator and sparse layer in float32 inference. On a GPU, some
    kernels are compiled for their number of channels or neighbours, their options or their window,
    and only a few of those are covered: also run your model once. Other types, training, scoring
    and the drop-ins' conversions compile on first use.

    Args:
        device: ``"cpu"``, or a CUDA device as PyTorch names it, such as ``"cuda:1"``.

    Examples:
        >>> warmup()
    """
    kind = str(device).partition(":")[0]
    if kind not in _CLOUD_SIZES:
        raise ValueError(f"`device` must be 'cpu', 'cuda' or 'cuda:N', got {device!r}.")
    put = np.asarray if kind == "cpu" else _uploader(str(device))
    rng = np.random.default_rng(0)

    def random(*shape: int, scale: Any = 1) -> Array:
        return put((rng.random(shape) * scale).astype(np.float32))

    def boxes(count: int) -> Array:
        return random(count, 7, scale=(40, 40, 2, 4, 4, 4, 3))

    for size in _CLOUD_SIZES[kind]:
        _call_point_operators(random(size, 3, scale=(40, 40, 2)), random(size, 16), boxes(64))
    pointbox.roipoint_pool3d(random(size, 3, scale=(40, 40, 2)), None, boxes(_MANY_BOXES), 1)
    _call_voxel_operators(random(256, 3), random(256, 64), boxes(4))
    _call_sparse_operators(random(256, 3), random(256, 64), random(64, 3, 3, 3, 64))
    for count in _BOX_COUNTS[kind]:
        _call_box_operators(boxes(count), random(count))


def _uploader(device: str) -> Callable[[Array], Array]:
    try:
        import torch
    except ImportError as error:
        raise ImportError("GPU kernels need PyTorch: install pointbox's `torch` extra.") from error
    if not torch.cuda.is_available():
        raise ValueError(f"`device` is {device!r}, but PyTorch finds no CUDA device.")
    return lambda array: torch.tensor(array, device=device)


def _call_point_operators(points: Array, features: Array, boxes: Array) -> None:
    pointbox.furthest_point_sample(points, 8)
    picks = pointbox.furthest_point_sample(points, min(len(points), 2048))
    pointbox.furthest_feature_sample(features, 8)
    pointbox.roipoint_pool3d(points, features, boxes)
    pointbox.points_in_boxes(points, boxes)
    pointbox.points_in_boxes_all(points, boxes)
    queries = pointbox.gather_points(points, picks)
    pointbox.gather_points(features, pointbox.ball_query(points, queries, 1.0, 32)[0])
    pointbox.ball_query(points, queries, 1.0, 64)
    pointbox.interpolate_points(features, *pointbox.knn(points, queries, 3))
    pointbox.group_points(points, queries, pointbox.knn(points, queries, 16)[0], features)
    pointbox.feature_knn(features[:64], features[:64], 16)
    near = pointbox.feature_ball_query(features[:64], features[:64], 1.0, 16).indices
    pointbox.gather_distances(features[:64], features[:64], near)
    pointbox.radius_pairs(points, points[:64], 1.0)
    pointbox.chamfer_distance(points, queries)
    pointbox.cylinder_query(points, queries[:8], points[:24].reshape(8, 3, 3), 1.0, (0, 1), 16)


def _call_voxel_operators(points: Array, features: Array, boxes: Array) -> None:
    bounds = (0, 0, 0, 1, 1, 1)
    pointbox.hard_voxelize(points, 0.1, bounds, 5, 99)
    pointbox.voxelize(points, 0.1, bounds)
    cells, _, voxel = pointbox.voxelize(points, 0.1, bounds, order="sorted")
    pointbox.majority_labels(voxel, voxel, len(cells))
    pointbox.scatter_softmax(features, voxel, len(cells))
    for reduce in ("mean", "max"):
        pointbox.reduce_segments(features, [0, len(features)], reduce=reduce)
        pointbox.roiaware_pool3d(points, features, boxes, 2, reduce=reduce)
        for columns in (features[:, :4], features[:, :16], features):
            pointbox.scatter_points(columns, voxel, len(cells), reduce=reduce)


def _call_sparse_operators(points: Array, features: Array, weight: Array) -> None:
    cells = pointbox.voxelize(points[None], 0.1, (0, 0, 0, 1, 1, 1)).cells
    features = features[: len(cells)]
    for shape in _GRIDS:
        pointbox.kernel_map(cells, shape, 2, stride=2)
        pointbox.kernel_map(cells, shape, 2, stride=2, mode="transposed")
        pointbox.kernel_map(cells, shape, 8, stride=8)  # a large stride has a kernel of its own
        halved = pointbox.kernel_map(cells, shape, 3, stride=2, padding=1)
        same = pointbox.kernel_map(cells, shape, 3, mode="submanifold")
    mostly_zeros = features * (features > 0.75)  # a CPU skips them, as after a ReLU
    pointbox.sparse_conv(mostly_zeros, weight, same)
    pointbox.sparse_conv(features, weight[..., :1], same, groups=len(weight))
    pointbox.sparse_conv(
        pointbox.sparse_conv(features, weight, halved), weight, halved, inverse=True
    )
    pointbox.sparse_max_pool(features, halved)
    pointbox.sparse_avg_pool(features, halved)


def _call_box_operators(boxes: Array, scores: Array) -> None:
    few = boxes[:2048]
    for measure in (pointbox.boxes_overlap_bev, pointbox.boxes_iou_bev, pointbox.boxes_iou3d):
        measure(few, few)
        measure(few, few, aligned=True)
    for aligned in (False, True):
        for variant in ("giou", "diou"):
            pointbox.boxes_iou_bev(few, few, aligned=aligned, variant=variant)
            pointbox.boxes_iou3d(few, few, aligned=aligned, variant=variant)
    pointbox.points_in_boxes(few[:, :3], boxes)
    pointbox.fuse_boxes(boxes, scores, 0.5)
    pointbox.circle_nms(boxes, scores, 1.0)
    pointbox.nms3d(boxes, scores, 0.5, score_threshold=0.1)
    for iou in ("bev", "3d", "normal"):
        pointbox.nms3d(boxes, scores, 0.5, iou=iou)
    pointbox.furthest_point_sample_with_dist(pointbox.boxes_iou_bev(few, few), 8)
