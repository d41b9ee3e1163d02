"""What a type checker makes of the public functions. `make lint` checks it; nothing runs it."""

from typing import Any

import jax
import numpy as np
import torch
from numpy.typing import NDArray
from typing_extensions import assert_type

import pointbox
from pointbox import Ball, Kept, Pooled, PooledWithIndices, Samples


def tensors(x: torch.Tensor, flag: bool) -> None:
    assert_type(pointbox.boxes_iou3d(x, x), torch.Tensor)
    assert_type(pointbox.gather_points(x, [0, 1]), torch.Tensor)
    assert_type(pointbox.furthest_point_sample(x, 2, lengths=[3]), torch.Tensor)
    assert_type(pointbox.furthest_point_sample(x, 2, return_distances=True), Samples[torch.Tensor])
    assert_type(pointbox.ball_query(x, x, 1.0, 2), Ball[torch.Tensor])
    assert_type(pointbox.ball_query(x, x, 1.0, 2).count, torch.Tensor)
    assert_type(pointbox.furthest_point_sample(x, [2, 1], offsets=x), torch.Tensor)
    assert_type(pointbox.group_points(x, x, x), torch.Tensor)
    assert_type(pointbox.feature_knn(x, x, 2).indices, torch.Tensor)
    assert_type(pointbox.roipoint_pool3d(x, None, x), Pooled[torch.Tensor])
    either = pointbox.roipoint_pool3d(x, x, x, return_indices=flag)
    assert_type(either, Pooled[torch.Tensor] | PooledWithIndices[torch.Tensor])


def jax_arrays(x: jax.Array) -> None:
    _, distances = pointbox.knn(x, x, 2)
    assert_type(distances, jax.Array)
    assert_type(pointbox.nms3d_padded(x, x, 0.5, 2), Kept[jax.Array])


def numpy_arrays(x: NDArray[np.float32]) -> None:
    assert_type(pointbox.furthest_point_sample(x, 2), NDArray[Any])  # indices are no floats
    assert_type(pointbox.box_corners([[0, 0, 0, 1, 1, 1, 0]]), NDArray[Any])
    assert_type(pointbox.io.read_points("scan.bin"), pointbox.io.Cloud)
