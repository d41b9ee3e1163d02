"""One adapter for each array library. An adapter is a module with the names of `Framework`."""

from collections.abc import Sequence
from typing import Any, Protocol

from .._core.operator import Array, Flavour, Operator


class Framework(Protocol):
    """What the public functions need from an array library.

    An adapter may also have ``index(array, key)``, a quicker ``array[key]``, and
    ``stage(values, like)``, which makes its own array of Python or NumPy integers while tracing.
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

    def flavour(self, array: Array) -> Flavour:
        """The kernels that this array gets."""

    def run(self, operator: Operator, *arguments: Any) -> Sequence[Array]:
        """Allocate an operator's results, run its kernel and record its gradient."""

    def trim(self, array: Array, count: Array, advice: str) -> Array:
        """``array[:count]``. Where shapes cannot depend on data, an error ending in `advice`."""
