"""The shapes of kernels, and their maps between two sets of cells.

The library's first axis is its fastest, so the sets here have their axes in reverse.
"""

import math
from typing import Any

from pointbox import nn
from pointbox.nn.geometry import Kernel

from .._shared import checks
from .._shared.sparse import Sizes, as_sizes, mirrored
from .options import RegionType

__all__ = ["KernelGenerator"]

_CUBE = RegionType.HYPER_CUBE


class KernelGenerator:
    """An odd axis of a kernel is centred on its cell, and an even one starts there."""

    def __init__(
        self,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        is_transpose: bool = False,
        region_type: RegionType = RegionType.HYPER_CUBE,
        region_offsets: Any = None,
        expand_coordinates: bool = False,
        axis_types: Any = None,
        dimension: Any = -1,
    ) -> None:
        if dimension is None or not 1 <= checks.integer("dimension", dimension) <= 4:
            raise ValueError(f"`dimension`, the number of axes, must be 1 to 4, got {dimension}.")
        self.dimension, self.region_type = int(dimension), RegionType(region_type)
        self.kernel_size = [*as_sizes("kernel_size", kernel_size, dimension)]
        self.kernel_stride = [*as_sizes("stride", stride, dimension)]
        self.kernel_dilation = [*as_sizes("dilation", dilation, dimension)]
        self.expand_coordinates, self.axis_types = expand_coordinates, axis_types
        if self.region_type is RegionType.CUSTOM:
            raise NotImplementedError("pointbox has no drop-in for `RegionType.CUSTOM`.")
        size, steps, gaps = (
            tuple(sizes[::-1])
            for sizes in (self.kernel_size, self.kernel_stride, self.kernel_dilation)
        )
        padding = [k // 2 * d if k % 2 else 0 for k, d in zip(size, gaps, strict=True)]
        self.cube, self.is_strided = Kernel(size, steps, tuple(padding), gaps), max(steps) > 1
        self.kernel_volume = math.prod(size)
        if self.region_type is RegionType.HYPER_CROSS:
            if not self.kernel_volume % 2:
                raise ValueError(f"A cross's `kernel_size` must be odd, got {self.kernel_size}.")
            self.kernel_volume = 1 + sum(self.kernel_size) - self.dimension

    def __repr__(self) -> str:
        return (
            f"kernel_size={self.kernel_size}, stride={self.kernel_stride}, "
            f"dilation={self.kernel_dilation}"
        )

    def is_submanifold(self) -> bool:
        """Whether it is a cube that outputs its input's own cells."""
        return self.region_type is _CUBE and not (self.is_strided or self.expand_coordinates)

    def link(
        self,
        source: nn.Coordinates,
        target: nn.Coordinates,
        stride: Sizes,
        transposed: bool,
        pools: bool = False,
    ) -> nn.KernelMap:
        """The map between two sets, of which one is `stride` times as coarse as the other.

        A pool as wide as its stride takes each coarse cell's own inside, even if it is odd.
        """
        cube = self.cube
        if pools and cube.size == cube.stride:
            return source.link(Kernel.tiling(stride), target, transposed)
        cube = cube if stride == cube.stride else cube._replace(stride=stride)
        found = source.link(cube, target, transposed)
        if self.region_type is _CUBE:
            return found
        table = found.table[_cross_taps(self.kernel_size)]
        return nn.KernelMap(found.cells, None, table, (len(table),), found.inputs)

    def expand(self, source: nn.Coordinates, transposed: bool) -> nn.Coordinates:
        """Every cell plus an offset that lies on the output's grid."""
        kernel = self.cube if transposed else mirrored(self.cube)
        reached = source.reach(kernel, transposed, None, None, False)
        if self.region_type is _CUBE:
            return reached
        table = self.link(source, reached, kernel.stride, transposed).table
        return reached.select((table >= 0).any(0))


def _cross_taps(size: list[int]) -> list[int]:
    """A cross within its cube: the centre, then for each axis 1 to r and -r to -1."""
    centre = math.prod(size) // 2
    taps = [centre]
    for axis, width in enumerate(size):
        offsets = [*range(1, width // 2 + 1), *range(-(width // 2), 0)]
        taps += [centre + offset * math.prod(size[:axis]) for offset in offsets]
    return taps
