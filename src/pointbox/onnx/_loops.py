"""ONNX's Loop, and the ways in which translations cut their work into steps."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import onnx_ir as ir

from .._core.operator import Array
from . import _xp as xp
from ._graph import Value, add_node, fresh, recording

Step: TypeAlias = Callable[..., Sequence[Array]]

_BUDGET = 2**18  # elements in one temporary array, which a CPU likes in its cache


def loop(
    count: Array | None, step: Step, *state: Array, more: Callable[..., Array] | None = None
) -> list[Array]:
    """Call ``step(number, *state)`` `count` times, or for as long as ``more(*state)``.

    A step gives the next state and then any further arrays. The loop gives the last state, and
    those arrays stacked.
    """
    state = tuple(map(xp.asarray, state))
    going = xp.asarray(more(*state) if more else True)
    with recording() as nodes:
        inputs = [_parameter(like) for like in (xp.asarray(0), going, *state)]
        results = step(inputs[0], *inputs[2:])
        goes_on = more(*results[: len(state)]) if more else inputs[1]
        outputs = [_typed(add_node("Identity", [r.value])[0], r) for r in (goes_on, *results)]
    body = ir.Graph([each.value for each in inputs], outputs, nodes=nodes, name="step")
    trips = None if count is None else xp.asarray(count).value
    values = add_node("Loop", [trips, *(s.value for s in (going, *state))], len(results), body=body)
    return [
        Value(value, like.dtype, like.ndim + (at >= len(state)))
        for at, (value, like) in enumerate(zip(values, results, strict=True))
    ]


def _parameter(like: Array) -> Array:
    return Value(_typed(fresh(), like), like.dtype, like.ndim)


def _typed(value: ir.Value, like: Array) -> ir.Value:
    value.dtype, value.shape = ir.DataType.from_numpy(like.dtype), ir.Shape([None] * like.ndim)
    return value


def in_blocks(count: Array, cost: Array, work: Step) -> list[Array]:
    """Join the results of ``work(rows)`` on blocks of `count` rows, of `cost` elements each.

    Blocks are equal, so the last may repeat its last row. With no rows there is one empty block.
    """
    count, room = xp.asarray(count), xp.maximum(_BUDGET // xp.maximum(cost, 1), 1)
    blocks = xp.maximum((count + room - 1) // room, 1)
    height = (count + blocks - 1) // blocks
    rows = xp.arange(height)
    results = loop(blocks, lambda block: work(xp.minimum(block * height + rows, count - 1)))
    return [xp.reshape(each, (blocks * height, *each.shape[2:]))[:count] for each in results]


def each_scene(work: Step, *arrays: Array | None) -> list[Array]:
    """Stack the results of `work` on each entry of a batch. Missing arrays stay None."""
    (batch, *_) = arrays[0].shape  # type: ignore[union-attr]

    def step(scene: Any) -> Sequence[Array]:
        return work(*[None if array is None else array[scene] for array in arrays])

    if isinstance(batch, int) and batch == 1:
        return [result[None] for result in step(0)]
    return loop(batch, step)


def each_cloud(count: Array, work: Step, *empty: Array) -> list[Array]:
    """Join the results of ``work(cloud)``, whose lengths may differ, to `empty` arrays."""

    def step(cloud: Array, *joined: Array) -> list[Array]:
        return [xp.concat(pair) for pair in zip(joined, work(cloud), strict=True)]

    return loop(count, step, *empty)
