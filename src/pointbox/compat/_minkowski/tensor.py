"""Features on cells, and features on points."""

from itertools import product
from typing import Any

import torch
from torch import Tensor

import pointbox
from pointbox import nn
from pointbox.nn.corners import corner_weights

from .._shared.sparse import as_sizes, in_cells, in_input_units
from .manager import CoordinateManager, CoordinateMapKey, Firsts, floored, manager_for
from .options import SparseTensorQuantizationMode as Mode
from .rows import Operation, Rows, checked_features

__all__ = ["SparseTensor", "TensorField"]

_REDUCTIONS = {Mode.UNWEIGHTED_AVERAGE: "mean", Mode.UNWEIGHTED_SUM: "sum", Mode.MAX_POOL: "max"}


class SparseTensor(Rows):
    """Repeated coordinates become one row, where they first appear, by the `quantization_mode`.

    `allocator_type` and `minkowski_algorithm` only tune the library, and have no effect.
    """

    quantization_mode = Mode.RANDOM_SUBSAMPLE
    unique_index: Tensor
    inverse_mapping: Tensor

    def __init__(
        self,
        features: Tensor,
        coordinates: Tensor | None = None,
        tensor_stride: Any = 1,
        coordinate_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: Mode = Mode.RANDOM_SUBSAMPLE,
        allocator_type: Any = None,
        minkowski_algorithm: Any = None,
        requires_grad: bool | None = None,
        device: Any = None,
    ) -> None:
        self._manager = _manager_of(coordinates, coordinate_map_key, coordinate_manager)
        self.quantization_mode = Mode(quantization_mode)
        features = _moved(features, device)
        if coordinate_map_key is None:
            rows = _moved(coordinates, device)
            checked_features(features, rows)
            coordinate_map_key, firsts = self._manager.insert_and_map(rows, tensor_stride)
            self.unique_index, self.inverse_mapping = firsts
            features = _quantized(features, firsts, self.quantization_mode)
        self.coordinate_key = coordinate_map_key
        self._F = checked_features(features, self._manager.held(coordinate_map_key).cells)
        if requires_grad is not None:
            self._F.requires_grad_(requires_grad)

    coordinate_map_key = property(lambda self: self.coordinate_key)

    @property
    def cells(self) -> nn.Coordinates:
        return self._manager.cells(self.coordinate_key)

    def like(self, features: Tensor) -> "SparseTensor":
        return on(self._manager, self.coordinate_key, features)

    def _read_coordinates(self) -> Tensor:
        return self._manager.get_coordinates(self.coordinate_key)

    def _batch_size(self) -> int:
        return self._manager.held(self.coordinate_key).batch_size

    def _combine(self, operation: Operation, other: Any) -> "SparseTensor":
        """On a union, rows that only this tensor has are left as they are."""
        if not isinstance(other, SparseTensor) or other.coordinate_key == self.coordinate_key:
            return super()._combine(operation, other)
        key, (ours, theirs) = union_of(self, other)
        dtype = torch.promote_types(self.dtype, other.dtype)
        features = self._F.new_zeros((self._manager.size(key), self._F.shape[1]), dtype=dtype)
        features = features.index_copy_(0, ours, self._F.to(dtype))
        combined = operation(features.index_select(0, theirs), other._F)
        return on(self._manager, key, features.index_copy_(0, theirs, combined))

    def dense(
        self, shape: Any = None, min_coordinate: Any = None, contract_stride: bool = True
    ) -> tuple[Tensor, Tensor, Tensor]:
        """``(B, C, *sizes)``, the least coordinates and the stride.

        The grid starts at `min_coordinate`, or else at zero, whatever least coordinates are given.
        """
        stride, rows = self.coordinate_key.stride, self.C
        if min_coordinate is None:
            corner = rows[:, 1:].amin(0, keepdim=True) if len(rows) else rows.new_zeros(1, self.D)
        else:
            least = as_sizes("min_coordinate", min_coordinate, self.D, -(2**31))
            if any(step and at % step for at, step in zip(least, stride, strict=True)):
                raise ValueError(
                    f"`min_coordinate` must be a multiple of the stride {stride}, got {least}."
                )
            corner = rows.new_tensor([least])
            rows = rows - rows.new_tensor([0, *least])
        if (rows < 0).any():
            raise ValueError(
                f"`dense` needs a `min_coordinate` of at most {self.C[:, 1:].amin(0).tolist()}, "
                f"the tensor's least coordinates."
            )
        rows = in_cells(rows, stride) if contract_stride else rows
        if shape is None and not len(rows):
            raise ValueError("`dense` needs a `shape` for a tensor with no rows.")
        batch_size, *grid = (rows.amax(0) + 1).tolist() if shape is None else (shape[0], *shape[2:])
        cells = nn.Coordinates(rows, batch_size=batch_size, shape=grid)
        cells.distinct = True
        return nn.SparseTensor(self._F, cells).dense(), corner, torch.IntTensor(stride)

    def features_at_coordinates(self, query_coordinates: Tensor) -> Tensor:
        """Blends the cells around ``(Q, 1 + D)`` positions. Empty ones count as zeros."""
        points = self.positions_of(query_coordinates)
        return nn.functional.interpolate(nn.SparseTensor(self._F, self.cells), points)

    def positions_of(self, points: Tensor) -> Tensor:
        """Positions in the input's units, as floats in cells."""
        if points.ndim != 2 or points.shape[1] != 1 + self.D:
            raise ValueError(
                f"Positions must have shape (Q, {1 + self.D}): the batch index, then the tensor's "
                f"{self.D} axes. Got {tuple(points.shape)}."
            )
        wide = torch.promote_types(points.dtype, torch.float32)
        return in_cells(points.detach().to(wide), self.coordinate_key.stride)

    def interpolate(self, X: "TensorField") -> "TensorField":
        return X.like(self.features_at_coordinates(X.C))

    def slice(self, X: "TensorField | SparseTensor") -> "TensorField":
        """For each point that `X` was made from, its enclosing cell's features, or else zeros."""
        field = self._field_of(X)
        rows = field.inverse_mapping(self.coordinate_key)
        return field.like(pointbox.gather_points(self._F, rows))

    def cat_slice(self, X: "TensorField | SparseTensor") -> "TensorField":
        field = self._field_of(X)
        return field.like(torch.cat([self.slice(field).F, field.F], 1))

    def _field_of(self, source: "TensorField | SparseTensor") -> "TensorField":
        self.check_manager(source)
        if isinstance(source, TensorField):
            return source
        if not hasattr(source, "inverse_mapping"):
            raise ValueError("A slice needs a field, or a tensor that was made from coordinates.")
        rows = source.inverse_mapping
        features = pointbox.gather_points(source.F, rows)
        return TensorField(features, source.C[rows], coordinate_manager=self._manager)


