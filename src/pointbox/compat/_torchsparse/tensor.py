"""What the two versions' tensors have in common."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from pointbox import nn

from .._shared.sparse import Sizes, as_sizes

TensorT = TypeVar("TensorT", bound="BaseTensor")
_UNKNOWN = (object(), None, None)


class BaseTensor:
    """It stores what it is given, and programs assign to all of it.

    Programs also hand a tensor's ``kmaps`` on to those that they make from it. So that is where the
    `nn.Coordinates` of each tensor of coordinates are found again.
    """

    axes: ClassVar[slice]
    """The columns of x, y and z."""
    spatial_range: Sizes | None = None

    def __init__(self, feats: Any, coords: Any, stride: Any = 1) -> None:
        self.feats, self.coords, self.s = feats, coords, stride

    F = property(lambda self: self.feats, lambda self, feats: setattr(self, "feats", feats))
    C = property(lambda self: self.coords, lambda self, coords: setattr(self, "coords", coords))

    @property
    def s(self) -> Sizes:
        return self.stride

    @s.setter
    def s(self, stride: Any) -> None:
        self.stride = as_sizes("stride", stride, 3, 0)

    def to(self: TensorT, device: Any, non_blocking: bool = True) -> TensorT:
        """In place, as are the next four. A copy to the host is complete when this returns."""
        non_blocking = non_blocking and self.feats.device.type == "cpu"
        self.coords = self.coords.to(device, non_blocking=non_blocking)
        self.feats = self.feats.to(device, non_blocking=non_blocking)
        return self

    def cpu(self: TensorT) -> TensorT:
        return self.to("cpu")

    def cuda(self: TensorT) -> TensorT:
        self.coords, self.feats = self.coords.cuda(), self.feats.cuda()
        return self

    def half(self: TensorT) -> TensorT:
        self.feats = self.feats.half()
        return self

    def detach(self: TensorT) -> TensorT:
        self.feats = self.feats.detach()
        return self

    def __add__(self: TensorT, other: "BaseTensor") -> TensorT:
        """Row by row, whatever the coordinates."""
        return self.like(self.feats + other.feats)

    def like(self: TensorT, feats: Tensor) -> TensorT:
        """Other features on the same rows, with the same caches."""
        raise NotImplementedError

    def maps(self) -> dict[Any, Any]:
        """The ``kmaps``."""
        raise NotImplementedError

    def note_output(self) -> None:
        """Enter a convolution's output in the ``cmaps``, which only programs read."""
        raise NotImplementedError

    def _cells_of(self, coords: Tensor) -> nn.Coordinates:
        raise NotImplementedError

    def _coords_of(self, cells: nn.Coordinates) -> Tensor:
        raise NotImplementedError

    def cells(self) -> nn.Coordinates:
        """The coordinates: batch first, and counted in this tensor's own grid."""
        coords = self.coords
        seen, version, cells = self.maps().get((id(coords), self.stride), _UNKNOWN)
        if seen is coords and (version is None or version == coords._version):
            return cells  # type: ignore[no-any-return]
        if not isinstance(coords, Tensor):
            raise TypeError(f"`coords` must be a tensor, got {type(coords).__name__}.")
        if coords.ndim != 2 or coords.shape[1] != 4:
            order = "batch, x, y, z" if self.axes.start else "x, y, z, batch"
            raise ValueError(f"`coords` must be (N, 4): {order}. Got {tuple(coords.shape)}.")
        return self._keep(self._cells_of(coords))

    def moved_to(self: TensorT, cells: nn.Coordinates, stride: Sizes, feats: Tensor) -> TensorT:
        """A tensor on other cells, with the same caches."""
        new = self.like(feats)
        new.stride = stride
        new.coords = new._coords_of(cells)
        new._keep(cells)
        return new

    def _keep(self, cells: nn.Coordinates) -> nn.Coordinates:
        coords = self.coords
        version = None if coords.is_inference() else coords._version
        self.maps()[id(coords), self.stride] = coords, version, cells
        return cells


class PointTensor:
    """Features on points, with places for what a program derives from them."""

    def __init__(self, feats: Any, coords: Any, idx_query: Any = None, weights: Any = None) -> None:
        self.F, self.C = feats, coords
        self.idx_query = {} if idx_query is None else idx_query
        self.weights = {} if weights is None else weights
        self.additional_features: dict[str, Any] = {"idx_query": {}, "counts": {}}

    def to(self, device: Any, non_blocking: bool = True) -> "PointTensor":
        non_blocking = non_blocking and self.F.device.type == "cpu"
        self.F, self.C = (each.to(device, non_blocking=non_blocking) for each in (self.F, self.C))
        return self

    def cuda(self) -> "PointTensor":
        self.F, self.C = self.F.cuda(), self.C.cuda()
        return self

    def detach(self) -> "PointTensor":
        self.F, self.C = self.F.detach(), self.C.detach()
        return self

    def __add__(self, other: "PointTensor") -> "PointTensor":
        total = PointTensor(self.F + other.F, self.C, self.idx_query, self.weights)
        total.additional_features = self.additional_features
        return total


def cat(inputs: Sequence[TensorT]) -> TensorT:
    """Join channels row by row. As in the library, the result has no ``spatial_range``."""
    joined = inputs[0].like(torch.cat([each.feats for each in inputs], 1))
    joined.spatial_range = None
    return joined


def fapply(input: TensorT, fn: Callable[..., Tensor], *args: Any, **kwargs: Any) -> TensorT:
    return input.like(fn(input.feats, *args, **kwargs))
