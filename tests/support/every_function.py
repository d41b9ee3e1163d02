"""A small call of each public function with each kind of option, apart from the sparse ones."""

from types import SimpleNamespace

import numpy as np
from scenes import batch, features, proposals, spoiled, street

BOUNDS = (-9, -9, -3, 9, 9, 3)
FLAT = {"offsets": [0, 9, 9, 40], "query_offsets": np.array([0, 2, 3, 8])}
PADDED = {"lengths": np.array([39, 20]), "query_lengths": [8, 5]}
RULES = {"labels": np.arange(16).reshape(2, 8) % 3, "lengths": [7, 8], "score_threshold": 0.2}
INDICES = np.arange(48).reshape(2, 8, 3) % 43 - 1

CALLS = [
    # A function, the names of its leading arrays in `inputs`, and its other arguments.
    ("furthest_point_sample", "points", {"num_samples": 9, "start": 2, "return_distances": True}),
    ("furthest_point_sample", "points", {"num_samples": 9, "start": [3, 1], "lengths": [5, 40]}),
    ("furthest_point_sample", "cloud", {"num_samples": 4, "offsets": np.array([0, 3, 40])}),
    ("furthest_point_sample", "cloud", {"num_samples": [2, 5], "offsets": [0, 3, 40]}),
    ("furthest_feature_sample", "rows", {"num_samples": 5, "lengths": PADDED["lengths"]}),
    ("furthest_point_sample_with_dist", "matrix", {"num_samples": 5, "start": np.array([3, 1])}),
    ("ball_query", "points boxes", {"radius": 2.0, "k": 4, "min_radius": 0.5, **PADDED}),
    ("ball_query", "cloud scene", {"radius": 2.0, "k": 4, **FLAT}),
    ("knn", "points boxes", {"k": 30, **PADDED}),
    ("knn", "cloud scene", {"k": 3, **FLAT}),
    ("feature_knn", "rows rows", {"k": 3, **PADDED}),
    ("feature_knn", "scene scene", {"k": 3, "offsets": [0, 3, 8], "query_offsets": [0, 5, 8]}),
    ("feature_knn", "rows rows", {"k": 3, "norm": 1}),
    ("feature_ball_query", "rows rows", {"radius": 2.0, "k": 3, **PADDED}),
    ("cylinder_query", "points boxes turns", {"radius": 2.0, "heights": (-1, 2), "k": 3}),
    ("gather_distances", "rows rows", {"indices": INDICES.repeat(5, 1), "query_lengths": [40, 5]}),
    ("radius_pairs", "cloud scene", {"radius": 2.0}),
    ("radius_pairs", "cloud scene", {"radius": 2.0, **FLAT}),
    ("gather_points", "rows", {"indices": INDICES}),
    ("interpolate_points", "rows indices weights", {}),
    ("group_points", "points boxes indices", {}),
    ("group_points", "points boxes indices rows", {"scale": 0.5}),
    ("chamfer_distance", "points boxes", {"lengths": PADDED["lengths"]}),
    ("points_in_boxes", "points boxes", {"lengths": [39, 20], "margin": 0.25}),
    ("points_in_boxes_all", "cloud scene", {}),
    ("roipoint_pool3d", "points rows boxes", {"num_samples": 5, "return_indices": True}),
    ("roipoint_pool3d", "cloud nothing scene", {"margin": 0.25, "canonical": True, "lengths": 30}),
    ("roiaware_pool3d", "points rows boxes", {"grid": (2, 1, 3), "lengths": [39, 20]}),
    ("roiaware_pool3d", "points rows boxes", {"grid": 2, "reduce": "mean", "max_points": 2}),
    ("boxes_overlap_bev", "boxes boxes", {}),
    ("boxes_iou_bev", "scene scene", {"variant": "giou"}),
    ("boxes_iou3d", "boxes boxes", {"variant": "diou", "aligned": True}),
    ("box_corners", "boxes", {}),
    ("convert_boxes", "boxes", {"source": "bottom_center", "target": "pointbox"}),
    ("nms3d", "scene ranks", {"iou_threshold": 0.1, "iou": "3d", "max_keep": 3}),
    ("nms3d_normal", "scene ranks", {"iou_threshold": 0.1, "labels": [0, 1] * 4}),
    ("nms3d_padded", "boxes scores", {"iou_threshold": [0.1, 0.5, 0.9], "max_keep": 9, **RULES}),
    ("fuse_boxes", "scene ranks", {"iou_threshold": 0.1, "labels": [0, 1] * 4}),
    ("circle_nms", "scene ranks", {"radius": {"a": 1.0, "b": 3.0}, "labels": ["a", "b"] * 4}),
    ("circle_nms_padded", "boxes scores", {"radius": 1.0, "max_keep": 4, **RULES}),
    ("voxelize", "cloud", {"voxel_size": 0.7, "order": "sorted", "offsets": [0, 9, 40]}),
    ("voxelize", "points", {"voxel_size": (1, 2, 3), "bounds": BOUNDS, "max_voxels": 5}),
    ("voxelize_padded", "points", {"voxel_size": 2, "bounds": BOUNDS, "max_voxels": 30}),
    ("hard_voxelize", "rows size bounds", {"max_points": 2, "max_voxels": 9, "lengths": [39, 2]}),
    ("hard_voxelize_padded", "cloud size bounds", {"max_points": 2, "max_voxels": 30}),
    ("scatter_points", "boxes", {"indices": INDICES[..., 0] % 5, "size": 4, "reduce": "mean"}),
    ("scatter_points", "scene", {"indices": [0, 2] * 4, "size": 3, "reduce": "sum"}),
    ("scatter_points", "boxes keys", {"size": 4, "reduce": "min", "return_indices": True}),
    (
        "reduce_segments",
        "scene",
        {"offsets": [0, 3, 3, 8], "reduce": "max", "return_indices": True},
    ),
    ("majority_labels", "keys keys", {"size": 5, "ignore": 2}),
    ("scatter_softmax", "weights keys", {"size": 4}),
]


def inputs(kind):
    """Two scenes of 40 points and 8 boxes. "spoiled" adds non-finite values and empty boxes."""
    points, boxes = batch(street(40, 8, seed=seed, margin=0.25) for seed in range(2))
    scores = np.stack([proposals(8, seed=seed)[1] for seed in range(2)])
    floats = {"points": points, "boxes": boxes, "scores": scores, "rows": features(2, 40, 5)}
    floats |= {"matrix": features(2, 8, 8), "weights": features(2, 8, 3)}
    floats |= {"turns": features(2, 8, 3, 3)}
    if kind == "spoiled":
        points[:, 3, 0], points[:, 5, 2], scores[:, 1] = np.nan, np.inf, np.nan
        boxes[:, 5:] = spoiled(boxes[0, 0])[[0, 10, 21]]
    elif kind != "float32":
        floats = {name: array.astype(kind) for name, array in floats.items()}
    x = SimpleNamespace(**floats, indices=INDICES, keys=INDICES[..., 0] % 5 - 1)
    single = {"cloud": x.points[0], "scene": x.boxes[0], "ranks": x.scores[0]}
    return vars(x) | single | {"nothing": None, "size": 2, "bounds": BOUNDS}
