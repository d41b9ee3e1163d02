"""The Operator record: all that a framework's adapter knows of an operator."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from importlib import import_module
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

Array: TypeAlias = Any
"""An array of any supported framework."""

Int32: TypeAlias = Annotated[Any, "int32"]
"""Marks an operator's argument as an int32 array. Other integer arrays reach kernels as int64."""

Result: TypeAlias = tuple[tuple[int, ...], Any]
"""A result's shape, and its type: ``"int64"``, ``"int32"``, ``"bool"`` or an input's ``dtype``."""

Backend: TypeAlias = Literal["portable", "cpu", "gpu"]

Run: TypeAlias = Callable[..., Sequence[Array]]
"""An adapter's ``run(operator, *arguments)``."""


class Backward(NamedTuple):
    """What an operator's gradient is given."""

    run: Run
    upstream: Sequence[Array]
    """The results' gradients. Only those of floats may be read."""
    arguments: Sequence[Any]
    results: Sequence[Array]
    """Floats among them may be read only if the operator `saves` them."""
    wanted: Sequence[bool]
    """For each argument, whether anything needs its gradient."""


Gradient: TypeAlias = Callable[[Backward], Sequence[Array | None]]
"""Gives the gradients of the leading arguments, or None for those that have or need none."""


class Trim(NamedTuple):
    """Declares results whose length depends on the data. Their declared length is a capacity."""

    results: tuple[int, ...]
    """The results of which only the first rows count."""
    count: int  # type: ignore[assignment]
    """The result whose one element is the number of those rows."""
    advice: str
    """What to tell a caller whose framework needs fixed shapes."""
    refusal: str = ""
    """The error to raise if the kernel finds fault with the data, and gives a count of -1."""


OPERATORS: dict[str, "Operator"] = {}

INT32_ARRAYS = (Int32, Int32 | None)
ARRAYS = (Array, Array | None, *INT32_ARRAYS)


class Operator:
    """Declares an operator, as a decorator on the function that describes its results.

    That function's name and parameters are the operator's. Arrays are annotated ``Array`` or
    ``Int32``, with ``| None`` if they are optional, and the first parameter is one. Options are
    annotated ``int``, ``float``, ``bool``, ``str``, ``tuple[int, ...]`` or ``tuple[float, ...]``.

    Saved programs name the parameters, so a new array or option goes last and has a default.
    `Call.run` and PyTorch's dispatcher fill in defaults: kernels and gradients get every argument.

    The kernels are the functions of the same name in ``portable.py``, ``cpu.py`` and ``gpu.py``
    beside the declaration. A kernel takes the arguments, which may be strided and read-only, and
    then the results, contiguous and uninitialised, and fills them. It is not called when every
    result is empty. A CPU kernel sees bfloat16 arrays as uint16.

    Args:
        flat: The arrays have no batch axis, so ``vmap`` runs the operator once for each entry.
            Otherwise every array and result has the batch first, and its entries are independent.
        trim: For `Call.run_trimmed`.
        saves: The float results that the gradient reads. Callers may overwrite the others.
        planned: Its GPU launches follow from its arguments' types, shapes, strides and options, so
            a plan can repeat them. Not so if they depend on an address or a global setting.
    """

    def __init__(
        self,
        results: Callable[..., Sequence[Result]],
        *,
        flat: bool = False,
        trim: Trim | None = None,
        saves: tuple[int, ...] = (),
        planned: bool = True,
    ) -> None:
        self.name = results.__name__
        self.results, self.flat, self.trim, self.saves = results, flat, trim, saves
        self.planned = planned
        self.signature = inspect.signature(results)
        parameters = self.signature.parameters.values()
        self.defaults = tuple(parameter.default for parameter in parameters)
        self.is_array = tuple(parameter.annotation in ARRAYS for parameter in parameters)
        self.gradient: Gradient | None = None
        self._package = results.__module__.rpartition(".")[0]
        self._kernels: dict[Backend, Callable[..., None]] = {}
        OPERATORS[self.name] = self

    @classmethod
    def having(cls, **traits: Any) -> Callable[[Callable[..., Sequence[Result]]], "Operator"]:
        """The decorator with keywords, as in ``@Operator.having(flat=True)``."""
        return partial(cls, **traits)

    def complete(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        """The leading `arguments`, followed by the defaults of the others."""
        return *arguments, *self.defaults[len(arguments) :]

    def split(self, arguments: Sequence[Any]) -> tuple[list[Any], tuple[Any, ...]]:
        """The arrays among all the arguments, absent ones included, and the options."""
        arrays: list[Any] = []
        options: list[Any] = []
        for argument, is_array in zip(arguments, self.is_array, strict=True):
            (arrays if is_array else options).append(argument)
        return arrays, tuple(options)

    def join(self, arrays: Iterable[Any], options: Iterable[Any]) -> tuple[Any, ...]:
        """The arguments that `split` parted."""
        arrays, options = iter(arrays), iter(options)
        return tuple([next(arrays if is_array else options) for is_array in self.is_array])

    def kernel(self, backend: Backend) -> Callable[..., None]:
        """The kernel of one back end, imported at its first use."""
        if backend not in self._kernels:
            module = import_module(f"{self._package}.{backend}")
            self._kernels[backend] = getattr(module, self.name)
        return self._kernels[backend]

    def differentiate(self, gradient: Gradient) -> Gradient:
        """A decorator for the operator's gradient, which runs further operators."""
        self.gradient = gradient
        return gradient
