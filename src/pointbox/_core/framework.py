"""What an array library's adapter, a module in `_frameworks`, must have."""

from collections.abc import Sequence
from typing import Any, Protocol

from .operator import Array, Backend, Operator


class Framework(Protocol):
    """What the public functions need from an array library.

    An adapter may also have ``index(array, key)`` and ``head(array, length)``, which are a quicker
    ``array[key]`` and ``array[:length]``, and
    ``stage(values, like)``, which makes its own array of Python or NumPy integers while tracing.
    One with devices that lack float64 has ``has_float64(array)``. If its kernels have
    float64 even so, ``widen(array)`` gives a complex64 array that they see as the sum of its parts.
    One whose shapes can have unknown sizes must have ``checked(checks)``, for `Call.later`.
    """

    NAME: str
    """The library's name, for messages."""

    xp: Any
    """Its namespace, of which only ``stack``, ``cos`` and ``sin`` are used."""

    def adopt(self, value: Any) -> Array:
        """A caller's value as an array, whose ``shape`` has None for sizes not yet known."""

    def dtype(self, array: Array) -> str:
        """The name of an array's type, as NumPy spells it."""

    def device(self, array: Array) -> Any:
        """A printable value that is equal for arrays that may be used together; None suits any."""

    def cast(self, array: Array, dtype: str) -> Array:
        """The array in another type."""

    def upload(self, values: Array, like: Array) -> Array:
        """NumPy integers as an array beside `like`, without waiting for its device."""

    def backend_of(self, array: Array) -> Backend:
        """The kernels that this array gets."""

    def run(self, operator: Operator, *arguments: Any) -> Sequence[Array]:
        """Allocate an operator's results, run its kernel and record its gradient."""

    def refuse_if(self, faults: Array, message: str) -> None:
        """Raise ValueError if any flag is set. A traced program fails when it runs instead."""

    def length(self, count: Array, most: int | None, advice: str) -> Any:
        """The one element of `count`, at most `most`, as a size. This waits for the device.

        Where shapes cannot depend on data it raises an error that ends in `advice`.
        """
