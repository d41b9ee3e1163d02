"""JAX arrays and tracers. Kernels fill XLA's own buffers from a callback, in XLA's stream.

XLA compiles every operation anew for each shape, even a reshape. So arrays on a CPU that are not
being traced go through NumPy instead, which shares their memory.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.dtypes import canonicalize_dtype

from .._core import versions
from .._core.backend import BACKEND, backend
from .._core.operator import INT32_ARRAYS, Array, Backend, Backward, Operator
from . import numpy
from ._subnormals import subnormals

versions.require(jax)

from jax.experimental.buffer_callback import buffer_callback  # noqa: E402

NAME = "JAX"
xp = jnp
dtype = numpy.dtype

_BEYOND_INT32 = "A sum needs more than JAX's 32 bits. Set `jax_enable_x64`, or pass floats."


class _Job(NamedTuple):
    """All of a call but its arrays."""

    operator: Operator
    options: tuple[Any, ...]
    mode: str


def adopt(value: Array) -> Array:
    return value


def device(array: Array) -> str | None:
    if isinstance(array, Tracer) or not array.committed:
        return None
    return ", ".join(sorted(map(str, array.devices())))


def index(array: Array, key: Any) -> Array:
    return _from_host(np.asarray(array)[key], array) if _on_host(array) else array[key]


def head(array: Array, length: int) -> Array:
    return index(array, slice(length))


def cast(array: Array, dtype: str) -> Array:
    kind = canonicalize_dtype(dtype)
    if array.dtype == kind:
        return array
    if _on_host(array):
        return _from_host(np.asarray(array).astype(kind), array)
    return array.astype(kind)


def has_float64(array: Array) -> bool:
    return bool(canonicalize_dtype("float64") == np.float64)


def widen(array: Array) -> Array:
    """Without `jax_enable_x64`, the two parts of a complex64 carry all 32 bits of an integer."""
    if dtype(array) not in ("int32", "uint32"):
        return cast(cast(array, "float32"), "complex64")
    values = np.asarray(array) if _on_host(array) else array
    low = values & 0xFFFF
    parts = (values - low).astype("complex64") + low.astype("complex64") * np.complex64(1j)
    return _from_host(parts, array) if _on_host(array) else parts


def refuse_if(faults: Array, message: str) -> None:
    if isinstance(faults, Tracer):
        jax.debug.callback(partial(numpy.refuse_if, message=message), faults.any())
    else:
        numpy.refuse_if(faults, message)


def upload(values: Array, like: Array) -> Array:
    narrow = values.astype(canonicalize_dtype(values.dtype))
    if (narrow != values).any():
        raise ValueError(
            f"JAX's integers have 32 bits, and {values[narrow != values][0]} needs more. "
            f"Use smaller values, or set `jax_enable_x64`."
        )
    return _from_host(narrow, like) if _on_host(like) else jnp.asarray(narrow)


def backend_of(array: Array) -> Backend:
    if all(device.platform == "cpu" for device in array.devices()):
        return numpy.backend_of(array)
    from .torch import bridge

    return bridge.backend_of()


def run(operator: Operator, *arguments: Any) -> Any:
    arrays, options = operator.split(arguments)
    job = _Job(operator, options, BACKEND.get())
    if not any(isinstance(array, Tracer) for array in arrays):
        return _compute(*job, *arrays)
    wanted = tuple(isinstance(argument, Tracer) for argument in arguments)
    arrays = _varying_like(arrays, arrays)
    if operator.gradient:
        return _differentiable(job, wanted, *arrays)
    return _compute(*job, *jax.lax.stop_gradient(arrays))


def length(count: Array, most: int | None, advice: str) -> Any:
    try:
        return count.item()
    except jax.errors.ConcretizationTypeError:
        raise TypeError(
            f"The length of this result depends on the data, which `jax.jit` and `jax.vmap` do "
            f"not allow. {advice}"
        ) from None


def _on_host(array: Array) -> bool:
    """Whether NumPy can read this array now."""
    if isinstance(array, Tracer):
        return False
    first, *others = array.devices()
    return first.platform == "cpu" and not others


def _from_host(values: Array, like: Array) -> Array:
    """NumPy values as a JAX array where `like` is, and as free to move as it is."""
    if like.committed:
        return jax.device_put(values, like.device)
    with jax.default_device(like.device):
        return jax.device_put(values)


def _compute(operator: Operator, options: tuple[Any, ...], mode: str, *arrays: Array) -> Any:
    given = [array for array in arrays if array is not None]
    if not all(map(_on_host, given)):
        if not isinstance(given[0], Tracer):
            backend_of(given[0])  # explains a missing PyTorch here, and not from inside XLA
        return _compiled(operator, options, mode, *arrays)
    arguments = operator.join((None if a is None else np.asarray(a) for a in arrays), options)
    results = [
        numpy.empty_to_share(operator, shape, canonicalize_dtype(kind))
        for shape, kind in operator.results(*arguments)
    ]
    if any(result.size for result in results):
        with backend(mode):
            _fill_in_64_bits(np, numpy.fill, operator, arguments, results)
    like = max(given, key=lambda array: array.committed)
    return [_from_host(result, like) for result in results]


@partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _stage(operator: Operator, options: tuple[Any, ...], mode: str, *arrays: Array) -> Any:
    results = [
        jax.ShapeDtypeStruct(shape, canonicalize_dtype(kind))  # type: ignore[no-untyped-call]
        for shape, kind in operator.results(*operator.join(arrays, options))
    ]
    if not any(result.size for result in results):
        return _varying_like([jnp.empty(result.shape, result.dtype) for result in results], arrays)
    callback = partial(_callback, operator, options, mode, arrays[0].ndim)
    call = buffer_callback(
        callback, results, vmap_method="sequential" if operator.flat else "broadcast_all"
    )
    return _varying_like(call(*arrays), arrays)


def _varying_like(arrays: Sequence[Array], others: Sequence[Array]) -> list[Array]:
    """Tell ``shard_map`` that `arrays` differ between devices wherever one of `others` does."""

    def vary(array: Array) -> Array:
        missing = tuple(sorted(wanted - _varying_axes(array), key=str))
        return _vary(array, missing) if missing else array

    wanted = set().union(*map(_varying_axes, others))
    return [None if array is None else vary(array) for array in arrays]


def _varying_axes(array: Array) -> set[Any]:
    if array is None:
        return set()
    kind = jax.typeof(array)  # up to JAX 0.9, it has `vma`
    return set(kind.manual_axis_type.varying if hasattr(kind, "manual_axis_type") else kind.vma)


def _vary(array: Array, axes: tuple[Any, ...]) -> Array:
    lax: Any = jax.lax
    return lax.pcast(array, axes, to="varying") if hasattr(lax, "pcast") else lax.pvary(array, axes)


@_stage.defjvp
def _refuse_derivative(*_: Any) -> Any:
    raise NotImplementedError("pointbox's operators have first derivatives only, in reverse mode.")


_compiled = jax.jit(_stage, static_argnums=(0, 1, 2), keep_unused=True)  # they fix the device


def _callback(
    operator: Operator,
    options: tuple[Any, ...],
    mode: str,
    rank: int,
    context: Any,
    outputs: Sequence[Any],
    *inputs: Any,
) -> None:
    """Runs on one of XLA's threads. `rank` is that of the first input outside any ``vmap``."""
    axes = inputs[0].ndim - rank + 1  # those that `vmap` put in front join the batch
    batch = () if operator.flat else (np.prod(inputs[0].shape[:axes]).item(),)

    def fill(xp: Any, kernel: Callable[..., None], view: Callable[[Any], Array]) -> None:
        def flat(buffer: Any) -> Array:
            if buffer is None or operator.flat:
                return None if buffer is None else view(buffer)
            return view(buffer).reshape(*batch, *buffer.shape[axes:])

        arguments, results = operator.join(map(flat, inputs), options), [*map(flat, outputs)]
        with backend(mode):
            _fill_in_64_bits(xp, kernel, operator, arguments, results)

    if 0 in batch:
        return
    kind, gpu = inputs[0].__dlpack_device__()
    if kind == 1:  # DLPack's number for a CPU
        with subnormals():
            return fill(np, numpy.fill, np.asarray)
    from .torch import bridge

    with bridge.stream(context.stream, gpu):
        fill(bridge.torch, bridge.fill, lambda buffer: bridge.borrow(buffer, dtype(buffer), gpu))


