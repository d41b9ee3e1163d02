"""spconv's voxel generators. Voxels come in the order first met, on every device."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import pointbox

from .._shared import Array


class _Generator:
    """Its cells, ``vsize``, ``grid_size`` and ``coors_range`` are in the order z, y, x."""

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
    ) -> None:
        size, bounds = [*map(float, vsize_xyz)], [*map(float, coors_range_xyz)]
        self.ndim, self.num_point_features = len(size), num_point_features
        if not 1 <= self.ndim <= 3 or len(bounds) != 2 * self.ndim:
            raise ValueError(
                f"`vsize_xyz` must have one to three sizes, and `coors_range_xyz` a low and a high "
                f"for each. Got {size} and {bounds}."
            )
        low, high, absent = bounds[: self.ndim], bounds[self.ndim :], 3 - self.ndim
        self._grid = (size + [1.0] * absent, low + [0.0] * absent + high + [1.0] * absent)
        self.max_num_points_per_voxel = int(max_num_points_per_voxel)
        self.max_num_voxels = int(max_num_voxels)
        pointbox.hard_voxelize(np.empty((0, 3), np.float32), *self._grid, 1, 1)  # checks them
        self.vsize, self.coors_range = size[::-1], low[::-1] + high[::-1]
        self.grid_size = [
            round((b - a) / step) for a, b, step in zip(low, high, size, strict=True)
        ][::-1]

    def _voxelize(self, points: Array) -> tuple[Array, Array, Array]:
        """The voxels' points, their cells in the order x, y, z, and their counts."""
        if points.ndim != 2 or points.shape[1] != self.num_point_features:
            raise ValueError(
                f"`points` must have shape (N, {self.num_point_features}), as `num_point_features` "
                f"says, got {tuple(points.shape)}."
            )
        limits = (self.max_num_points_per_voxel, self.max_num_voxels)
        if self.ndim == 3:
            return pointbox.hard_voxelize(points, *self._grid, *limits)
        rows = torch.cat([self._places(points), points], 1)
        voxels, cells, counts = pointbox.hard_voxelize(rows, *self._grid, *limits)
        return voxels[..., 3:].contiguous(), cells[:, : self.ndim], counts

    def _places(self, points: Tensor) -> Tensor:
        """Three coordinates, with zeros along the axes that the grid lacks."""
        return torch.nn.functional.pad(points[:, : self.ndim], (0, 3 - self.ndim))


class PointToVoxel(_Generator):
    """Hard voxels of PyTorch tensors, on whichever device the points are."""

    def __init__(self, *arguments: Any, device: Any = "cpu", **options: Any) -> None:
        super().__init__(*arguments[:5], **options)
        self.device = torch.device(arguments[5] if arguments[5:] else device)

    def __call__(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Points ``(V, P, F)``, int32 cells and int32 counts. `empty_mean` pads with their mean."""
        points, cells, counts = self._voxelize(pc)
        if empty_mean:
            filled = torch.arange(points.shape[1], device=pc.device) < counts[:, None]
            means = points.sum(1, keepdim=True) / counts[:, None, None]
            points = torch.where(filled[..., None], points, means)
        return points, cells.flip(1), counts.int()

    def generate_voxel_with_id(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Also gives each point's voxel, or -1."""
        voxel = pointbox.voxelize(
            self._places(pc), *self._grid, max_voxels=self.max_num_voxels
        ).voxel
        return *self(pc, clear_voxels, empty_mean), voxel


def gather_features_by_pc_voxel_id(
    seg_res_features: Tensor, pc_voxel_id: Tensor, invalid_value: float = 0
) -> Tensor:
    """Each point's row of its voxel's features, or `invalid_value` for a point in no voxel."""
    spare = seg_res_features.new_full((1, *seg_res_features.shape[1:]), invalid_value)
    return torch.cat([seg_res_features, spare])[pc_voxel_id.to(seg_res_features.device)]


class _View(NamedTuple):
    """A tensor of ``cumm.tensorview``."""

    array: Array

    @property
    def shape(self) -> list[int]:
        return [*self.array.shape]

    def numpy(self) -> Array:
        return self.array

    def numpy_view(self) -> Array:
        return self.array


def from_numpy(array: Array) -> _View:
    return _View(array)


class Point2VoxelCPU3d(_Generator):
    """Hard voxels of NumPy arrays, which come and go in ``cumm.tensorview``'s wrapping."""

    def point_to_voxel(self, points: Any, clear_voxels: bool = True) -> tuple[_View, ...]:
        voxels, cells, counts = self._voxelize(points.numpy_view())
        return _View(voxels), _View(cells[:, ::-1].copy()), _View(counts.astype(np.int32))


class VoxelGeneratorV2:
    """spconv 1's hard voxels of NumPy arrays. Its `grid_size` is in the order x, y, z."""

    def __init__(
        self,
        voxel_size: Sequence[float],
        point_cloud_range: Sequence[float],
        max_num_points: int,
        max_voxels: int = 20000,
        full_mean: bool = False,
        block_filtering: bool = False,
        **block_options: Any,
    ) -> None:
        if block_filtering:
            raise NotImplementedError("pointbox has no drop-in for `block_filtering`.")
        self.voxel_size = np.array(voxel_size, np.float32)
        self.point_cloud_range = bounds = np.array(point_cloud_range, np.float32)
        self.grid_size = np.round((bounds[3:] - bounds[:3]) / self.voxel_size).astype(np.int64)
        self.max_num_points_per_voxel, self._max_voxels = int(max_num_points), int(max_voxels)
        self._full_mean = full_mean

    def generate(self, points: Array, max_voxels: int | None = None) -> Any:
        limits = (self.max_num_points_per_voxel, max_voxels or self._max_voxels)
        grid = (self.voxel_size, self.point_cloud_range)
        voxels, cells, counts = pointbox.hard_voxelize(points, *grid, *limits)
        filled = (np.arange(limits[0]) < counts[:, None])[..., None]
        if self._full_mean:
            means = voxels.sum(1, keepdims=True) / counts[:, None, None].astype(voxels.dtype)
            voxels = np.where(filled, voxels, means)
        return {
            "voxels": voxels,
            "coordinates": cells[:, ::-1].copy(),
            "num_points_per_voxel": counts.astype(np.int32),
            "voxel_point_mask": filled.astype(voxels.dtype),
            "voxel_num": len(cells),
        }


class VoxelGenerator(VoxelGeneratorV2):
    """Gives the voxels, their cells and their counts. Spare places hold zeros, as in spconv 1.0."""

    def generate(self, points: Array, max_voxels: int | None = None) -> Any:
        found = super().generate(points, max_voxels)
        return found["voxels"], found["coordinates"], found["num_points_per_voxel"]
