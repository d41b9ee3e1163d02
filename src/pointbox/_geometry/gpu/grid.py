"""Grids of voxels in Triton, and the clouds of a padded or flat batch."""

import triton
import triton.language as tl

from ..._runtime.gpu.lanes import clamp, divide, finite


@triton.jit
def load_cells(row, present, grid):
    """Read points as int32 cells x, y, z. Then which are in the grid, and which are finite.

    `grid` has each axis's low, cell size and last cell. A last cell of -1 makes the axis endless.
    """
    x, inside_x, finite_x = _cell(tl.load(row, present, 0), grid[0])
    y, inside_y, finite_y = _cell(tl.load(row + 1, present, 0), grid[1])
    z, inside_z, finite_z = _cell(tl.load(row + 2, present, 0), grid[2])
    inside = present & inside_x & inside_y & inside_z
    return x, y, z, inside, present & finite_x & finite_y & finite_z


@triton.jit
def _cell(value, axis):
    wide: tl.constexpr = tl.float64 if value.dtype == tl.float64 else tl.float32
    value = value.to(wide)
    steps = divide(value - tl.full((), axis[0], wide), tl.full((), axis[1], wide))
    fits = (steps >= -2147483648.0) & (steps < 2147483648.0)
    cell = tl.where(fits, steps, 0).to(tl.int32)
    cell -= (cell.to(wide) > steps).to(tl.int32)  # `tl.floor` takes a subnormal number for 0
    least, most = axis[2] >> 31 << 31, axis[2] & 0x7FFFFFFF
    return cell, fits & (cell >= least) & (cell <= most), finite(value)


@triton.jit
def cloud_of(index, lengths, offsets, clouds, height):
    """The cloud of each row, where that cloud starts and ends, and whether the row is in it.

    The clouds have `height` rows each, or lie at `offsets`, which must rise and be in range.
    """
    if offsets is None:
        cloud = index // tl.maximum(height, 1)
        start = cloud * height
        end = start + height
        if lengths is not None:
            end = start + clamp(tl.load(lengths + cloud, cloud < clouds, 0), 0, height).to(tl.int32)
    else:
        cloud, left = tl.zeros_like(index), clouds
        while left > 1:
            half = left // 2
            cloud += tl.where(tl.load(offsets + cloud + half) <= index, half, 0)
            left -= half
        start = tl.load(offsets + cloud).to(tl.int32)
        end = tl.load(offsets + cloud + 1, cloud < clouds, 0).to(tl.int32)
    return cloud, start, end, (cloud < clouds) & (index >= start) & (index < end)
