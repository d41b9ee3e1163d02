"""Checks the arrays of one public call, and runs its operator in their framework."""

from collections.abc import Callable, Sequence
from operator import getitem
from typing import Any

import numpy as np

from . import checks
from .dispatch import framework_of, numpy
from .framework import Framework
from .operator import Array, Operator

_FLOATS = ("float32", "float64", "float16", "bfloat16")
_INTEGERS = ("int64", "int32", "int16", "int8", "uint64", "uint32", "uint16", "uint8")
_LONG_INTEGERS = ("int64", "int32", "uint64", "uint32")  # float32 would round these
_EXACT_BITS = {"float32": 24, "float64": 53}  # a float holds every integer of so many bits
_ROUNDED = {
    "float32": "Integers of 2^24 or more would be rounded, since there is no float64 here. "
    "Subtract an origin from them, use a device with float64, or in JAX set `jax_enable_x64`.",
    "float64": "Integers of 2^53 or more would be rounded, even in float64. Subtract an origin "
    "from them, or fetch them by index with `gather_points`.",
}
_REALS = (*_FLOATS, *_INTEGERS, "bool")
_MAX_COLUMNS = 16  # wider points or boxes are channels-first, or features, by mistake
_MAX_ROWS = 2**30  # kernels number the points and boxes of one scene in 32 bits
_TOO_NARROW = {
    3: "A point needs x, y and z: give flat ones a z of 0.",
    7: "A box needs x, y, z, dx, dy, dz and yaw: give upright ones a yaw of 0.",
}