def _fill_in_64_bits(
    xp: Any,
    fill: Callable[..., None],
    operator: Operator,
    arguments: Sequence[Any],
    results: Sequence[Array],
) -> None:
    """Kernels take and give int64 and float64, where JAX by default has int32 and `widen`.

    `xp` is NumPy or PyTorch.
    """

    def wide_argument(value: Any, annotation: Any) -> Any:
        if not hasattr(value, "dtype"):
            return value
        if value.dtype == xp.complex64:
            return xp.asarray(value.real, dtype=xp.float64) + value.imag
        narrow = value.dtype == xp.int32 and annotation not in INT32_ARRAYS
        return xp.asarray(value, dtype=xp.int64) if narrow else value

    def wide_result(result: Array, kind: Any) -> Array:
        if result.dtype == xp.complex64:
            return xp.empty_like(result, dtype=xp.float64)
        narrow = result.dtype == xp.int32 and kind not in ("int32", xp.int32)
        return xp.empty_like(result, dtype=xp.int64) if narrow else result

    annotations = [parameter.annotation for parameter in operator.signature.parameters.values()]
    arguments = [*map(wide_argument, arguments, annotations)]
    kinds = [kind for _, kind in operator.results(*arguments)]
    wide = [*map(wide_result, results, kinds)]
    fill(operator, arguments, wide)
    for result, values, kind in zip(results, wide, kinds, strict=True):
        if result is not values:
            result[...] = values
            if not isinstance(kind, str) and kind == xp.int64:  # the caller's values, not indices
                numpy.refuse_if(result != values, _BEYOND_INT32)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _differentiable(job: _Job, wanted: Sequence[bool], *arrays: Array) -> Any:
    return _compute(*job, *arrays)


def _forward(job: _Job, wanted: Sequence[bool], *arrays: Array) -> Any:
    results = _differentiable(job, wanted, *arrays)
    return results, (arrays, results)


def _backward(
    job: _Job, wanted: Sequence[bool], saved: Any, upstream: Sequence[Array]
) -> tuple[Array | None, ...]:
    def run(operator: Operator, *arguments: Any) -> Any:
        arrays, options = operator.split(arguments)
        return _compute(operator, options, job.mode, *arrays)

    arrays, results = saved
    assert job.operator.gradient
    arguments = job.operator.join(arrays, job.options)
    gradients = job.operator.gradient(Backward(run, upstream, arguments, results, wanted))
    padded = *gradients, *[None] * (len(arguments) - len(gradients))
    return tuple(job.operator.split(padded)[0])


_differentiable.defvjp(_forward, _backward)
