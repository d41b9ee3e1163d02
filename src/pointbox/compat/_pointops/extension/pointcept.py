"""What Pointcept's ``pointops._C`` has beside the functions of `stacked`."""

from typing import Any

from torch import Tensor

from ..._shared.buffers import add, add_gradients, fill
from .. import ops
from .stacked import furthestsampling_cuda as farthest_point_sampling_cuda

__all__ = [
    "attention_fusion_step_backward_cuda",
    "attention_fusion_step_forward_cuda",
    "attention_relation_step_backward_cuda",
    "attention_relation_step_forward_cuda",
    "ball_query_cuda",
    "farthest_point_sampling_cuda",
    "knn_query_cuda",
    "random_ball_query_cuda",
]


def knn_query_cuda(*arguments: Any) -> None:
    *_, count, xyz, new_xyz, offset, new_offset, out, squares = arguments
    found = ops.nearest(xyz, offset, new_xyz, new_offset, count, -1, True)
    fill(out, found[0])
    fill(squares, found[1])


def ball_query_cuda(*arguments: Any) -> None:
    *_, count, inner, outer, xyz, new_xyz, offset, new_offset, out, squares = arguments
    found, gaps = ops.ball_query(count, outer, inner, xyz, offset, new_xyz, new_offset)
    fill(out, found)
    fill(squares, gaps.square_())


def random_ball_query_cuda(*arguments: Any) -> None:
    *_, count, inner, outer, order, xyz, new_xyz, offset, new_offset, out, squares = arguments
    found, gaps = ops.random_ball_query(
        count, outer, inner, xyz, offset, new_xyz, new_offset, order
    )
    fill(out, found)
    fill(squares, gaps.square_())


def attention_relation_step_forward_cuda(*arguments: Any) -> None:
    add(arguments[-1], ops.attention_relation_step(*arguments[-6:-1]))


def attention_relation_step_backward_cuda(*arguments: Any) -> None:
    """The weights' gradient, which the library's wrapper drops, is left as it is."""
    *_, queries, of_queries, keys, of_keys, weights, _, targets, sources, upstream = arguments

    def relate(queries: Tensor, keys: Tensor) -> Tensor:
        return ops.attention_relation_step(queries, keys, weights, targets, sources)

    add_gradients([of_queries, of_keys], upstream, relate, [queries, keys])


def attention_fusion_step_forward_cuda(*arguments: Any) -> None:
    add(arguments[-1], ops.attention_fusion_step(*arguments[-5:-1]))


def attention_fusion_step_backward_cuda(*arguments: Any) -> None:
    *_, weights, of_weights, values, of_values, targets, sources, upstream = arguments

    def fuse(weights: Tensor, values: Tensor) -> Tensor:
        return ops.attention_fusion_step(weights, values, targets, sources)

    add_gradients([of_weights, of_values], upstream, fuse, [weights, values])
