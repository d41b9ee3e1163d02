"""spconv's sparse tensor."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._ops.kernel_maps.spec import KernelMap
from ..._ops.kernel_maps.window import Window


class IndiceData(NamedTuple):
    """What a layer leaves under its ``indice_key``, for later layers."""

    kernel_map: KernelMap[Tensor]
    window: Window
    version: int | None = None
    """That of a submanifold map's cells when it was made, if PyTorch counts their changes."""


class SparseConvTensor:
    """Features on the occupied cells of a batch of grids.

    Args:
        features: ``(N, C)``.
        indices: ``(N, 1 + D)`` int32: the batch index, then the coordinates. -1 is padding.
        spatial_shape: The grid's D sizes.
        batch_size: The number of grids.
        indice_dict: Kernel maps by ``indice_key``. spconv's other arguments have no effect.

    Attributes:
        overflow: None, or after a layer with ``max_cells`` a boolean tensor: whether one of those
            layers had more cells than that. Its features are then NaN.
    """

    _latest: IndiceData | None = None  # of the layer that made it, if the next may share it

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Iterable[Any],
        batch_size: int,
        grid: Tensor | None = None,
        voxel_num: Tensor | None = None,
        indice_dict: dict[Any, IndiceData] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: Any = None,
    ) -> None:
        self._features, self.indices = features, indices
        self.spatial_shape = [int(size) for size in spatial_shape]
        self.batch_size = int(batch_size) if isinstance(batch_size, Tensor) else batch_size
        self.grid, self.voxel_num = grid, voxel_num
        self.indice_dict = {} if indice_dict is None else indice_dict
        self.overflow: Tensor | None = None
        if (
            features.ndim != 2
            or indices.ndim != 2
            or indices.shape[1] != 1 + len(self.spatial_shape)
        ):
            raise ValueError(
                f"For a `spatial_shape` of {self.spatial_shape}, `features` must have shape (N, C) "
                f"and `indices` (N, {1 + len(self.spatial_shape)}), got {tuple(features.shape)} "
                f"and {tuple(indices.shape)}. The first column of `indices` is the batch index."
            )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_latest": None}  # a copy of the indices counts its changes anew

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self._features.shape}]"

    @property
    def features(self) -> Tensor:
        return self._features

    @features.setter
    def features(self, features: Tensor) -> None:
        raise ValueError("`features` cannot be assigned. Write `x = x.replace_feature(features)`.")

    @property
    def spatial_size(self) -> int:
        return math.prod(self.spatial_shape)

    def replace_feature(self, feature: Tensor) -> "SparseConvTensor":
        """A tensor with other features, which shares all else."""
        new = object.__new__(SparseConvTensor)  # the checks would take longer than many a layer
        new._features, new.indices, new.indice_dict = feature, self.indices, self.indice_dict
        new.spatial_shape, new.batch_size = [*self.spatial_shape], self.batch_size
        new.grid, new.voxel_num, new.overflow = self.grid, self.voxel_num, self.overflow
        new._latest = self._latest
        return new

    def shadow_copy(self) -> "SparseConvTensor":
        return self.replace_feature(self._features)

    def select_by_index(self, valid_indices: Tensor) -> "SparseConvTensor":
        """Some of the rows, with no kernel maps."""
        new = self.replace_feature(self._features[valid_indices])
        new.indices, new.indice_dict, new._latest = self.indices[valid_indices], {}, None
        return new

    def find_indice_pair(self, key: Any) -> IndiceData | None:
        return self.indice_dict.get(key)

    @classmethod
    def from_dense(cls, x: Tensor) -> "SparseConvTensor":
        """The cells of a channels-last tensor that are not all zeros."""
        occupied = x.ne(0).any(-1)
        return cls(x[occupied], occupied.nonzero().int(), x.shape[1:-1], x.shape[0])

    def dense(self, channels_first: bool = True) -> Tensor:
        """``(B, C, *spatial_shape)``, with zeros where empty. Rows off the grid are left out."""
        shape, channels = (self.batch_size, *self.spatial_shape), self._features.shape[1]
        rows = self._features.new_zeros(math.prod(shape) + 1, channels)
        rows.index_put_((self.keys(),), self._features)
        grid = rows[:-1].view(*shape, channels)
        return grid.movedim(-1, 1).contiguous() if channels_first else grid

    def keys(self) -> Tensor:
        """Each row's place in the batch of grids, or the number of places if it is in none."""
        shape, columns = (self.batch_size, *self.spatial_shape), self.indices.long().unbind(1)
        keys, inside = columns[0], (self.indices >= 0).all(1) & (columns[0] < shape[0])
        for column, size in zip(columns[1:], shape[1:], strict=True):
            keys, inside = torch.add(column, keys, alpha=size), inside & (column < size)
        return torch.where(inside, keys, math.prod(shape))

    def minus(self) -> "SparseConvTensor":
        return self.replace_feature(-self._features)

    def __add__(self, other: "SparseConvTensor | Tensor") -> "SparseConvTensor":
        values = other.features if isinstance(other, SparseConvTensor) else other
        return self.replace_feature(self._features + values)

    __radd__ = __add__


def sparse_add(*tensors: SparseConvTensor) -> SparseConvTensor:
    """The sum of tensors on one grid, over the union of their cells, which come sorted."""
    first = tensors[0]
    shape = (first.batch_size, *first.spatial_shape)
    for tensor in tensors:
        if (tensor.batch_size, *tensor.spatial_shape) != shape:
            raise ValueError(
                f"Tensors to add must have one batch size and `spatial_shape`, got {shape} and "
                f"{(tensor.batch_size, *tensor.spatial_shape)}."
            )
    keys, rows = torch.cat([tensor.keys() for tensor in tensors]).unique(return_inverse=True)  # type: ignore[no-untyped-call]
    sums = first.features.new_zeros(len(keys), first.features.shape[1])
    for tensor, own in zip(
        tensors, rows.split([len(each.indices) for each in tensors]), strict=True
    ):
        sums = sums.index_add(0, own, tensor.features)  # one at a time, for a fixed order
    inside = keys < math.prod(shape)
    cells = torch.stack(torch.unravel_index(keys[inside], shape), 1).int()
    return SparseConvTensor(sums[inside], cells, first.spatial_shape, first.batch_size)
