"""TensorFlow tensors, eager or in a graph, where an operator is a ``tf.py_function``."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import tensorflow as tf

from .._core import versions
from .._core.backend import BACKEND, backend
from .._core.operator import Array, Backend, Backward, Operator
from . import numpy
from ._subnormals import subnormals

versions.require(tf)

NAME = "TensorFlow"
xp = SimpleNamespace(stack=tf.stack, cos=tf.cos, sin=tf.sin)

_NO_XLA = (
    "pointbox's operators call Python, which XLA cannot compile. Pass `jit_compile=False` to "
    "`tf.function` or to Keras's `compile`, or call them outside the compiled function."
)
_NO_SAVED_MODEL = (
    "pointbox's operators call Python, which a SavedModel cannot hold. Export the parts of the "
    "model before and after them, or save a Keras model as a `.keras` file."
)


def adopt(value: Any) -> Array:
    tensor = tf.convert_to_tensor(value)
    if tensor.shape.rank is None:
        raise ValueError("its number of axes is unknown. State it with `tf.ensure_shape`.")
    return tensor


def dtype(array: Array) -> str:
    return array.dtype.name  # type: ignore[no-any-return]


def device(array: Array) -> None:
    return None  # TensorFlow moves tensors to where they are needed


def index(array: Array, key: Any) -> Array:
    if key is None:  # these two take a fifth of the time of a slice
        return tf.expand_dims(array, 0)
    return tf.squeeze(array, [0]) if key == 0 else array[key]


def cast(array: Array, dtype: str) -> Array:
    return tf.cast(array, dtype)


def upload(values: Array, like: Array) -> Array:
    return tf.constant(values)


def backend_of(array: Array) -> Backend:
    if _gpu_of(array) is None:
        return numpy.backend_of(array)
    from .torch import bridge

    return bridge.backend_of()


def run(operator: Operator, *arguments: Any) -> Sequence[Array]:
    mode = BACKEND.get()
    if not operator.gradient:
        results = _compute(mode, operator, *arguments)
        return results if tf.executing_eagerly() else [*map(tf.stop_gradient, results)]
    differentiate = operator.gradient

    def forward(*tensors: Array) -> Any:
        given = _with_tensors(arguments, tensors)
        results = _compute(mode, operator, *given)
        # A traced function would otherwise differentiate the kernel itself, for a saved result.
        kept = [tf.stop_gradient(r) if at in operator.saves else r for at, r in enumerate(results)]

        def backward(*upstream: Array) -> list[Array | None]:
            run, wanted = partial(_compute_gradient, mode), [*map(tf.is_tensor, given)]
            gradients = differentiate(Backward(run, upstream, given, kept, wanted))
            padded = [*gradients, *[None] * (len(given) - len(gradients))]
            return [each for each, value in zip(padded, given, strict=True) if tf.is_tensor(value)]

        return results, backward

    return tf.custom_gradient(forward)(*_tensors(arguments))  # type: ignore[no-any-return]


def refuse_if(faults: Array, message: str) -> None:
    if tf.executing_eagerly():
        numpy.refuse_if(faults.numpy(), message)
    else:
        tf.debugging.Assert(~tf.reduce_any(faults), [message])


def length(count: Array, most: int | None, advice: str) -> Any:
    if tf.executing_eagerly():
        return count.numpy().item()
    refused = "pointbox refused this data. Call it outside `tf.function` to see why."
    with tf.control_dependencies([tf.debugging.assert_non_negative(count, refused)]):
        return tf.reshape(count, ())


def checked(checks: Sequence[Sequence[Any]]) -> AbstractContextManager[Any]:
    """Makes the operations in a ``with`` block wait for checks, each ``(function, *arguments)``."""

    def check(*shapes: Array) -> None:
        stand_ins = (SimpleNamespace(shape=tuple(shape.tolist())) for shape in shapes)
        for function, *arguments in layouts:
            function(*[next(stand_ins) if value is ... else value for value in arguments])

    layouts = [_without_tensors(check) for check in checks]
    shapes = [tf.shape(tensor, tf.int64) for check in checks for tensor in _tensors(check)]
    done = tf.numpy_function(check, shapes, [])
    return tf.control_dependencies([done])  # type: ignore[no-any-return]


def _tensors(values: Sequence[Any]) -> list[Array]:
    return [value for value in values if tf.is_tensor(value)]


def _without_tensors(values: Sequence[Any]) -> list[Any]:
    return [... if tf.is_tensor(value) else value for value in values]


def _with_tensors(values: Sequence[Any], tensors: Sequence[Any]) -> list[Any]:
    """`values` with `tensors` in the places of its own, or of their ``...``."""
    rest = iter(tensors)
    return [next(rest) if value is ... else value for value in _without_tensors(values)]


def _compute_gradient(mode: str, operator: Operator, *arguments: Any) -> Sequence[Array]:
    """As `_compute`, and differentiating it is an error rather than a silent zero."""

    def refuse(*_: Array) -> None:
        raise NotImplementedError("pointbox's operators have first derivatives only.")

    def forward(*tensors: Array) -> Any:
        return _compute(mode, operator, *_with_tensors(arguments, tensors)), refuse

    # The gradient of a `tf.gather` arrives as slices.
    tensors = map(tf.convert_to_tensor, _tensors(arguments))
    return tf.custom_gradient(forward)(*tensors)  # type: ignore[no-any-return]


def _compute(mode: str, operator: Operator, *arguments: Any) -> Sequence[Array]:
    if tf.executing_eagerly():
        return _execute(mode, operator, arguments)
    if _inside_xla():
        raise NotImplementedError(_NO_XLA)
    if tf.inside_function():
        _refuse_saving(tf.compat.v1.get_default_graph())
    layout = _without_tensors(arguments)

    def execute(*tensors: Array) -> Sequence[Array]:
        given = zip(_with_tensors(layout, tensors), _kinds(operator), strict=True)
        return _execute(mode, operator, [int(v) if kind is int else v for v, kind in given])

    shapes, kinds = zip(*_static_results(operator, arguments), strict=True)
    results = tf.py_function(
        execute,
        _tensors(arguments),
        [*map(tf.as_dtype, kinds)],
        # XLA quotes this name when it meets a function that was traced before.
        name=f"pointbox_{operator.name}_needs_jit_compile_False",
    )
    for result, shape in zip(results, shapes, strict=True):
        result.set_shape(shape)
    return results  # type: ignore[no-any-return]


def _inside_xla() -> bool:
    try:
        return tf.__internal__.get_enclosing_xla_context() is not None
    except AttributeError:  # XLA then refuses the operation itself, and quotes its name
        return False


def _refuse_saving(graph: Any) -> None:
    if not hasattr(graph, "mark_as_unsaveable"):  # it would be saved, and fail only when loaded
        raise ImportError(versions.unsupported("tensorflow", tf.__version__, "mark_as_unsaveable"))
    graph.mark_as_unsaveable(_NO_SAVED_MODEL)


def _static_results(operator: Operator, arguments: Sequence[Any]) -> list[tuple[Any, Any]]:
    """The results' shapes and types. A size is unknown if it changes with an unknown size."""

    def supposing(size: int) -> Sequence[tuple[Any, Any]]:
        stand_ins = [
            size
            if kind is int
            else SimpleNamespace(
                shape=tuple(size if n is None else n for n in t.shape), dtype=t.dtype
            )
            for t, kind in zip(arguments, _kinds(operator), strict=True)
            if tf.is_tensor(t)
        ]
        return operator.results(*_with_tensors(arguments, stand_ins))

    return [
        ([a if a == b else None for a, b in zip(small, large, strict=True)], kind)
        for (small, kind), (large, _) in zip(supposing(0), supposing(2**40), strict=True)
    ]


