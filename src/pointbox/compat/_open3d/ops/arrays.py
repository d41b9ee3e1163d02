"""The few array functions that converting Open3D's layouts takes, in PyTorch and in TensorFlow."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from ..._shared import Array, framework_of


class Namespace(NamedTuple):
    """One framework's functions. Those that split or join work on the last axis."""

    columns: Callable[[Array, int], Sequence[Array]]
    stack: Callable[[Sequence[Array]], Array]
    concat: Callable[[Sequence[Array]], Array]
    pad: Callable[[Array, int], Array]
    """Adds columns of zeros to a matrix."""
    transposed: Callable[[Array], Array]
    """The last two axes swapped, in a dense copy. Kernels read that faster than a view."""
    constant: Callable[[Array], Array]
    """The same values, through which no gradient flows."""
    zero_rows: Callable[[Array, int], Array]
    """``(B, rows, C)`` zeros to go with a ``(B, N, C)`` array."""
    indices: Callable[[Array], Array]
    """Indices or flags as int32, with 0 for -1."""
    nextafter: Callable[[Array, Array], Array]
    where: Callable[[Array, Array, int], Array]


def namespace(**arrays: tuple[Any, Sequence[str | int]]) -> Namespace:
    """Check tensors, each given with its axes, and give their framework's functions."""
    framework = None
    for name, (array, axes) in arrays.items():
        found = framework_of(array).NAME
        if found not in _NAMESPACES or found != (framework or found):
            wanted = framework or " or ".join(_NAMESPACES)
            raise TypeError(f"`{name}` must be a {wanted} tensor, got {type(array).__name__}.")
        framework = found
        check_shape(name, array, axes)
    return _NAMESPACES[found]()


def check_shape(name: str, array: Array, axes: Sequence[str | int]) -> None:
    """Check the number of axes, and the size of the last one if `axes` gives it as a number."""
    shape = tuple(array.shape)
    if len(shape) != len(axes) or (type(axes[-1]) is int and shape[-1] not in (axes[-1], None)):
        raise ValueError(f"`{name}` must have shape ({', '.join(map(str, axes))}), got {shape}.")


@cache
def _torch() -> Namespace:
    import torch

    return Namespace(
        columns=lambda array, count: array.unbind(-1),
        stack=partial(torch.stack, dim=-1),
        concat=partial(torch.cat, dim=-1),
        pad=lambda array, count: torch.nn.functional.pad(array, (0, count)),
        transposed=lambda array: array.mT.contiguous(),
        constant=lambda array: array.detach(),
        zero_rows=lambda like, rows: like.new_zeros(like.shape[0], rows, like.shape[2]),
        indices=lambda array: array.int().clamp_(min=0),
        nextafter=torch.nextafter,
        where=torch.where,
    )


@cache
def _tensorflow() -> Namespace:
    import tensorflow as tf

    def zero_rows(like: Array, rows: int) -> Array:
        shape = tf.shape(like)
        return tf.zeros((shape[0], rows, shape[2]), like.dtype)

    return Namespace(
        columns=partial(tf.unstack, axis=-1),
        stack=partial(tf.stack, axis=-1),
        concat=partial(tf.concat, axis=-1),
        pad=lambda array, count: tf.pad(array, ((0, 0), (0, count))),
        transposed=tf.linalg.matrix_transpose,
        constant=tf.stop_gradient,
        zero_rows=zero_rows,
        indices=lambda array: tf.maximum(tf.cast(array, tf.int32), 0),
        nextafter=tf.math.nextafter,
        where=lambda mask, array, other: tf.where(mask, array, tf.constant(other, array.dtype)),
    )


_NAMESPACES = {"PyTorch": _torch, "TensorFlow": _tensorflow}
