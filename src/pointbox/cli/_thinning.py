"""The rules by which `sample` picks points, besides a count. A job records their `repr`."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from .. import furthest_point_sample, voxelize
from .._core.operator import Array
from ._device import compute
from ._errors import UserError


class Rule(Protocol):
    def pick(self, xyz: Array, device: str) -> Array:
        """The indices to keep, of a cloud that is not empty."""


@dataclass(frozen=True)
class Ratio:
    share: float

    def pick(self, xyz: Array, device: str) -> Array:
        return compute(device, furthest_point_sample, xyz, max(round(self.share * len(xyz)), 1))


@dataclass(frozen=True)
class Spacing:
    distance: float

    def pick(self, xyz: Array, device: str) -> Array:
        """The number of voxels of that size is a first guess, and usually a little too high."""
        cells = _cells(xyz, self.distance)
        count = len(xyz) if cells is None else len(_firsts(cells, device)) + 1
        del cells
        while True:
            count = min(count, len(xyz))
            picks = compute(device, self._spaced, xyz, count)
            if len(picks) < count or count == len(xyz):
                return picks
            count *= 2

    def _spaced(self, xyz: Array, count: int) -> Array:
        indices, distances = furthest_point_sample(xyz, count, return_distances=True)
        return indices[(distances >= self.distance) & (distances > 0)]


@dataclass(frozen=True)
class Voxel:
    size: float

    def pick(self, xyz: Array, device: str) -> Array:
        cells = _cells(xyz, self.size)
        if cells is None:
            raise UserError(
                f"it spans more than {2**31:,} voxels of size {self.size:g} along an axis. Use a "
                f"larger --voxel, or remove its stray points."
            )
        return _firsts(cells, device)


def _cells(xyz: Array, size: float) -> Array | None:
    """Cells counted from the lowest, so that survey coordinates fit int32. Or else None."""
    with np.errstate(all="ignore"):
        cells = xyz / xyz.dtype.type(size)
        cells = np.floor(cells, out=cells).astype(np.float64, copy=False)
        finite = np.isfinite(xyz).all(1, keepdims=True)
        cells -= cells.min(0, initial=np.inf, where=finite)
    return cells if cells.max(initial=0, where=finite) < 2**31 else None


def _firsts(cells: Array, device: str) -> Array:
    """Voxels are numbered as first met, so a first point is one that raises the highest so far."""
    voxel = compute(device, lambda points: voxelize(points, 1).voxel, cells)
    return np.flatnonzero(np.diff(np.maximum.accumulate(voxel, out=voxel), prepend=-1))