class Call:
    """The arrays of one call. The first one taken fixes the framework, device and batch.

    Every method that takes an array returns it with a batch axis, which `run` takes off the
    results again if the caller gave none. Sizes that a tracer does not know yet are None, and
    their checks wait until it does.

    Args:
        flat: The call is for a flat operator. Its arrays have exactly the axes asked for, and gain
            no batch axis.
    """

    framework: Framework
    batched: bool
    index: Callable[[Array, Any], Array]
    """``array[key]``, in the framework's quickest way."""
    _first: Array = None
    _later: tuple[tuple[Any, ...], ...] = ()
    _widened = False  # whether it computes in 64 bits only for the sake of integers

    def __init__(self, flat: bool = False) -> None:
        self.flat = flat

    def points(self, name: str, value: Any) -> Array:
        """``(B, N, 3 to 16)`` coordinates."""
        return self._check_table(name, self.array(name, value, ("N", 3)), "N", 3)

    def boxes(self, name: str, value: Any) -> Array:
        """``(B, M, 7 to 16)`` boxes."""
        return self._check_table(name, self.array(name, value, ("M", 7)), "M", 7)

    def _check_table(self, name: str, array: Array, rows: str, columns: int) -> Array:
        height, width = array.shape[-2], array.shape[-1]
        if height is None or width is None:
            self.later(self._check_table, name, array, rows, columns)
        if width is not None and not columns <= width <= _MAX_COLUMNS:
            hint = f"If it has features, pass only its first {columns} columns."
            if width < columns:
                hint = _TOO_NARROW[columns]
            if width > columns or (height is not None and columns <= height <= _MAX_COLUMNS):
                hint = f"If it is channels-first, swap its last two axes. {hint}"
            most = f", with at most {_MAX_COLUMNS} columns" * (width > columns)
            raise ValueError(
                f"`{name}` must have shape {self._spell((rows, columns))}{most}, "
                f"got {self.shape(array)}. {hint}"
            )
        return array

    def array(self, name: str, value: Any, axes: Sequence[str | int] | None) -> Array:
        """Real numbers. `axes` names the axes after the batch; None allows any number of them."""
        first = self._first
        if first is not None and type(value) is type(first):
            framework = self.framework
            array = framework.adopt(value)
        else:
            framework, array = _adopt(name, value)
        if framework.dtype(array) not in _REALS:
            got = _kind(value, framework.dtype(array))
            raise TypeError(f"`{name}` must be an array of real numbers, got {got}.")
        extra = 0 if axes is None else len(array.shape) - len(axes)
        if axes is not None and not 0 <= extra <= (0 if self.flat else 1):
            raise ValueError(
                f"`{name}` must have shape {self._spell(axes)}, got {tuple(array.shape)}."
            )
        self._check_rows(name, array, axes)
        if first is None:
            self._leader, self._first, self.batched = name, array, extra > 0
            self.framework, self._device = framework, framework.device(array)
            self.index = getattr(framework, "index", getitem)
        else:
            if framework is not self.framework or framework.device(array) != self._device:
                self._check_place(name, framework, array)
            if extra or self.batched:
                self._check_batch(name, array, first, axes)
        return array if self.batched or self.flat else self.index(array, None)

    def _check_rows(self, name: str, array: Array, axes: Sequence[str | int] | None) -> None:
        """The limit on rows. It comes before any copy, which would take gigabytes."""
        if not axes or len(array.shape) < len(axes):
            return
        rows = array.shape[-len(axes)]
        if rows is not None and checks.known(rows > _MAX_ROWS):
            raise ValueError(f"`{name}` may have {_MAX_ROWS:,} rows at most, got {rows:,}.")

    def integers(
        self, name: str, value: Any, axes: Sequence[str | int] | None = (), dtype: str = "int64"
    ) -> Array:
        """Integers as `dtype`, which may also be given as Python or NumPy values."""
        first, value = self._first, self._staged(value)
        framework, array = _adopt(name, value)
        given = framework.dtype(array)
        if given not in _INTEGERS and numpy.has_masked(value):
            raise ValueError(f"`{name}` has masked values. Replace them first, with `filled`.")
        if given not in _INTEGERS and 0 not in tuple(array.shape):  # NumPy makes floats of []
            raise TypeError(f"`{name}` must hold integers, got {_kind(value, given)}.")
        if framework is numpy and first is not None and self.framework is not numpy:
            self._check_rows(name, array, axes)
            array = self.framework.upload(array.astype(dtype, order="C"), first)
        elif given not in _INTEGERS:
            array = framework.cast(array, dtype)
        return self.cast(self.array(name, array, axes), dtype)

    def _staged(self, value: Any) -> Any:
        first = self._first
        if first is not None and hasattr(self.framework, "stage") and framework_of(value) is numpy:
            return self.framework.stage(value, first)
        return value

    def labels(self, name: str, value: Any) -> Array:
        """``(B, N)`` int64 from integers, or from strings, which are numbered in sorted order."""
        value = self._staged(value)
        if framework_of(value) is numpy and _holds_text(value):
            names = _adopt(name, value)[1]
            self._check_rows(name, names, "N")
            value = np.unique(names.astype(str), return_inverse=True)[1].reshape(names.shape)
        return self.integers(name, value, "N")

    def lengths(self, name: str, value: Any) -> Array | None:
        """``(B,)`` counts of valid rows, or None."""
        return None if value is None else self.integers(name, value)

    def offsets(self, name: str, value: Any, stacked: Array) -> Array:
        """``(B + 1,)`` int64: where each cloud begins in `stacked`, and where the last one ends.

        Python and NumPy values are checked. Kernels clamp those that were on a device.
        """
        offsets = self.integers(name, value, ("B + 1",))
        if checks.known(offsets.shape[0] == 0):
            raise ValueError(f"`{name}` must have shape (B + 1,), got (0,).")
        if framework_of(value) is numpy:
            _check_offsets(name, value if isinstance(value, list) else [*value], stacked.shape[0])
        return offsets

    def one_layout(self, lengths: Any, offsets: Any) -> None:
        """Check that a batch is not said to be both padded and flat."""
        if lengths is not None and offsets is not None:
            raise ValueError(
                "Pass `lengths` for a padded batch or `offsets` for a flat one, not both."
            )

    def _spell(self, axes: Sequence[str | int]) -> str:
        return _tuple(axes) if self.flat else f"{_tuple(axes)} or {_tuple(('B', *axes))}"

    def _check_place(self, name: str, framework: Framework, array: Array) -> None:
        if framework is not self.framework:
            raise TypeError(
                f"`{name}` must be a {self.framework.NAME} array like `{self._leader}`, "
                f"got a {framework.NAME} one."
            )
        device = framework.device(array)
        if _differ(device, self._device):
            raise ValueError(
                f"`{name}` must be on {self._device} like `{self._leader}`, "
                f"got an array on {device}."
            )

    def _check_batch(
        self, name: str, array: Array, first: Array, axes: Sequence[str | int] | None
    ) -> None:
        shape = array.shape
        batched = self.batched and len(shape) > 0 if axes is None else len(shape) > len(axes)
        if batched != self.batched or (batched and _differ(shape[0], first.shape[0])):
            batch = (first.shape[0],) if self.batched else ()
            wanted = _tuple((*batch, *(("...",) if axes is None else axes)))
            raise ValueError(
                f"`{name}` must have shape {wanted} to go with `{self._leader}` of shape "
                f"{tuple(first.shape)}, got {tuple(shape)}. A call's arrays all have the "
                f"same batch size, or no batch axis."
            )
        if batched and (shape[0] is None or first.shape[0] is None):
            self.later(self._check_batch, name, array, first, axes)

    def same_rows(self, name: str, array: Array, other_name: str, other: Array) -> None:
        """Check that `array` has a row for each row of `other`."""
        axis = 0 if self.flat else 1
        rows, other_rows = array.shape[axis], other.shape[axis]
        if rows is None or other_rows is None:
            self.later(self.same_rows, name, array, other_name, other)
        elif rows != other_rows:
            raise ValueError(
                f"`{name}` must have as many rows as `{other_name}`, {other_rows}, "
                f"got shape {self.shape(array)}."
            )

    def later(self, check: Callable[..., None], *arguments: Any) -> None:
        """Call a check of unknown sizes each time the traced program runs, before the kernel.

        Kernels trust their shapes. The check sees nothing of an array but its ``shape``.
        """
        self._later += ((check, *arguments),)

    def shape(self, array: Array) -> tuple[int, ...]:
        """An array's shape as the caller gave it."""
        return tuple(array.shape)[0 if self.batched or self.flat else 1 :]

    def promoted(self, *arrays: Array) -> str:
        """The float type that holds all of these arrays. Integers count as float32."""
        names = [*map(self.framework.dtype, arrays)]
        if "float64" in names:
            return "float64"
        return names[0] if names[0] in _FLOATS and len(set(names)) == 1 else "float32"

    def cast(self, array: Array, dtype: str) -> Array:
        """The array in the type `dtype`, copied only if it has another."""
        return array if self.framework.dtype(array) == dtype else self.framework.cast(array, dtype)

    def geometry(self, *arrays: Array) -> Sequence[Array]:
        """The arrays in float32, or in float64 if one of them is.

        Long integers are computed in float64 too, and `run` gives float32 results of them. Only
        operators can read the arrays then: use `exact` first for arithmetic of the framework's own.
        """
        names = [*map(self.framework.dtype, arrays)]
        dtype = "float64" if "float64" in names else "float32"
        if names.count(dtype) == len(names):
            return arrays
        if dtype == "float32" and any(name in _LONG_INTEGERS for name in names):
            if self._has_float64(arrays[0]):
                dtype, self._widened = "float64", True
            elif hasattr(self.framework, "widen"):
                self._widened = True
                return [*map(self.framework.widen, arrays)]
        return [self._as_floats(array, dtype) for array in arrays]

    def exact(self, array: Array) -> Array:
        """An array whose values reach a result of floats. Long integers become float64."""
        if self.framework.dtype(array) not in _LONG_INTEGERS:
            return array
        return self._as_floats(array, "float64" if self._has_float64(array) else "float32")

    def _has_float64(self, array: Array) -> bool:
        return not hasattr(self.framework, "has_float64") or self.framework.has_float64(array)

    def _as_floats(self, array: Array, dtype: str) -> Array:
        """As `cast`, but integers that the floats would round are refused."""
        given, floats, bits = (
            self.framework.dtype(array),
            self.cast(array, dtype),
            _EXACT_BITS[dtype],
        )
        if given in _LONG_INTEGERS and int(given[-2:]) > bits:
            self.framework.refuse_if(abs(floats) >= 2.0**bits, _ROUNDED[dtype])
        return floats

    def _narrowed(self, result: Array) -> Array:
        if self.framework.dtype(result) == "complex64":  # as from `Framework.widen`
            return result.real
        return self.cast(result, "float32") if self.framework.dtype(result) == "float64" else result

    def run(self, operator: Operator, *arguments: Any, keep: int | None = None) -> Sequence[Array]:
        """An operator's results, or the first `keep` of them, batched like the caller's arrays."""
        arguments = operator.complete(arguments)
        if self._later:
            with self.framework.checked(self._later):  # type: ignore[attr-defined]
                results = self.framework.run(operator, *arguments)[:keep]
        else:
            results = self.framework.run(operator, *arguments)[:keep]
        if self._widened:
            results = [self._narrowed(array) for array in results]
        return results if self.batched or operator.flat else [self.index(r, 0) for r in results]

    def run_trimmed(self, operator: Operator, *arguments: Any) -> Sequence[Array]:
        """As `run`, with the results cut as ``operator.trim`` says. It waits for the device."""
        return trimmed(operator, self.run(operator, *arguments))


