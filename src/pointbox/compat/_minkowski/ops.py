"""Joining, pruning and converting tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import pointbox
from pointbox import nn
from pointbox.nn.corners import corner_weights

from .conv import MinkowskiModuleBase
from .manager import floored
from .rows import Rows
from .tensor import SparseTensor, TensorField, input_of, on, union_of

__all__ = [
    "MinkowskiInterpolation",
    "MinkowskiNetwork",
    "MinkowskiPruning",
    "MinkowskiStackCat",
    "MinkowskiStackMean",
    "MinkowskiStackSum",
    "MinkowskiStackVar",
    "MinkowskiToDenseTensor",
    "MinkowskiToFeature",
    "MinkowskiToSparseTensor",
    "MinkowskiUnion",
    "cat",
    "dense_coordinates",
    "mean",
    "sum",
    "to_sparse",
    "to_sparse_all",
    "var",
]


def cat(*sparse_tensors: Any) -> Any:
    """Join the channels of tensors that have one key: several arguments, or one list."""
    return _row_by_row(lambda features: torch.cat(features, 1), sparse_tensors)


def sum(*sparse_tensors: Any) -> Any:
    return _row_by_row(lambda features: torch.stack(features).sum(0), sparse_tensors)


def mean(*sparse_tensors: Any) -> Any:
    return _row_by_row(lambda features: torch.stack(features).mean(0), sparse_tensors)


def var(*sparse_tensors: Any) -> Any:
    return _row_by_row(lambda features: torch.stack(features).var(0, correction=0), sparse_tensors)


def _row_by_row(join: Callable[[list[Tensor]], Tensor], given: Sequence[Any]) -> Any:
    tensors = given[0] if len(given) == 1 and isinstance(given[0], (list, tuple)) else given
    if not tensors or not isinstance(tensors[0], Rows):
        raise TypeError("Give sparse tensors or fields, as several arguments or as one list.")
    return tensors[0].like(join([tensors[0].features_of(each) for each in tensors]))


class MinkowskiStackCat(torch.nn.Sequential):
    """Gives each of its modules the input, and joins their results."""

    join = staticmethod(cat)

    def forward(self, input: Any) -> Any:
        return self.join([module(input) for module in self])


class MinkowskiStackSum(MinkowskiStackCat):
    join = staticmethod(sum)


class MinkowskiStackMean(MinkowskiStackCat):
    join = staticmethod(mean)


class MinkowskiStackVar(MinkowskiStackCat):
    join = staticmethod(var)


class MinkowskiUnion(torch.nn.Module):
    """The sum of tensors, over the union of their cells."""

    def forward(self, *inputs: SparseTensor) -> SparseTensor:
        key, rows = union_of(*[input_of(self, x) for x in inputs])
        manager, features = inputs[0]._manager, torch.cat([x._F for x in inputs])
        total = pointbox.scatter_points(features, torch.cat(rows), manager.size(key))
        return on(manager, key, total)


class MinkowskiPruning(MinkowskiModuleBase):
    """The rows where a boolean mask is true, in their order."""

    def forward(self, input: SparseTensor, mask: Tensor) -> SparseTensor:
        manager = input_of(self, input)._manager
        kept = nn.functional.prune(nn.SparseTensor(input._F, input.cells), mask.to(input.device))
        key = manager.add(kept.coordinates, input.coordinate_key.stride, "pruned")
        return on(manager, key, kept.features)


class MinkowskiInterpolation(MinkowskiModuleBase):
    """`SparseTensor.features_at_coordinates`, perhaps with the pairs of rows and their weights."""

    def __init__(self, return_kernel_map: bool = False, return_weights: bool = False) -> None:
        super().__init__()
        self.return_kernel_map, self.return_weights = return_kernel_map, return_weights

    def forward(self, input: SparseTensor, tfield: Tensor) -> Any:
        features = input_of(self, input).features_at_coordinates(tfield)
        if not (self.return_kernel_map or self.return_weights):
            return features
        points = input.positions_of(tfield)
        rows = input.cells.find(lowest := floored(points), 2)
        found = rows >= 0
        pairs = rows[found].int(), found.nonzero()[:, 0].int()
        weights = corner_weights((points - lowest)[:, 1:])[found]
        return features, *[pairs] * self.return_kernel_map, *[weights] * self.return_weights


def dense_coordinates(shape: Sequence[int]) -> Tensor:
    """Every cell of a ``(B, C, *sizes)`` tensor, in its order."""
    return torch.ones(shape[0], *shape[2:], dtype=torch.bool).nonzero().int()


def to_sparse(
    x: Tensor, format: str | None = None, coordinates: Any = None, device: Any = None
) -> SparseTensor:
    """The cells with a feature that is not zero. A `format` such as BXXC places the channels."""
    if format is not None and (len(format), format[:1], format.count("C")) != (x.ndim, "B", 1):
        raise ValueError(
            f"`format` must have a letter for each of {x.ndim} axes, with B first and one C, got "
            f"{format!r}."
        )
    values = x.movedim(1 if format is None else format.index("C"), -1)
    occupied = (values != 0).any(-1)
    return SparseTensor(values[occupied], occupied.nonzero().int(), device=device)


def to_sparse_all(dense_tensor: Tensor, coordinates: Tensor | None = None) -> SparseTensor:
    cells = dense_coordinates(dense_tensor.shape) if coordinates is None else coordinates
    features = dense_tensor.movedim(1, -1).flatten(0, -2)
    return SparseTensor(features, cells, device=dense_tensor.device)


class MinkowskiToSparseTensor(MinkowskiModuleBase):
    def __init__(self, remove_zeros: bool = True, coordinates: Tensor | None = None) -> None:
        super().__init__()
        self.remove_zeros, self.coordinates = remove_zeros, coordinates

    def forward(self, input: TensorField | Tensor) -> SparseTensor:
        if isinstance(input, TensorField):
            return input.sparse()
        if self.remove_zeros and self.coordinates is not None:  # as in the library
            return to_sparse(input)
        return to_sparse_all(input, self.coordinates)


class MinkowskiToDenseTensor(MinkowskiModuleBase):
    def __init__(self, shape: Sequence[int] | None = None) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, input: SparseTensor) -> Tensor:
        return input_of(self, input).dense(self.shape)[0]


class MinkowskiToFeature(MinkowskiModuleBase):
    def forward(self, x: Rows) -> Tensor:
        return x.F


class MinkowskiNetwork(torch.nn.Module):
    def __init__(self, D: int) -> None:
        super().__init__()
        self.D = D