class TensorField(Rows):
    """Features on points, whose coordinates are floats."""

    def __init__(
        self,
        features: Tensor,
        coordinates: Tensor | None = None,
        tensor_stride: Any = 1,
        coordinate_field_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: Mode = Mode.UNWEIGHTED_AVERAGE,
        allocator_type: Any = None,
        minkowski_algorithm: Any = None,
        requires_grad: bool | None = None,
        device: Any = None,
    ) -> None:
        self._manager = _manager_of(coordinates, coordinate_field_map_key, coordinate_manager)
        self.quantization_mode = Mode(quantization_mode)
        self.coordinate_key = coordinate_field_map_key or self._manager.insert_field(
            _moved(coordinates, device), tensor_stride
        )
        self._F = checked_features(_moved(features, device), self.C)
        if requires_grad is not None:
            self._F.requires_grad_(requires_grad)

    coordinate_field_map_key = property(lambda self: self.coordinate_key)

    def like(self, features: Tensor) -> "TensorField":
        key, manager = self.coordinate_key, self._manager
        return TensorField(features, None, 1, key, manager, self.quantization_mode)

    def _read_coordinates(self) -> Tensor:
        return self._manager.get_coordinate_field(self.coordinate_key)

    def _batch_size(self) -> int:
        return 0  # as many as its rows name

    def sparse(
        self,
        tensor_stride: Any = 1,
        coordinate_map_key: CoordinateMapKey | None = None,
        quantization_mode: Mode | None = None,
    ) -> SparseTensor:
        """Pools the points in their cells: new ones, or those of a key."""
        mode, key = Mode(quantization_mode or self.quantization_mode), coordinate_map_key
        if key is None:
            stride = as_sizes("tensor_stride", tensor_stride, self.D)
            rows = in_input_units(in_cells(floored(self.C), stride), stride)
            key, firsts = self._manager.insert_and_map(rows, stride)
        else:
            owners, size = self.inverse_mapping(key), self._manager.size(key)
            after = torch.arange(1, len(owners) + 1, device=owners.device)[:, None]
            first = pointbox.scatter_points(after, owners, size, reduce="min")[:, 0] - 1
            firsts = Firsts(first, owners)
        return on(self._manager, key, _quantized(self._F, firsts, mode, coordinate_map_key is None))

    def splat(self) -> SparseTensor:
        """Spreads each point over the cells around it, by the weights of linear interpolation."""
        lowest = floored(self.C)
        offsets = lowest.new_tensor([(0, *corner) for corner in product((0, 1), repeat=self.D)])
        key, (_, rows) = self._manager.insert_and_map((lowest[:, None] + offsets).flatten(0, 1))
        weights = corner_weights((self.C.detach() - lowest)[:, 1:])
        parts = (weights[:, :, None] * self._F[:, None]).flatten(0, 1)
        features = pointbox.scatter_points(parts, rows, self._manager.size(key))
        return on(self._manager, key, features.to(self.dtype))

    def inverse_mapping(self, sparse_tensor_map_key: CoordinateMapKey) -> Tensor:
        return self._manager.rows_of(sparse_tensor_map_key, self.C)


