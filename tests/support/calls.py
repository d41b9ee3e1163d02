"""A small, valid call of each public function, for the rules that hold for all of them."""

import numpy as np
from backends import fields
from numpy.testing import assert_array_equal
from scenes import batch, features, proposals, street


def arguments(name, size=24, count=6):
    """Keyword arguments for two scenes of `size` points and `count` boxes. The arrays lead."""
    points, boxes = batch(street(size, count, seed=seed) for seed in range(2))
    scores = np.stack([proposals(count, seed=seed)[1] for seed in range(2)])
    labels = np.arange(2 * count).reshape(2, count) // 4
    lengths = np.array([size - 1, size - 5])
    match name:
        case "furthest_point_sample":
            arrays = {"points": points, "lengths": lengths, "start": np.array([3, 1])}
            return {**arrays, "num_samples": size // 6, "return_distances": True}
        case "roipoint_pool3d":
            arrays = {"points": points, "features": features(2, size, 2), "boxes": boxes}
            return {**arrays, "lengths": lengths, "num_samples": 4, "return_indices": True}
        case "points_in_boxes" | "points_in_boxes_all":
            return {"points": points, "boxes": boxes}
        case "group_points":
            indices = np.arange(6 * count).reshape(2, count, 3) % (size + 1) - 1
            arrays = {"points": points, "centres": points[:, :count] + 0.25, "indices": indices}
            return {**arrays, "features": features(2, size, 5), "scale": 0.5}
        case "feature_knn":
            arrays = {"features": features(2, size, 5), "queries": features(2, count, 5)}
            return {**arrays, "lengths": lengths, "k": 3}
        case "feature_ball_query":
            arrays = {"features": features(2, size, 5), "queries": features(2, count, 5)}
            return {**arrays, "lengths": lengths, "radius": 2.5, "k": 3}
        case "cylinder_query":
            arrays = {"points": points, "queries": points[:, :count] + 0.25, "lengths": lengths}
            arrays["rotations"] = features(2, count, 3, 3)
            return {**arrays, "radius": 2.0, "heights": (-1.0, 3.0), "k": 3}
        case "gather_distances":
            indices = np.arange(6 * count).reshape(2, count, 3) % (size + 1) - 1
            arrays = {"features": features(2, size, 5), "queries": features(2, count, 5)}
            return {**arrays, "indices": indices}
        case "chamfer_distance":
            return {"a": points, "b": points[:, :count] + 0.25, "lengths": lengths}
        case "boxes_overlap_bev" | "boxes_iou_bev":
            return {"a": boxes, "b": boxes[:, 1:].copy()}
        case "boxes_iou3d":
            return {"a": boxes, "b": boxes[:, ::-1].copy(), "aligned": True}
        case "nms3d" | "nms3d_normal":
            arrays = {"boxes": boxes[0], "scores": scores[0], "labels": labels[0]}
            return {**arrays, "iou_threshold": 0.3}
        case "nms3d_padded":
            arrays = {"boxes": boxes, "scores": scores, "labels": labels}
            lengths = np.array([count - 1, count])
            return {**arrays, "lengths": lengths, "iou_threshold": 0.3, "max_keep": count}
        case "ball_query" | "knn":
            arrays = {"points": points, "queries": points[:, :count] + 0.25, "lengths": lengths}
            radius = {"radius": 2.0} if name == "ball_query" else {}
            return {**arrays, "query_lengths": np.array([count, count - 2]), "k": 3, **radius}
        case "gather_points" | "interpolate_points":
            indices = np.arange(6 * count).reshape(2, count, 3) % (size + 1) - 1
            weights = {"weights": features(2, count, 3)} if name == "interpolate_points" else {}
            return {"features": features(2, size, 5), "indices": indices, **weights}
        case "furthest_feature_sample":
            arrays = {"features": features(2, size, 5), "lengths": lengths}
            return {**arrays, "start": np.array([3, 1]), "num_samples": 3}
        case "furthest_point_sample_with_dist":
            arrays = {"distances": features(2, count, count), "start": np.array([3, 1])}
            return {**arrays, "num_samples": 3}
    raise KeyError(name)


ONE_FOR_EACH_KERNEL = [
    "furthest_point_sample",
    "roipoint_pool3d",
    "points_in_boxes",
    "points_in_boxes_all",
    "boxes_iou_bev",
    "boxes_iou3d",
    "nms3d_padded",
    "ball_query",
    "knn",
    "gather_points",
    "interpolate_points",
    "furthest_feature_sample",
    "furthest_point_sample_with_dist",
    "group_points",
    "feature_knn",
    "feature_ball_query",
    "cylinder_query",
    "gather_distances",
    "chamfer_distance",
]
FUNCTIONS = [*ONE_FOR_EACH_KERNEL, "boxes_overlap_bev", "nms3d", "nms3d_normal"]


def arrays_of(given, kinds="fi"):
    """The names of the arguments that are float or integer arrays."""
    return [k for k, v in given.items() if isinstance(v, np.ndarray) and v.dtype.kind in kinds]


def changed(given, change, kinds="fi"):
    """The arguments with `change` applied to their float or integer arrays."""
    return {**given, **{key: change(given[key]) for key in arrays_of(given, kinds)}}


def assert_same(got, wanted):
    for array, other in zip(fields(got), fields(wanted), strict=True):
        assert_array_equal(array, other, strict=True)
