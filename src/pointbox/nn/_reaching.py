"""The cells that a window reaches, where their number is read back from the device."""

import math

import torch
from torch import Tensor

from .._core.call import trimmed
from .._frameworks.torch import execution
from .._frameworks.torch.adapter import run
from .._frameworks.torch.state import is_traced
from .._ops.kernel_maps.spec import reach_and_link, reach_cells
from .._ops.kernel_maps.window import Window
from .state import is_readable, keeping

# Of a guessed table, for each input cell. The choice does not depend on the number of cells, so a
# new scan compiles nothing.
_MOST_ENTRIES = 64
_USUAL_GROWTH = 2  # of the number of cells in a strided layer, at most


def all_cells(
    cells: Tensor, mode: str, window: Window, mixed: bool
) -> tuple[Tensor, Tensor | None]:
    """The new cells, and their table if a GPU could write it in the same launch.

    That needs room before the cells are counted. If the guess falls short, the launch is repeated.
    """
    if is_readable(cells) and not is_traced() and execution.backend_of(cells) == "gpu":
        growth = window.fan_out(mode == "transposed")
        growth = growth if mode == "transposed" else min(growth, _USUAL_GROWTH)
        if cells.shape[0] and growth * math.prod(window.kernel_size) <= _MOST_ENTRIES:
            return _with_table(cells, mode, growth * cells.shape[0], window, mixed)
    trains = torch.is_grad_enabled()
    with keeping():
        new_cells = trimmed(reach_cells, run(reach_cells, cells, mode, -1, *window, mixed))[0]
        # A backward pass would keep the room that is not filled.
        return new_cells.clone() if trains else new_cells, None


def _with_table(
    cells: Tensor, mode: str, room: int, window: Window, mixed: bool
) -> tuple[Tensor, Tensor]:
    with keeping():
        new_cells, count, table = run(reach_and_link, cells, mode, room, *window, mixed)
        if (rows := int(count)) > room:
            new_cells, _, table = run(reach_and_link, cells, mode, rows, *window, mixed)
        return new_cells[:rows], table.narrow_copy(1, 0, rows)
