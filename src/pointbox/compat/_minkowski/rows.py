"""What sparse tensors and fields have in common: rows of features under a manager's key."""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from .manager import CoordinateManager, CoordinateMapKey
from .options import SparseTensorQuantizationMode

RowsT = TypeVar("RowsT", bound="Rows")
Operation = Callable[[Any, Any], Any]


class Rows:
    """Its private attributes have the library's names, since programs use them."""

    _F: Tensor
    _C: Tensor | None = None
    _manager: CoordinateManager
    coordinate_key: CoordinateMapKey
    quantization_mode: SparseTensorQuantizationMode

    def like(self: RowsT, features: Tensor) -> RowsT:
        """Other features on the same rows."""
        raise NotImplementedError

    def _read_coordinates(self) -> Tensor:
        raise NotImplementedError

    def _batch_size(self) -> int:
        raise NotImplementedError

    @property
    def C(self) -> Tensor:
        if self._C is None:
            self._C = self._read_coordinates()
        return self._C

    @property
    def F(self) -> Tensor:
        return self._F

    coordinates, features = C, F
    coordinate_manager = property(lambda self: self._manager)
    tensor_stride = property(lambda self: [*self.coordinate_key.stride])
    D = _D = dimension = property(lambda self: self._manager.D)
    shape = property(lambda self: self._F.shape)
    device = property(lambda self: self._F.device)
    dtype = property(lambda self: self._F.dtype)
    requires_grad = property(lambda self: self._F.requires_grad)

    def __len__(self) -> int:
        return self._F.shape[0]

    def __repr__(self) -> str:
        fields = f"coordinates={self.C}\n  features={self._F}\n  {self.coordinate_key}"
        return f"{type(self).__name__}(\n  {fields}\n  spatial dimension={self.D})"

    def size(self) -> torch.Size:
        return self._F.size()

    def get_device(self) -> int:
        return self._F.get_device()

    def requires_grad_(self: RowsT, requires_grad: bool = True) -> RowsT:
        self._F.requires_grad_(requires_grad)
        return self

    def float(self: RowsT) -> RowsT:
        """In place, as are `double` and `detach`."""
        self._F = self._F.float()
        return self

    def double(self: RowsT) -> RowsT:
        self._F = self._F.double()
        return self

    def detach(self: RowsT) -> RowsT:
        self._F = self._F.detach()
        return self

    @property
    def decomposition_permutations(self) -> list[Tensor]:
        """Each sample's rows, by its batch index."""
        samples = self.C[:, 0].long()
        counts = samples.bincount(minlength=self._batch_size())
        return [*samples.argsort(stable=True).split(counts.tolist())]  # type: ignore[no-untyped-call]

    _batchwise_row_indices = _sorted_batchwise_row_indices = decomposition_permutations

    @property
    def decomposed_coordinates(self) -> list[Tensor]:
        return [self.C[rows, 1:] for rows in self.decomposition_permutations]

    @property
    def decomposed_features(self) -> list[Tensor]:
        return [self._F[rows] for rows in self.decomposition_permutations]

    @property
    def decomposed_coordinates_and_features(self) -> tuple[list[Tensor], list[Tensor]]:
        return self.decomposed_coordinates, self.decomposed_features

    def coordinates_at(self, batch_index: int) -> Tensor:
        return self.C[self.C[:, 0] == batch_index, 1:]

    def features_at(self, batch_index: int) -> Tensor:
        return self._F[self.C[:, 0] == batch_index]

    def coordinates_and_features_at(self, batch_index: int) -> tuple[Tensor, Tensor]:
        return self.coordinates_at(batch_index), self.features_at(batch_index)

    def check_manager(self, other: Any) -> None:
        if not isinstance(other, Rows):
            raise TypeError(f"Expected a SparseTensor or TensorField, got {type(other).__name__}.")
        if other._manager is not self._manager:
            raise ValueError(
                "These tensors have different coordinate managers. Make one with the other's, as "
                "in `SparseTensor(features, coordinates, coordinate_manager=x.coordinate_manager)`."
            )

    def features_of(self, other: Any) -> Tensor:
        """The features of a tensor that must have the same manager and key."""
        self.check_manager(other)
        if other.coordinate_key != self.coordinate_key:
            raise ValueError(
                f"These tensors must have one key, got {self.coordinate_key} and "
                f"{other.coordinate_key}. To put features on a tensor's rows, give its "
                f"`coordinate_map_key` and `coordinate_manager`."
            )
        return other._F  # type: ignore[no-any-return]

    def _combine(self: RowsT, operation: Operation, other: Any) -> RowsT:
        return self.like(operation(self._F, self._operand(other)))

    def _update(self: RowsT, operation: Operation, other: Any) -> RowsT:
        self._F = operation(self._F, self._operand(other))
        return self

    def _operand(self, other: Any) -> Any:
        return self.features_of(other) if isinstance(other, Rows) else other

    def __add__(self: RowsT, other: Any) -> RowsT:
        return self._combine(operator.add, other)

    def __sub__(self: RowsT, other: Any) -> RowsT:
        return self._combine(operator.sub, other)

    def __mul__(self: RowsT, other: Any) -> RowsT:
        return self._combine(operator.mul, other)

    def __truediv__(self: RowsT, other: Any) -> RowsT:
        return self._combine(operator.truediv, other)

    def __iadd__(self: RowsT, other: Any) -> RowsT:
        return self._update(operator.iadd, other)

    def __isub__(self: RowsT, other: Any) -> RowsT:
        return self._update(operator.isub, other)

    def __imul__(self: RowsT, other: Any) -> RowsT:
        return self._update(operator.imul, other)


def checked_features(features: Any, rows: Tensor) -> Tensor:
    if not isinstance(features, Tensor):
        raise TypeError(f"`features` must be a tensor, got {type(features).__name__}.")
    if features.ndim != 2 or features.shape[0] != rows.shape[0]:
        raise ValueError(
            f"`features` must have shape ({rows.shape[0]}, C), a row for each coordinate, got "
            f"{tuple(features.shape)}."
        )
    if features.device != rows.device:
        raise ValueError(
            f"`features` must be on {rows.device} like the coordinates, got {features.device}."
        )
    return features
