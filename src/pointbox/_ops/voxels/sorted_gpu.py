"""Sorted voxels of a small grid on a GPU: a lane for each point marks its cell in a bitmap."""

from typing import Any, NamedTuple

import triton.language as tl
from torch import Tensor

from ..._geometry.gpu.grid import cloud_of, load_cells
from ..._primitives.gpu.bitmap import count_keys, mark, new_bitmap, rank
from ..._primitives.gpu.hash import tally
from ..._runtime.gpu.jit import Kernel, ceil_div

_POINTS = 256  # of one program
# The most cells, whatever the points: they take 32 MB. A large cloud may have more, for each point.
_CELLS, _CELLS_A_POINT = 2**27, 512


class Batch(NamedTuple):
    """Contiguous clouds, as the kernels take them."""

    points: Tensor
    lengths: Tensor | None
    offsets: Tensor | None
    total: int
    clouds: int
    height: int
    width: int


def find_voxels(
    batch: Batch, grid: tuple[Any, ...], cells: Tensor, counts: Tensor, voxel: Tensor, count: Tensor
) -> bool:
    """Fill the results, which have a row for each point, if the grid is small enough."""
    x, y, z = grid[6] + 1, grid[7] + 1, grid[8] + 1
    keys, total = batch.clouds * x * y * z, batch.total
    if not (total and 0 < keys < min(max(_CELLS, _CELLS_A_POINT * total), 2**31)):
        return False
    bitmap, blocks = new_bitmap(keys, cells)
    programs = ceil_div(total, _POINTS)
    _mark(programs, bitmap, counts, voxel, *batch, *grid, _POINTS)
    count_keys(blocks, bitmap, count)
    _rank(programs, bitmap, cells, counts, voxel, total, blocks, x, y, z, cells.shape[1], _POINTS)
    return True


@Kernel
def _mark(
    bitmap,
    counts,
    keys,
    points,
    lengths,
    offsets,
    total: tl.int32,
    clouds: tl.int32,
    height: tl.int32,
    width: tl.int64,
    low_x: tl.float64,
    low_y: tl.float64,
    low_z: tl.float64,
    size_x: tl.float64,
    size_y: tl.float64,
    size_z: tl.float64,
    last_x: tl.int32,
    last_y: tl.int32,
    last_z: tl.int32,
    POINTS: tl.constexpr,
):
    grid = (low_x, size_x, last_x), (low_y, size_y, last_y), (low_z, size_z, last_z)
    index = tl.program_id(0) * POINTS + tl.arange(0, POINTS)
    cloud, _, _, present = cloud_of(index, lengths, offsets, clouds, height)
    x, y, z, inside, _ = load_cells(points + index.to(tl.int64) * width, present, grid)
    key = tl.where(inside, ((cloud * (last_x + 1) + x) * (last_y + 1) + y) * (last_z + 1) + z, -1)
    mark(bitmap, key)
    tl.store(keys + index, key, index < total)
    tl.store(counts + index, 0, index < total)


@Kernel
def _rank(
    bitmap,
    cells,
    counts,
    voxel,
    total: tl.int32,
    blocks: tl.int32,
    across_x: tl.int32,
    across_y: tl.int32,
    across_z: tl.int32,
    columns: tl.int32,
    POINTS: tl.constexpr,
):
    """Turn the keys in `voxel` into rows. All the points of a cell write it alike."""
    index = tl.program_id(0) * POINTS + tl.arange(0, POINTS)
    key = tl.load(voxel + index, index < total, -1).to(tl.int32)
    row = rank(bitmap, blocks, key)
    tl.store(voxel + index, row, index < total)
    tally(counts, row)
    end, inside = cells + (row + 1).to(tl.int64) * columns, row >= 0
    pillar = key // across_z
    tl.store(end - 1, key % across_z, inside)
    tl.store(end - 2, pillar % across_y, inside)
    tl.store(end - 3, pillar // across_y % across_x, inside)
    if columns == 4:
        tl.store(end - 4, pillar // across_y // across_x, inside)
