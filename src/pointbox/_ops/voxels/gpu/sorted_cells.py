"""Sorted voxels of a small grid on a GPU: a lane for each point marks its cell in a bitmap."""

from typing import Any, NamedTuple

import triton.language as tl
from torch import Tensor

from ...._geometry.gpu.grid import cloud_of, load_cells
from ...._primitives.gpu.bitmap import count_keys, mark, new_bitmap, rank
from ...._primitives.gpu.hash import tally
from ...._primitives.gpu.scan import BLOCK, apart
from ...._runtime.gpu.jit import Kernel, ceil_div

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
    room = ceil_div(total, BLOCK.value) * BLOCK.value
    programs, rows = room // _POINTS, bitmap.new_empty(2 * room)
    _mark(programs, bitmap, rows, voxel, *batch, *grid, _POINTS)
    count_keys(blocks, bitmap, count)
    _rank(programs, bitmap, rows, voxel, total, blocks, _POINTS)
    _write(programs, rows, count, cells, counts, x, y, z, cells.shape[1], _POINTS)
    return True


@Kernel
def _mark(
    bitmap,
    rows,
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
    tl.store(rows + index, 0)


@Kernel
def _rank(bitmap, rows, voxel, total: tl.int32, blocks: tl.int32, POINTS: tl.constexpr):
    """Turn the keys in `voxel` into rows. `rows` gets each one's count, and after those its key."""
    index = tl.program_id(0) * POINTS + tl.arange(0, POINTS)
    key = tl.load(voxel + index, index < total, -1).to(tl.int32)
    row = rank(bitmap, blocks, key)
    tl.store(voxel + index, row, index < total)
    tally(rows, apart(row))
    tl.store(rows + tl.num_programs(0) * POINTS + apart(row), key, row >= 0)


@Kernel
def _write(
    rows,
    count,
    cells,
    counts,
    across_x: tl.int32,
    across_y: tl.int32,
    across_z: tl.int32,
    columns: tl.int32,
    POINTS: tl.constexpr,
):
    row = tl.program_id(0) * POINTS + tl.arange(0, POINTS)
    real = row < tl.load(count)
    tl.store(counts + row, tl.load(rows + apart(row), real), real)
    key = tl.load(rows + tl.num_programs(0) * POINTS + apart(row), real, 0)
    end, pillar = cells + (row + 1).to(tl.int64) * columns, key // across_z
    tl.store(end - 1, key % across_z, real)
    tl.store(end - 2, pillar % across_y, real)
    tl.store(end - 3, pillar // across_y % across_x, real)
    if columns == 4:
        tl.store(end - 4, pillar // across_y // across_x, real)
