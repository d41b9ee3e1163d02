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
        self._options = (size, bounds, int(max_num_points_per_voxel), int(max_num_voxels))
        self.ndim, self.num_point_features = 3, num_point_features
        self.max_num_points_per_voxel, self.max_num_voxels = self._options[2:]
        pointbox.hard_voxelize(np.empty((0, 3), np.float32), size, bounds, 1, 1)  # checks them
        self.vsize, self.coors_range = size[::-1], bounds[2::-1] + bounds[:2:-1]
        self.grid_size = [round((bounds[at + 3] - bounds[at]) / size[at]) for at in (2, 1, 0)]

    def _voxelize(self, points: Array) -> pointbox.HardVoxels[Array]:
        if points.ndim != 2 or points.shape[1] != self.num_point_features:
            raise ValueError(
                f"`points` must have shape (N, {self.num_point_features}), as `num_point_features` "
                f"says, got {tuple(points.shape)}."
            )
        return pointbox.hard_voxelize(points, *self._options)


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
        size, bounds, _, most = self._options
        voxel = pointbox.voxelize(pc[:, :3], size, bounds, max_voxels=most).voxel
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
