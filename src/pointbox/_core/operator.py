"""The Operator record: all that a framework's adapter knows of an operator."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, Literal, TypeAlias

Array: TypeAlias = Any
"""An array of any supported framework."""

Result: TypeAlias = tuple[tuple[int, ...], Any]
"""A result's shape, and its type: ``"int64"``, ``"bool"`` or the ``dtype`` of an input."""

Flavour: TypeAlias = Literal["portable", "cpu", "gpu"]

Run: TypeAlias = Callable[..., Sequence[Array]]
"""An adapter's ``run(operator, *arguments)``."""

Gradient: TypeAlias = Callable[
    [Run, Sequence[Array], Sequence[Any], Sequence[Array]], Sequence[Array | None]
]
"""``(run, result_gradients, arguments, results)`` to the gradients of the leading arguments.

It may read only those results that are not floats, and the gradients of those that are.
"""

OPERATORS: dict[str, "Operator"] = {}


class Operator:
    """Declares an operator, as a decorator on the function that describes its results.

    That function's name and parameters are the operator's. Arrays come first, annotated
    ``Array`` or ``Array | None``; then options, annotated ``int``, ``float``, ``bool`` or ``str``.
    Every array and every result has the batch as its first axis, and the entries of a batch are
    independent.

    The kernels are the functions of the same name in ``portable.py``, ``cpu.py`` and ``gpu.py``
    beside the declaration. A kernel takes the arguments, which may be strided and read-only, and
    then the results, contiguous and uninitialised, and fills them. It is not called when every
    result is empty. A CPU kernel sees bfloat16 arrays as uint16.
    """

    def __init__(self, results: Callable[..., Sequence[Result]]) -> None:
        self.name = results.__name__
        self.results = results
        self.gradient: Gradient | None = None
        self._package = results.__module__.rpartition(".")[0]
        self._kernels: dict[Flavour, Callable[..., None]] = {}
        OPERATORS[self.name] = self

    def kernel(self, flavour: Flavour) -> Callable[..., None]:
        """The kernel of one flavour, imported at its first use."""
        if flavour not in self._kernels:
            module = import_module(f"{self._package}.{flavour}")
            self._kernels[flavour] = getattr(module, self.name)
        return self._kernels[flavour]

    def differentiate(self, gradient: Gradient) -> Gradient:
        """A decorator for the operator's gradient, which runs further operators."""
        self.gradient = gradient
        return gradient
