"""New cells and tables for `Coordinates`. On a GPU, plain calls go straight to their kernels."""

import math
from functools import cache, lru_cache
from types import ModuleType

import torch
from torch import Tensor

from .._core.call import trimmed
from .._frameworks.torch import execution
from .._frameworks.torch.adapter import run
from .._frameworks.torch.state import is_direct
from .._ops.kernel_maps.spec import link_cells, reach_cells, reverse_table
from .._ops.kernel_maps.window import Window
from .._runtime.gpu.memory import new_tensor
from .state import is_capturing, keeping, run_to_keep

# Of a guessed table, for each input cell. The choice does not depend on the number of cells, so a
# new scan compiles nothing.
_MOST_ENTRIES = 64
_MOST_SPARE = 2**20  # entries that a table keeps allocated, where a copy would cost a launch
_USUAL_GROWTH = 2  # of the number of cells in a strided layer, at most


def has_kernels(cells: Tensor) -> bool:
    """Whether a GPU's kernels may take these cells with no operator around them."""
    plain = is_direct() and type(cells) is Tensor and cells.shape[0] > 0
    return plain and execution.backend_of(cells) == "gpu"


@cache
def _gpu() -> ModuleType:
    from .._ops.kernel_maps import gpu  # it needs Triton

    return gpu


def table_between(new_cells: Tensor, cells: Tensor, mode: str, window: Window) -> Tensor:
    """The result of `link_cells`."""
    if not (has_kernels(new_cells) and type(cells) is Tensor):
        return run_to_keep(link_cells, new_cells, cells, mode, *window)[0]
    with keeping():
        table = _integers(math.prod(window.kernel_size), new_cells.shape[0], cells.get_device())
    _gpu().link(new_cells, cells, mode, window, table)
    return table


def reversed_table(table: Tensor, inputs: Tensor) -> Tensor:
    """The result of `reverse_table`."""
    if not has_kernels(table):
        return run_to_keep(reverse_table, table, inputs)[0]
    with keeping():
        reverse = _integers(table.shape[0], inputs.shape[0], table.get_device())
        _gpu().reverse_table(table, inputs, reverse)
    return reverse


def all_cells(
    cells: Tensor, mode: str, window: Window, mixed: bool
) -> tuple[Tensor, Tensor | None]:
    """The new cells, and their table if a GPU could write it in the same launch.

    That needs room before the cells are counted. If the guess falls short, the launch is repeated.
    """
    transposed = mode == "transposed"
    if has_kernels(cells) and not is_capturing(cells) and (growth := _growth(window, transposed)):
        return _with_table(cells, transposed, growth * cells.shape[0], window, mixed)
    trains = torch.is_grad_enabled()
    with keeping():
        new_cells = trimmed(reach_cells, run(reach_cells, cells, mode, -1, *window, mixed))[0]
        # A backward pass would keep the room that is not filled.
        return new_cells.clone() if trains else new_cells, None


@lru_cache(512)
def _growth(window: Window, transposed: bool) -> int:
    """A guess at the new cells for each old one, or 0 if a table for them would be too large."""
    growth = window.fan_out(True) if transposed else min(window.fan_out(False), _USUAL_GROWTH)
    return growth if growth * math.prod(window.kernel_size) <= _MOST_ENTRIES else 0


def _with_table(
    cells: Tensor, transposed: bool, room: int, window: Window, mixed: bool
) -> tuple[Tensor, Tensor]:
    device, taps = cells.get_device(), math.prod(window.kernel_size)
    with keeping():
        new_cells, table = _integers(room, cells.shape[1], device), _integers(taps, room, device)
        rows = _gpu().reach_and_count(cells, transposed, window, mixed, new_cells, table)
        if rows <= room:
            table = table.as_strided((taps, rows), (rows, 1))
            return new_cells[:rows], table.clone() if taps * (room - rows) > _MOST_SPARE else table
    return _with_table(cells, transposed, rows, window, mixed)


def _integers(rows: int, columns: int, device: int) -> Tensor:
    return new_tensor((rows, columns), (columns, 1), torch.int32, device)
