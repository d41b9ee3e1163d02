"""A kernel map, with the forms of it that layers derive."""

import torch
from torch import Tensor

from . import _linking
from .state import is_capturing


class Forms:
    """What a GPU's layers have derived from a table, to share with the others that use it."""

    def __init__(self, table: Tensor) -> None:
        self.ordered: Tensor | None = None
        self.pairs: Tensor | None = None
        self.forgone = 0.0
        """The microseconds that an ordered table would have saved so far."""
        self._captured = is_capturing(table)

    def can_keep(self, table: Tensor) -> bool:
        """A CUDA graph's tensors change at each replay, so a table's forms must share its side."""
        return is_capturing(table) == self._captured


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
        if table.dtype != torch.int32:
            raise TypeError(f"A kernel map's table must be torch.int32, got {table.dtype}.")
        self.cells, self.shape, self.table, self.kernel_size = cells, shape, table, kernel_size
        self.input_cells, self.overflow, self.padded = input_cells, overflow, padded
        self.forms = Forms(table)

    @property
    def inputs(self) -> Tensor:
        """The input's cells."""
        return self.cells if self.input_cells is None else self.input_cells

    def reversed_table(self) -> Tensor:
        """``(K, N)``: the output row that reads each input row under each tap, or -1."""
        return _linking.reversed_table(self.table, self.inputs)