def _kinds(operator: Operator) -> list[Any]:
    """In a graph, an ``int`` option that comes from `length` is a tensor."""
    return [parameter.annotation for parameter in operator.signature.parameters.values()]


def _gpu_of(tensor: Array) -> int | None:
    *_, kind, number = tensor.backing_device.split(":")
    return int(number) if kind == "GPU" else None


def _execute(mode: str, operator: Operator, arguments: Sequence[Any]) -> Sequence[Array]:
    """Run the kernel now, on the device of the first argument."""
    gpu = _gpu_of(arguments[0])
    with backend(mode):
        if gpu is None:
            return _execute_on_cpu(operator, arguments)
        return _execute_on_gpu(operator, arguments, gpu)


def _execute_on_cpu(operator: Operator, arguments: Sequence[Any]) -> Sequence[Array]:
    arguments = _with_tensors(arguments, [*map(np.asarray, _tensors(arguments))])
    results = [numpy.empty_to_share(operator, *result) for result in operator.results(*arguments)]
    if any(result.size for result in results):
        with subnormals():
            numpy.fill(operator, arguments, results)
    return [*map(_from_numpy, results)]


def _from_numpy(array: Array) -> Array:
    """A tensor on the same memory. ``tf.constant`` would copy."""
    if numpy.dtype(array) == "bfloat16":  # which NumPy cannot export
        return tf.bitcast(_from_numpy(array.view(np.uint16)), tf.bfloat16)
    return tf.experimental.dlpack.from_dlpack(array.__dlpack__())


def _execute_on_gpu(operator: Operator, arguments: Sequence[Any], gpu: int) -> Sequence[Array]:
    """TensorFlow does not expose its stream, so wait for the GPU before and after."""
    from .torch import bridge

    def borrow(tensor: Array) -> Array:
        if _gpu_of(tensor) != gpu:  # as are constants, and int32 tensors wherever they are placed
            return bridge.from_dlpack(tensor.__dlpack__()).to(gpu)
        return bridge.borrow(tensor, dtype(tensor), gpu)

    bridge.torch.cuda.synchronize(gpu)
    arguments = _with_tensors(arguments, [*map(borrow, _tensors(arguments))])
    results = bridge.run(operator, *arguments)
    bridge.torch.cuda.synchronize(gpu)
    return [tf.experimental.dlpack.from_dlpack(bridge.to_dlpack(r)) for r in results]