def trimmed(operator: Operator, results: Sequence[Array]) -> Sequence[Array]:
    """The second half of `Call.run_trimmed`, for a function whose first half is planned."""
    assert operator.trim
    cut, count, advice, refusal = operator.trim
    framework = framework_of(results[cut[0]])
    length = framework.length(results[count], results[cut[0]].shape[0], advice)
    if refusal and checks.known(length < 0):
        raise ValueError(refusal)
    head, heads = getattr(framework, "head", _head), [*results]
    for at in cut:
        heads[at] = head(heads[at], length)
    return heads


def _head(array: Array, length: Any) -> Array:
    return array[:length]  # torch.compile cannot pass on a slice of a length that it does not know


def _check_offsets(name: str, offsets: Sequence[int], size: int | None) -> None:
    rising = all(offsets[at] <= offsets[at + 1] for at in range(len(offsets) - 1))
    if offsets[0] != 0 or not rising or (size is not None and offsets[-1] != size):
        shown = ", ".join(map(str, offsets[:8])) + ", ..." * (len(offsets) > 8)
        raise ValueError(
            f"`{name}` must rise from 0 to the number of rows, {size}, got [{shown}]. For clouds "
            f"of 3 and 5 rows it is [0, 3, 8]."
        )


def _adopt(name: str, value: Any) -> tuple[Framework, Array]:
    framework = framework_of(value)
    try:
        return framework, framework.adopt(value)
    except ValueError as error:
        rows = isinstance(value, list | tuple) and {len(v) for v in value if hasattr(v, "__len__")}
        if rows and len(rows) > 1 and _depth(value) > (1 if name in ("scores", "labels") else 2):
            raise ValueError(
                f"`{name}` must be a rectangular array, got a list whose arrays have from "
                f"{min(rows):,} to {max(rows):,} rows. Pad them to one size, and pass their own "
                f"sizes as `{'query_' * (name == 'queries')}lengths` where the function takes it."
            ) from None
        raise ValueError(f"`{name}` must be a rectangular array: {error}") from None


def _first_leaf(value: Any) -> tuple[Any, int]:
    """The first item of nested lists, and how many lists it is within."""
    depth = 0
    while isinstance(value, (list, tuple)) and len(value):
        value, depth = value[0], depth + 1
    return value, depth


def _depth(value: Any) -> int:
    leaf, depth = _first_leaf(value)
    return depth + len(getattr(leaf, "shape", ()))


def _holds_text(value: Any) -> bool:
    leaf, _ = _first_leaf(value)
    if isinstance(leaf, (int, str)):
        return isinstance(leaf, str)
    return getattr(getattr(leaf, "dtype", None), "kind", None) in ("O", "S", "T", "U")


def _kind(value: Any, dtype: str) -> str:
    return "None" if value is None else f"{type(value).__name__} of type {dtype}"


def _differ(value: Any, other: Any) -> bool:
    return value is not None and other is not None and value != other


def _tuple(axes: Sequence[str | int]) -> str:
    return f"({', '.join(map(str, axes))}{',' if len(axes) == 1 else ''})"
