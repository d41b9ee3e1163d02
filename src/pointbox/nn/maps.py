"""A kernel map, with the forms of it that layers derive."""

from functools import cache
from types import ModuleType

from torch import Tensor

from .._frameworks.torch.adapter import backend_of
from .._ops.kernel_maps.spec import reverse_table
from .state import is_eager, keeping, run_to_keep


class KernelMap:
    """Which input row each output row reads under each tap. `Coordinates.kernel_map` makes one.

    It has the fields of `pointbox.KernelMap`, so the operators take it too. It holds only tensors,
    so it keeps no coordinates alive.

    Attributes:
        cells: ``(M, 1 + D)`` int32: the output's cells.
        shape: The output's grid, or None.
        table: ``(K, M)`` int32: the input row under each tap, or -1. No row is twice under a tap.
        kernel_size: The taps along each axis, which the table has in row-major order.
        input_cells: The input's cells. None in a centred map from a set to itself.
        overflow: None, or a boolean tensor: whether cells were left out on the way to this map.
        padded: Whether some of the output's rows may be padding.
    """

    def __init__(
        self,
        cells: Tensor,
        shape: tuple[int, ...] | None,
        table: Tensor,
        kernel_size: tuple[int, ...],
        input_cells: Tensor | None,
        overflow: Tensor | None = None,
        padded: bool = False,
    ) -> None:
        self.cells, self.shape, self.table, self.kernel_size = cells, shape, table, kernel_size
        self.input_cells, self.overflow, self.padded = input_cells, overflow, padded
        self._ordered: Tensor | None = None
        self._pairs: Tensor | None = None

    @property
    def inputs(self) -> Tensor:
        """The input's cells."""
        return self.cells if self.input_cells is None else self.input_cells

    def reversed_table(self) -> Tensor:
        """``(K, N)``: the output row that reads each input row under each tap, or -1."""
        return run_to_keep(reverse_table, self.table, self.inputs)[0]

    def ordered_table(self) -> Tensor:
        """On a GPU: the table with like columns together, and below each its place."""
        if self._ordered is None:
            with keeping():
                self._ordered = _tables().order_rows(self.table, self.kernel_size)
        return self._ordered

    def derived_for(
        self, features: Tensor, weight: Tensor, trains: bool
    ) -> tuple[Tensor | None, Tensor | None]:
        """The ordered table and the lists of pairs, if they make this layer quicker on a GPU."""
        if not (features.is_cuda and is_eager() and backend_of(features) == "gpu"):
            return None, None
        tables, ordered, pairs = _tables(), None, None
        if self.table.shape[1] >= tables.rows_to_order(features, weight, tables.KEPT):
            ordered = self.ordered_table()
        if trains and tables.pairs_pay(features, weight):
            if self._pairs is None:
                self._pairs = tables.list_pairs(self.table)
            pairs = self._pairs
        return ordered, pairs


@cache
def _tables() -> ModuleType:
    from .._ops.sparse_conv.gpu import tables  # it needs Triton

    return tables