def on(manager: CoordinateManager, key: CoordinateMapKey, features: Tensor) -> SparseTensor:
    """A layer's result, which needs no checks."""
    result = object.__new__(SparseTensor)
    result._F, result._manager, result.coordinate_key = features, manager, key
    return result


def input_of(layer: object, x: Any, dimension: int | None = None) -> SparseTensor:
    """A layer's input, checked."""
    if not isinstance(x, SparseTensor):
        raise TypeError(f"{type(layer).__name__} takes a SparseTensor, got {type(x).__name__}.")
    if dimension is not None and dimension != x._manager.D:
        raise ValueError(
            f"{type(layer).__name__} has `dimension` {dimension}, got coordinates with {x.D} axes "
            f"after the batch index."
        )
    return x


def union_of(first: SparseTensor, *others: SparseTensor) -> tuple[CoordinateMapKey, list[Tensor]]:
    """The key of a new union, and each tensor's rows in it."""
    for other in others:
        first.check_manager(other)
        if other.tensor_stride != first.tensor_stride:
            raise ValueError(
                f"Tensors to join must have one tensor stride, got {first.tensor_stride} and "
                f"{other.tensor_stride}."
            )
    union = first.cells.union(*[other.cells for other in others])
    key = first._manager.add(union, first.coordinate_key.stride, "union")
    return key, [union.find(each.cells.cells) for each in (first, *others)]


def _manager_of(
    coordinates: Any, key: CoordinateMapKey | None, manager: CoordinateManager | None
) -> CoordinateManager:
    if key is not None and (manager is None or coordinates is not None):
        raise ValueError("A key needs its `coordinate_manager`, and takes no `coordinates`.")
    if key is None and not isinstance(coordinates, Tensor):
        raise TypeError(
            f"Give `coordinates` as a tensor, or else a key and its manager. Got "
            f"{type(coordinates).__name__}."
        )
    return manager or manager_for(coordinates)


def _moved(tensor: Any, device: Any) -> Any:
    return tensor.to(device) if device is not None and isinstance(tensor, Tensor) else tensor


def _quantized(features: Tensor, firsts: Firsts, mode: Mode, in_order: bool = True) -> Tensor:
    """One row for each cell. `in_order` says that cells are listed as they first appear."""
    size = len(firsts.unique_index)
    if in_order and size == len(features):
        return features
    if mode is Mode.RANDOM_SUBSAMPLE:
        return pointbox.gather_points(features, firsts.unique_index)
    if mode not in _REDUCTIONS:
        raise ValueError(f"{mode} cannot turn {len(features)} rows into {size} distinct cells.")
    return pointbox.scatter_points(features, firsts.inverse_mapping, size, reduce=_REDUCTIONS[mode])
