"""torchsparse 1.4 and 2.0: rows are x, y, z and batch, in the input's units at every stride."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pointbox import nn
from pointbox.nn.geometry import Kernel

from .._shared.fusion import CONVOLUTIONS, declared
from .._shared.sparse import Sizes, coordinates_of, mirrored, scale_columns
from . import blocks, data
from .conv import ONES, BaseConv3d, Window, convolve, extremes, reach_within
from .points import trilinear_weights
from .tensor import BaseTensor, TensorT


class SparseTensor(BaseTensor):
    axes = slice(0, 3)

    def __init__(self, feats: Any, coords: Any, stride: Any = 1) -> None:
        super().__init__(feats, coords, stride)
        self.cmaps: dict[Sizes, Tensor] = {}
        self.kmaps: dict[Any, Any] = {}

    def like(self, feats: Tensor) -> "SparseTensor":
        new = object.__new__(SparseTensor)
        new.feats, new.coords, new.stride = feats, self.coords, self.stride
        new.cmaps, new.kmaps = self.cmaps, self.kmaps
        return new

    def maps(self) -> dict[Any, Any]:
        return self.kmaps

    def note_output(self) -> None:
        self.cmaps.setdefault(self.stride, self.coords)

    def _cells_of(self, coords: Tensor) -> nn.Coordinates:
        return coordinates_of(coords.roll(1, 1), self.stride)

    def _coords_of(self, cells: nn.Coordinates) -> Tensor:
        coords = cells.cells.roll(-1, 1)
        scale_columns(coords[:, :3], self.stride)
        return coords


class _Geometry(NamedTuple):
    window: Window

    def kernel(self) -> Kernel:
        return self.window.centred()

    def downsample(self, source: nn.Coordinates, spatial_range: Sizes | None) -> nn.Coordinates:
        """Floored cells, or else each cell plus an offset, from the batch's least coordinates."""
        stride = self.window.stride
        if self.window.floors():
            return source.downsample(stride, stride, floor=True)
        low = [-(-at // step) for at, step in zip(extremes(source)[0], stride, strict=True)]
        return reach_within(source, mirrored(self.kernel()), False, tuple(low), None)

    def new_range(self, spatial_range: Sizes | None) -> None:
        return None


def conv3d(
    input: SparseTensor,
    weight: Tensor,
    kernel_size: Any,
    bias: Tensor | None = None,
    stride: Any = 1,
    dilation: Any = 1,
    transposed: bool = False,
) -> SparseTensor:
    geometry = _Geometry(Window.of(kernel_size, stride, dilation))
    return convolve(input, weight, bias, geometry, transposed)


@declared(CONVOLUTIONS)
class Conv3d(BaseConv3d):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        transposed: bool = False,
    ) -> None:
        window = Window.of(kernel_size, stride, dilation)
        pointwise = window.size == ONES
        super().__init__(in_channels, out_channels, window, dilation, bias, transposed, pointwise)

    def convolve(
        self,
        x: TensorT,
        norm: torch.nn.Module | None = None,
        residual: BaseTensor | None = None,
        relu: bool = False,
    ) -> TensorT:
        geometry = _Geometry(self._window())
        return convolve(x, self.kernel, self.bias, geometry, self.transposed, norm, residual, relu)


class SparseConvBlock(blocks.ConvBlock):
    conv = Conv3d


class SparseConvTransposeBlock(blocks.ConvBlock):
    conv, transposed = Conv3d, True


class SparseResBlock(blocks.ResBlock):
    conv = Conv3d


def spdownsample(
    coords: Tensor, stride: Any = 2, kernel_size: Any = 2, tensor_stride: Any = 1
) -> Tensor:
    """The coordinates that a strided convolution outputs."""
    x, window = SparseTensor(coords, coords, tensor_stride), Window.of(kernel_size, stride, 1)
    cells = _Geometry(window).downsample(x.cells(), None)
    x.s = [a * b for a, b in zip(x.s, window.stride, strict=True)]
    return x._coords_of(cells)


def calc_ti_weights(coords: Tensor, idx_query: Tensor, scale: float = 1) -> Tensor:
    """The rows and the result are ``(8, N)``."""
    return trilinear_weights(coords, idx_query.T, scale).T.contiguous()


def sparse_quantize(
    coords: Any, voxel_size: Any = 1, *, return_index: bool = False, return_inverse: bool = False
) -> Any:
    """The least coordinates become zero."""
    return data.quantize(coords, voxel_size, True, return_index, return_inverse)


def sparse_collate(inputs: Sequence[SparseTensor]) -> SparseTensor:
    return data.collate(SparseTensor, inputs)


def sparse_collate_fn(inputs: Sequence[Any]) -> Any:
    return data.collate_fields(SparseTensor, inputs)
