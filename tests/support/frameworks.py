"""What the tests of JAX, TensorFlow and CuPy share."""

import contextlib
import os
import subprocess
import sys
import textwrap
from functools import cache
from unittest import mock

import numpy as np
from scenes import features, street

import pointbox
from pointbox._core.operator import Operator

_POINTS, _BOXES = street(16, 3, margin=0.5)
_INDICES = [[0, 2, 2], [3, -1, 0]]
_NEAR = _BOXES + np.float32([0.3, 0.2, 0.25, 0.1, -0.1, 0.2, 0.15])


def _pool(points, values, boxes):
    options = {"lengths": 14, "margin": 0.5}
    return pointbox.roipoint_pool3d(points, values, boxes, 5, **options).pooled


DIFFERENTIABLE = {
    "pooling": (_pool, [_POINTS, features(16, 2), _BOXES]),
    "iou": (pointbox.boxes_iou3d, [_BOXES[None], _NEAR[None]]),
    "giou": (lambda a, b: pointbox.boxes_iou3d(a, b, variant="giou"), [_BOXES, _NEAR]),
    "aligned": (lambda a, b: pointbox.boxes_overlap_bev(a, b, aligned=True), [_BOXES, _NEAR]),
    "gather": (lambda values: pointbox.gather_points(values, _INDICES), [features(4, 3)]),
    "interpolate": (
        lambda values, weights: pointbox.interpolate_points(values, _INDICES, weights),
        [features(4, 5), features(2, 3)],
    ),
    "scatter": (
        lambda values: pointbox.scatter_points(values, [2, 0, 2, -1], 3, reduce="max"),
        [features(4, 3)],
    ),
    "cells": (
        lambda points, values, boxes: pointbox.roiaware_pool3d(
            points, values, boxes, (2, 1, 1), reduce="mean"
        ),
        [_POINTS, features(16, 2), _BOXES],
    ),
    "group": (
        lambda points, centres, values: pointbox.group_points(points, centres, _INDICES, values),
        [_POINTS[:4], _POINTS[4:6], features(4, 2)],
    ),
    "chamfer": (pointbox.chamfer_distance, [_POINTS[None, :4], _POINTS[None, 4:7]]),
    "distances": (
        lambda points, queries: pointbox.gather_distances(points, queries, _INDICES),
        [features(4, 5), features(2, 5) + 1],
    ),
    "segments": (
        lambda values: pointbox.reduce_segments(values, [0, 3, 3, 4], reduce="mean"),
        [features(4, 3)],
    ),
    "softmax": (
        lambda values: pointbox.scatter_softmax(values, [2, 0, 2, -1], 3),
        [features(4, 3)],
    ),
    "corners": (pointbox.box_corners, [_BOXES]),
}
"""Functions with gradients, and their float32 arguments."""


def weighted_sum(result, convert=np.asarray, total=np.sum):
    """A loss in which each element counts differently."""
    return total(result * convert(features(*result.shape)))


@cache
def expected_gradients(name):
    """Central differences of the `weighted_sum`, in NumPy and float64."""
    function, arrays = DIFFERENTIABLE[name]
    arrays = [np.array(array, float) for array in arrays]
    gradients = [np.zeros_like(array) for array in arrays]
    for array, gradient in zip(arrays, gradients, strict=True):
        for place, value in np.ndenumerate(array.copy()):
            for step in (1e-6, -1e-6):
                array[place] = value + step
                gradient[place] += weighted_sum(function(*arrays)) / (2 * step)
            array[place] = value
    assert any(gradient.any() for gradient in gradients)
    return gradients


@contextlib.contextmanager
def kernels_used():
    """Gives a list that fills with the backend of each kernel run, on any thread."""
    used, lookup = [], Operator.kernel

    def spy(operator, backend):
        used.append(backend)
        return lookup(operator, backend)

    with mock.patch.object(Operator, "kernel", spy):
        yield used


def python(script):
    """Run a script in a new process, which must succeed."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
