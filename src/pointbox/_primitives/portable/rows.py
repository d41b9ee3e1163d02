"""Reading rows by index, for sums."""

from ..._core.operator import Array
from .arrays import device_of, namespace


def widened(values: Array) -> Array:
    """Floats in the type that sums them: float64, or else float32."""
    xp = namespace(values)
    return values if values.dtype == xp.float64 else xp.astype(values, xp.float32, copy=False)


class RowReader:
    """Reads the `widened` rows of an ``(N, C)`` array, and zeros for an index out of range."""

    def __init__(self, rows: Array) -> None:
        self._xp, rows = namespace(rows), widened(rows)
        zeros = self._xp.zeros((1, rows.shape[1]), dtype=rows.dtype, device=device_of(rows))
        self._rows, self._size, self.dtype = self._xp.concat([rows, zeros]), len(rows), rows.dtype

    def has(self, indices: Array) -> Array:
        return (indices >= 0) & (indices < self._size)

    def read(self, indices: Array) -> Array:
        return self._rows[self._xp.where(self.has(indices), indices, self._size)]
