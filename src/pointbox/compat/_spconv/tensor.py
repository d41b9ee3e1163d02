"""spconv's sparse tensor."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

import pointbox
from pointbox import nn
from pointbox.nn.capacities import either, spoil
from pointbox.nn.state import is_readable

_MARGIN = 128  # around a grid that was too small, so that no strided layer crops its cells


class Sites:
    """The cells that some tensors share.

    spconv's ``indices`` may be changed at any time, even through NumPy. So the `coordinates` that a
    layer made, and their kernel maps, serve only until someone has been given the `indices`.
    """

    def __init__(
        self, indices: Tensor | None, coordinates: nn.Coordinates | None, grid: Any = None
    ) -> None:
        self.indices, self.coordinates, self.grid = indices, coordinates, grid

    def cells(self) -> Tensor:
        """For reading only."""
        return self.indices if self.coordinates is None else self.coordinates.cells  # type: ignore[return-value]

    def hand_out(self) -> Tensor:
        if self.coordinates is not None:
            self.indices, self.coordinates = self.coordinates.cells.clone(), None
        return self.cells()


class SparseConvTensor:
    """Features on the occupied cells of a batch of grids.

    Args:
        features: ``(N, C)``.
        indices: ``(N, 1 + D)`` int32: the batch index, then the coordinates. A row with a negative
            batch index is padding.
        spatial_shape: The grid's D sizes. Layers treat it as large enough for every cell.
        batch_size: The number of grids.
        indice_dict: Kernel maps by ``indice_key``. spconv's other arguments have no effect.

    Attributes:
        overflow: None, or after a layer with ``max_cells`` a boolean tensor: whether one of those
            layers had more cells than that. Its features are then NaN.
    """

    thrust_allocator = _timer = force_algo = int8_scale = None

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Iterable[Any],
        batch_size: int,
        grid: Tensor | None = None,
        voxel_num: Tensor | None = None,
        indice_dict: dict[Any, Any] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: Any = None,
    ) -> None:
        self._features, self._sites = features, Sites(indices, None)
        self.spatial_shape = [int(size) for size in spatial_shape]
        self.batch_size = int(batch_size) if isinstance(batch_size, Tensor) else batch_size
        self.grid, self.voxel_num, self.benchmark = grid, voxel_num, benchmark
        self.indice_dict = {} if indice_dict is None else indice_dict
        self.benchmark_record: dict[str, Any] = {}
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

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self._features.shape}]"

    @property
    def features(self) -> Tensor:
        return self._features

    @features.setter
    def features(self, features: Tensor) -> None:
        raise ValueError("`features` cannot be assigned. Write `x = x.replace_feature(features)`.")

    @property
    def indices(self) -> Tensor:
        return self._sites.hand_out()

    @indices.setter
    def indices(self, indices: Tensor) -> None:
        self._sites = Sites(indices, None)

    @property
    def spatial_size(self) -> int:
        return math.prod(self.spatial_shape)

    def replace_feature(self, feature: Tensor) -> "SparseConvTensor":
        """A tensor with other features, which shares all else."""
        new = object.__new__(type(self))  # the checks would take longer than many a layer
        new._features, new._sites, new.indice_dict = feature, self._sites, self.indice_dict
        new.spatial_shape, new.batch_size = [*self.spatial_shape], self.batch_size
        new.grid, new.voxel_num, new.overflow = self.grid, self.voxel_num, self.overflow
        new.benchmark, new.benchmark_record = self.benchmark, self.benchmark_record
        return new

    def shadow_copy(self) -> "SparseConvTensor":
        return self.replace_feature(self._features)

    def select_by_index(self, valid_indices: Tensor) -> "SparseConvTensor":
        """Some of the rows, with no kernel maps."""
        new = self.replace_feature(self._features[valid_indices])
        new.indices, new.indice_dict = self._sites.cells()[valid_indices], {}
        return new

    def find_indice_pair(self, key: Any) -> Any:
        return self.indice_dict.get(key)

    @classmethod
    def from_dense(cls, x: Tensor) -> "SparseConvTensor":
        """The cells of a channels-last tensor that are not all zeros."""
        occupied = x.ne(0).any(-1)
        return cls(x[occupied], occupied.nonzero().int(), x.shape[1:-1], x.shape[0])

    def dense(self, channels_first: bool = True) -> Tensor:
        """``(B, C, *spatial_shape)``, with zeros where empty."""
        coordinates, shape = coordinates_of(self, self.overflow is None), tuple(self.spatial_shape)
        if coordinates.shape != shape:
            try:
                coordinates = coordinates.on_grid(shape)
            except ValueError as error:
                raise ValueError(f"`spatial_shape` is too small for `dense`. {error}") from None
        grid = nn.SparseTensor(self._features, coordinates).dense(channels_first=channels_first)
        return grid if self.overflow is coordinates.overflow else spoil(grid, self.overflow)

    def minus(self) -> "SparseConvTensor":
        return self.replace_feature(-self._features)

    def __add__(self, other: "SparseConvTensor | Tensor") -> "SparseConvTensor":
        values = other.features if isinstance(other, SparseConvTensor) else other
        return self.replace_feature(self._features + values)

    __radd__ = __add__


def coordinates_of(x: SparseConvTensor, wait: bool = True) -> nn.Coordinates:
    """A tensor's cells, on its grid or on a larger one: published models give theirs too small."""
    sites, shape = x._sites, tuple(map(int, x.spatial_shape))
    if sites.coordinates is not None and sites.grid == (x.batch_size, shape):
        return sites.coordinates
    cells = sites.cells()
    if not (wait and is_readable(cells)):
        return nn.Coordinates(cells, batch_size=x.batch_size, shape=shape, wait=wait)
    measured = nn.Coordinates(cells, batch_size=x.batch_size)
    needed = [*map(max, shape, measured.bounds.high)]
    return measured.on_grid(shape if needed == [*shape] else [size + _MARGIN for size in needed])


def placed(x: SparseConvTensor, coordinates: nn.Coordinates) -> SparseConvTensor:
    """`x`, which has just been made, given these cells for its present grid."""
    x._sites = Sites(None, coordinates, (x.batch_size, tuple(x.spatial_shape)))
    x.overflow = either(x.overflow, coordinates.overflow)
    return x


def sparse_add(*tensors: SparseConvTensor) -> SparseConvTensor:
    """The sum of tensors on one grid, over the union of their cells.

    If the longest operand has all those cells, the result has its order and its keys. Otherwise the
    cells are sorted.
    """
    first = tensors[0]
    grid = (first.batch_size, *first.spatial_shape)
    for tensor in tensors:
        if (tensor.batch_size, *tensor.spatial_shape) != grid:
            raise ValueError(
                f"Tensors to add must have one batch size and `spatial_shape`, got {grid} and "
                f"{(tensor.batch_size, *tensor.spatial_shape)}."
            )
    joined = first.replace_feature(torch.cat([each.features for each in tensors]))
    joined.indices = torch.cat([each._sites.cells() for each in tensors])
    cells, longest = coordinates_of(joined), max(tensors, key=lambda each: len(each.features))
    union, own = cells.union(), coordinates_of(longest)
    covers = bool((own.find(union.cells) >= 0).all())
    target = own if covers else union
    sums = pointbox.scatter_points(joined.features, target.find(cells.cells), len(target))
    result = placed((longest if covers else first).replace_feature(sums), target)
    result.indice_dict = longest.indice_dict if covers else {}
    for tensor in tensors:
        result.overflow = either(result.overflow, tensor.overflow)
    return result


sparse_add_hash_based = sparse_add
