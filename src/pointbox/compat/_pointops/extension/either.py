"""``pointops_cuda``, which is the name of two libraries.

Point Transformer's takes clouds laid end to end. PointWeb's, which Grad-PU and others copy, takes
batches as PointNet++ does. Where both have a function, the batched one starts with more numbers.
"""

from collections.abc import Callable
from typing import Any

from ..._shared import pointnet_buffers as batched
from ..._shared.buffers import fill_nearest
from . import stacked
from .stacked import (
    aggregation_backward_cuda,
    aggregation_forward_cuda,
    subtraction_backward_cuda,
    subtraction_forward_cuda,
)

__all__ = [
    "aggregation_backward_cuda",
    "aggregation_forward_cuda",
    "ballquery_cuda",
    "furthestsampling_cuda",
    "gathering_backward_cuda",
    "gathering_forward_cuda",
    "grouping_backward_cuda",
    "grouping_forward_cuda",
    "grouping_int_forward_cuda",
    "interpolation_backward_cuda",
    "interpolation_forward_cuda",
    "knnquery_cuda",
    "knnquery_heap_cuda",
    "nearestneighbor_cuda",
    "subtraction_backward_cuda",
    "subtraction_forward_cuda",
]


def _either(
    numbers: int, on_stack: Callable[..., None], on_batch: Callable[..., None]
) -> Callable[..., None]:
    """`on_stack` starts with so many `numbers`, some of which may be tensors with no axes."""

    def function(*arguments: Any) -> None:
        (on_stack if getattr(arguments[numbers], "ndim", 0) else on_batch)(*arguments)

    return function


def knnquery_heap_cuda(*arguments: Any) -> None:
    *_, xyz, new_xyz, out, squares = arguments
    fill_nearest(xyz, new_xyz, squares, out)


furthestsampling_cuda = _either(
    2, stacked.furthestsampling_cuda, batched.furthest_point_sampling_wrapper
)
knnquery_cuda = _either(2, stacked.knnquery_cuda, knnquery_heap_cuda)
ballquery_cuda = _either(3, stacked.ballquery_cuda, batched.ball_query_wrapper)
grouping_forward_cuda = _either(3, stacked.grouping_forward_cuda, batched.group_points_wrapper)
grouping_backward_cuda = _either(
    3, stacked.grouping_backward_cuda, batched.group_points_grad_wrapper
)
interpolation_forward_cuda = _either(
    3, stacked.interpolation_forward_cuda, batched.three_interpolate_wrapper
)
interpolation_backward_cuda = _either(
    3, stacked.interpolation_backward_cuda, batched.three_interpolate_grad_wrapper
)
gathering_forward_cuda = grouping_int_forward_cuda = batched.gather_points_wrapper
gathering_backward_cuda = batched.gather_points_grad_wrapper
nearestneighbor_cuda = batched.three_nn_wrapper
