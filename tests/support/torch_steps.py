"""A model that calls every fixed-shape function, for the tests of what PyTorch does to models."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from backends import fields
from scenes import features, proposals

import pointbox
from pointbox._core.call import Call
from pointbox._ops.batch_norm.spec import normalize_rows
from pointbox._ops.sparse_conv.spec import convolve_rows
from pointbox.compat.mmcv import grouping_operation


class Inputs(NamedTuple):
    points: Any
    features: Any
    boxes: Any
    scores: Any
    lengths: Any
    indices: Any


def inputs(size=24, count=6, batch=2, seed=0, device="cpu", grad=False):
    """`batch` scenes of `size` points around `count` boxes."""
    rng = np.random.default_rng(seed)
    boxes, scores = proposals(batch * count, seed=seed)
    boxes, scores = boxes.reshape(batch, count, 7), scores.reshape(batch, count)
    points = boxes[:, rng.integers(0, count, size), :3] + rng.normal(0, 0.5, (batch, size, 3))
    floats = np.float32(points), features(batch, size, 5) + seed, boxes, scores
    integers = size - rng.integers(0, 5, batch), rng.integers(-1, size, (batch, count, 3))
    return Inputs(
        *(torch.tensor(array, device=device, requires_grad=grad) for array in floats),
        *(torch.tensor(array, device=device) for array in integers),
    )


BOUNDS = (-99, -99, -9, 99, 99, 9)
STEPS = {
    "sample": lambda x: pointbox.furthest_point_sample(
        x.points, x.points.shape[1] // 4, lengths=x.lengths, return_distances=True
    ),
    "sample_features": lambda x: pointbox.furthest_feature_sample(x.features, 4, start=1),
    "sample_matrix": lambda x: pointbox.furthest_point_sample_with_dist(
        x.scores[:, None] - x.scores[..., None], 3, start=x.indices[:, 0, 0]
    ),
    "pool": lambda x: pointbox.roipoint_pool3d(
        x.points, x.features, x.boxes, 4, margin=0.25, canonical=True, return_indices=True
    ),
    "first_box": lambda x: pointbox.points_in_boxes(x.points, x.boxes),
    "all_boxes": lambda x: pointbox.points_in_boxes_all(x.points[0], x.boxes[0]),
    "pairwise": lambda x: pointbox.boxes_iou_bev(x.boxes, x.boxes + 0.125),
    "aligned": lambda x: pointbox.boxes_iou3d(x.boxes[0], x.boxes[0] + 0.125, aligned=True),
    "giou": lambda x: pointbox.boxes_iou3d(x.boxes, x.boxes + 0.125, variant="giou"),
    "circle": lambda x: pointbox.circle_nms_padded(
        x.boxes, x.scores, {0: 1.0, 1: 3.0}, 5, labels=x.indices[..., 0] % 2, score_threshold=0.2
    ),
    "suppress": lambda x: pointbox.nms3d_padded(
        x.boxes, x.scores, 0.3, x.boxes.shape[1], labels=x.indices[..., 0] % 2
    ),
    "ball": lambda x: pointbox.ball_query(x.points, x.boxes, 1.0, 3, lengths=x.lengths),
    "nearest": lambda x: pointbox.knn(x.points, x.boxes, 3),
    "gather": lambda x: pointbox.gather_points(x.features, x.indices),
    "blend": lambda x: pointbox.interpolate_points(x.features, x.indices, x.boxes[..., 3:6]),
    "group": lambda x: pointbox.group_points(x.points, x.boxes, x.indices, x.features, scale=0.5),
    "by_features": lambda x: pointbox.feature_knn(x.features, x.features, 2, lengths=x.lengths),
    "feature_ball": lambda x: pointbox.feature_ball_query(x.features, x.features, 2.0, 3),
    "cylinder": lambda x: pointbox.cylinder_query(
        x.points, x.boxes, x.boxes[..., None, 3:6] * x.boxes[..., 4:, None], 9.0, (-9, 9), 3
    ),
    "distances": lambda x: pointbox.gather_distances(x.points, x.boxes[..., :3], x.indices, norm=1),
    "softmax": lambda x: pointbox.scatter_softmax(x.boxes, x.indices[..., 0] % 3, 3),
    "chamfer": lambda x: pointbox.chamfer_distance(x.points, x.boxes, lengths=x.lengths),
    "first_grown": lambda x: pointbox.points_in_boxes(x.points, x.boxes, margin=0.5),
    "all_grown": lambda x: pointbox.points_in_boxes_all(x.points, x.boxes, lengths=x.lengths),
    "voxels": lambda x: pointbox.voxelize_padded(x.points, 2.0, BOUNDS, 9, order="sorted"),
    "hard": lambda x: pointbox.hard_voxelize_padded(x.points, 2.0, BOUNDS, 3, 9, lengths=x.lengths),
    "scatter": lambda x: pointbox.scatter_points(x.boxes, x.indices[..., 0] % 5, 4, reduce="max"),
    "majority": lambda x: pointbox.majority_labels(x.indices[..., 1], x.indices[..., 0] % 5, 4),
    "cells": lambda x: pointbox.roiaware_pool3d(x.points, x.features, x.boxes, 2, reduce="mean"),
    "sparse": lambda x: sparse_layers(x),
    "corners": lambda x: pointbox.box_corners(
        pointbox.convert_boxes(x.boxes, "bottom_center", "pointbox")
    ),
}


def sparse_layers(x):
    cells = torch.nn.functional.pad((x.points[0, :, :2].detach() * 7).long() % 4, (1, 0))
    halved = pointbox.kernel_map(cells, (4, 4), 2, stride=2, max_cells=5)
    features, weight = x.features[0], x.boxes[0, :4, :5].view(1, 2, 2, 5).expand(2, -1, -1, -1)
    call, ones = Call(flat=True), features.new_ones(2)
    layer = (call.array("features", features.detach(), "NC"), weight.detach(), halved.table)
    norm = (ones, ones, None, None, features.new_ones(5, 2), 0.1, True)
    (fused,) = call.run(convolve_rows, *layer, None, False, *norm)
    out = pointbox.sparse_conv(features, weight, halved, bias=x.boxes[0, 0, :2])
    each = x.boxes[0, :5, :4].reshape(5, 2, 2, 1)
    depthwise = pointbox.sparse_conv(features, each, halved, groups=5)
    gain = x.boxes[0, 1, :2]
    normalized, _ = call.run(normalize_rows, out, gain, None, out, halved.cells, 0.1, True)
    pooled = pointbox.sparse_max_pool(features, halved)
    return torch.cat([out / 64, pooled, depthwise / 64, normalized / 64], 1), fused


def model(*tensors):
    return [array for step in STEPS.values() for array in fields(step(Inputs(*tensors)))]


def flat_model(*tensors):
    """The functions that take flat batches, on the first scene of the inputs, cut in two."""
    x = Inputs(*(tensor[0] for tensor in tensors))
    edges = torch.stack([x.lengths * 0, x.lengths // 2, x.lengths])
    flat, sizes = {"offsets": edges, "query_offsets": edges // 4}, edges.diff().int()
    return [
        pointbox.furthest_point_sample(x.points, [3, 2], offsets=edges),
        *pointbox.ball_query(x.points, x.boxes, 1.0, 3, **flat),
        *pointbox.knn(x.points, x.boxes, 3, **flat),
        *pointbox.feature_knn(x.features, x.features, 3, **flat),
        *pointbox.feature_ball_query(x.features, x.features, 2.0, 3, **flat),
        pointbox.reduce_segments(x.features, edges, reduce="mean"),
        pointbox.radius_pairs(x.points, x.boxes, 1.0, **flat),
        *pointbox.fuse_boxes(x.boxes, x.scores, 0.3),
        grouping_operation(x.features, x.indices.int(), sizes, sizes // 4),
        pointbox.kernel_map(x.indices[:, :1].expand(-1, 3), (99, 99), 2, batch_size=99).table,
    ]


def with_gradients(results, given):
    """The results, then the gradients of a loss made of all those that can have one."""
    losses = [result.sin().sum() for result in results if result.requires_grad]
    found = torch.autograd.grad(losses, given[:4], allow_unused=True) if losses else ()
    # A compiled graph gives zeros where eager code gives no gradient, as it does for the scores.
    return [*(r.detach() for r in results), *(g for g in found[:3] if g is not None)]


def assert_equal(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=0, atol=0)


def python(*arguments):
    """What a new Python process prints, in the project's folder. It must succeed."""
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-5000:]
    return done.stdout
