"""Arrays whose operations add standard ONNX nodes to the graph that PyTorch is exporting."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from .._core.operator import Array

OPSET = 18
_NAMES = map("pointbox_{}".format, count())


class _Scope(NamedTuple):
    nodes: list[ir.Node]
    known: dict[Any, Sequence[ir.Value]]
    """What this graph and those around it have computed. Exporting takes time for every node."""


_SCOPE: ContextVar[_Scope] = ContextVar("scope")


@contextmanager
def recording() -> Iterator[list[ir.Node]]:
    """Collect the nodes of one translation, or of a loop's body within it."""
    outer = _SCOPE.get(None)
    token = _SCOPE.set(scope := _Scope([], {**outer.known} if outer else {}))
    try:
        yield scope.nodes
    finally:
        _SCOPE.reset(token)


def fresh() -> ir.Value:
    """A value whose name no graph has."""
    return ir.Value(name=next(_NAMES))


def add_node(
    op: str, inputs: Sequence[ir.Value | None], outputs: int = 1, **attributes: Any
) -> Sequence[ir.Value]:
    """A new node's outputs."""
    values = [fresh() for _ in range(outputs)]
    node = ir.node(op, inputs, attributes, outputs=values, version=OPSET, name=next(_NAMES))
    _SCOPE.get().nodes.append(node)
    return values


def _once(key: Any, make: Callable[[], Sequence[ir.Value]]) -> Sequence[ir.Value]:
    known = _SCOPE.get().known
    if key not in known:
        known[key] = make()
    return known[key]


def emit(op: str, inputs: Sequence[Array], dtype: Any, ndim: int, **attributes: Any) -> Array:
    """The array that an ONNX operator gives. Inputs that are no arrays become constants."""
    values = [asarray(each).value for each in inputs]
    key = op, *map(id, values), *map(repr, attributes.items())
    return Value(_once(key, lambda: add_node(op, values, **attributes))[0], dtype, ndim)


def asarray(values: Any, dtype: Any = None) -> Array:
    """An array as it is, or a constant. Integers are int64 unless `dtype` says otherwise."""
    if isinstance(values, Value):
        return values
    with np.errstate(over="ignore"):
        array = np.asarray(values, dtype)
    array = array.astype(np.int64) if dtype is None and array.dtype.kind == "i" else array
    key = array.dtype, array.shape, array.tobytes()
    (value,) = _once(key, lambda: add_node("Constant", [], value=ir.tensor(array)))
    return Value(value, array.dtype, array.ndim)


def vector(sizes: Sequence[Any]) -> Array:
    """A shape from sizes, of which some may be known only when the graph runs."""
    if not any(isinstance(size, Value) for size in sizes):
        return asarray(sizes, np.int64)
    parts = [size[None] if isinstance(size, Value) else [size] for size in sizes]
    return parts[0] if len(parts) == 1 else emit("Concat", parts, np.int64, 1, axis=0)


def alike(*operands: Any) -> list[Array]:
    """Arrays and numbers as arrays of the first array's type."""
    dtype = next((each.dtype for each in operands if isinstance(each, Value)), None)
    return [asarray(each, dtype) for each in operands]


def elementwise(op: str, dtype: Any = None, *, swap: bool = False) -> Callable[..., Array]:
    """An operator that broadcasts, as a function. Its result has its operands' type, or `dtype`."""

    def function(*operands: Any) -> Array:
        arrays = alike(*operands)[:: -1 if swap else 1]
        return emit(op, arrays, dtype or arrays[0].dtype, max(each.ndim for each in arrays))

    return function


class Value:
    """An array in the graph. It never changes, and ``//`` rounds towards zero."""

    def __init__(self, value: ir.Value, dtype: Any, ndim: int) -> None:
        self.value, self.dtype, self.ndim = value, np.dtype(dtype), ndim

    @property
    def shape(self) -> tuple[Any, ...]:
        """Integers where PyTorch has fixed them, and otherwise arrays with no axes."""
        fixed = self.value.shape or [None] * self.ndim
        return tuple(
            size if isinstance(size, int) else emit("Shape", [self], np.int64, 1)[axis]
            for axis, size in enumerate(fixed)
        )

    def __getitem__(self, key: Any) -> Array:
        """Integers, slices, None, ``...``, and arrays of indices, each for an axis of its own."""
        parts = key if isinstance(key, tuple) else (key,)
        array, axis = self, 0
        for part in parts:
            if part is ...:
                axis += self.ndim - sum(each is not None and each is not ... for each in parts)
            elif part is None:
                array, axis = (
                    emit("Unsqueeze", [array, [axis]], self.dtype, array.ndim + 1),
                    axis + 1,
                )
            elif isinstance(part, slice):
                if part.start is not None or part.stop is not None:
                    start = 0 if part.start is None else part.start
                    stop = 2**62 if part.stop is None else part.stop
                    inputs = [array, vector([start]), vector([stop]), [axis]]
                    array = emit("Slice", inputs, self.dtype, array.ndim)
                axis += 1
            elif isinstance(part, int) and (axis, array.ndim) == (1, 2):
                array = array.T[part]  # gathering a column would copy a number at a time
            else:
                index = asarray(part)
                op = "GatherElements" if array.ndim == index.ndim == 1 else "Gather"  # the quicker
                array = emit(op, [array, index], self.dtype, array.ndim + index.ndim - 1, axis=axis)
                axis += index.ndim
        return array

    @property
    def T(self) -> Array:
        return emit("Transpose", [self], self.dtype, self.ndim, perm=[*range(self.ndim)][::-1])

    def __bool__(self) -> bool:
        raise TypeError("This value is known only when the exported graph runs.")

    def __ne__(self, other: Any) -> Array:
        return ~(self == other)

    __add__, __radd__ = elementwise("Add"), elementwise("Add", swap=True)
    __sub__, __rsub__ = elementwise("Sub"), elementwise("Sub", swap=True)
    __mul__, __rmul__ = elementwise("Mul"), elementwise("Mul", swap=True)
    __truediv__ = __floordiv__ = elementwise("Div")
    __rtruediv__ = __rfloordiv__ = elementwise("Div", swap=True)
    __mod__, __matmul__ = elementwise("Mod"), elementwise("MatMul")
    __neg__, __abs__, __invert__ = elementwise("Neg"), elementwise("Abs"), elementwise("Not")
    __and__, __or__ = elementwise("And"), elementwise("Or")
    __lt__, __le__ = elementwise("Less", bool), elementwise("LessOrEqual", bool)
    __gt__, __ge__ = elementwise("Greater", bool), elementwise("GreaterOrEqual", bool)
    __eq__ = elementwise("Equal", bool)
