"""Point Transformer's ``pointops_cuda``, on clouds laid end to end."""

from typing import Any

import torch
from torch import Tensor

import pointbox

from ..._shared import planned
from ..._shared.buffers import add, add_gradients, fill
from ..._shared.copies import zeroed
from ..._shared.gradients import blending_gradient, gathering_gradient
from .. import ops

__all__ = [
    "aggregation_backward_cuda",
    "aggregation_forward_cuda",
    "grouping_backward_cuda",
    "grouping_forward_cuda",
    "interpolation_backward_cuda",
    "interpolation_forward_cuda",
    "subtraction_backward_cuda",
    "subtraction_forward_cuda",
]
"""Those that Pointcept's module has under the same names."""


def furthestsampling_cuda(*arguments: Any) -> None:
    *_, xyz, offset, new_offset, _scratch, out = arguments
    fill(out, ops.sample(xyz, offset, new_offset, out.numel()))


def knnquery_cuda(*arguments: Any) -> None:
    """Spare slots hold the cloud's first row, and 1e10."""
    *_, count, xyz, new_xyz, offset, new_offset, out, squares = arguments
    found = ops.nearest(xyz, offset, new_xyz, new_offset, count, None, True)
    fill(out, found[0])
    fill(squares, found[1])


def ballquery_cuda(*arguments: Any) -> None:
    """Spare slots repeat the first, and an empty ball holds row 0 of the whole batch."""
    *_, radius, count, xyz, new_xyz, offset, new_offset, out = arguments
    fill(out, _ball(xyz, offset, new_xyz, new_offset, radius, count))


@planned
def _ball(
    xyz: Tensor, offset: Tensor, new_xyz: Tensor, new_offset: Tensor, radius: float, count: int
) -> Tensor:
    own, other = ops.layout(xyz, offset, new_xyz, new_offset)
    found = pointbox.ball_query(xyz, new_xyz, radius, count, offsets=own, query_offsets=other)
    return zeroed(found.indices, torch.int32)


def grouping_forward_cuda(*arguments: Any) -> None:
    *_, features, indices, out = arguments
    fill(out, ops.grouping2(features, indices))


def grouping_backward_cuda(*arguments: Any) -> None:
    *_, upstream, indices, out = arguments
    add(out, gathering_gradient(upstream[None], indices[None], len(out))[0])


def interpolation_forward_cuda(*arguments: Any) -> None:
    *_, features, indices, weights, out = arguments
    add(out, pointbox.interpolate_points(features, indices, weights))


def interpolation_backward_cuda(*arguments: Any) -> None:
    *_, upstream, indices, weights, out = arguments
    add(out, blending_gradient(upstream, indices, weights, len(out)))


def subtraction_forward_cuda(*arguments: Any) -> None:
    *_, first, second, indices, out = arguments
    fill(out, ops.subtraction(first, second, indices))


def subtraction_backward_cuda(*arguments: Any) -> None:
    *_, indices, upstream, of_first, of_second = arguments
    add(of_first, upstream.sum(1))
    grouping_backward_cuda(-upstream, indices, of_second)


def aggregation_forward_cuda(*arguments: Any) -> None:
    *_, features, positions, weights, indices, out = arguments
    add(out, ops.aggregation(features, positions, weights, indices))


def aggregation_backward_cuda(*arguments: Any) -> None:
    inputs, (indices, upstream), outs = arguments[-8:-5], arguments[-5:-3], arguments[-3:]

    def aggregate(features: Tensor, positions: Tensor, weights: Tensor) -> Tensor:
        return ops.aggregation(features, positions, weights, indices)

    add_gradients(outs, upstream, aggregate, inputs)
