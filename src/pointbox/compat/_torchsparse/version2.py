"""torchsparse 2.1: rows are batch, x, y and z, and a strided tensor counts in its own grid."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import pointbox
from pointbox import nn
from pointbox.nn.functional import conv_features
from pointbox.nn.geometry import Kernel

from .._shared import checks
from .._shared.fusion import CONVOLUTIONS, declared
from .._shared.sparse import Sizes, as_sizes, coordinates_of, mirrored
from . import blocks, data
from .config import modes
from .conv import ONES, ZEROS, BaseConv3d, Window, convolve, extremes, map_between, reach_within
from .points import trilinear_weights
from .tensor import BaseTensor, TensorT


class TensorCache:
    def __init__(self) -> None:
        self.cmaps: dict[Sizes, tuple[Tensor, Sizes | None]] = {}
        self.kmaps: dict[Any, Any] = {}
        self.hashmaps: dict[Any, Any] = {}


class SparseTensor(BaseTensor):
    """A `spatial_range` is the number of samples, and then the grid's three sizes."""

    axes = slice(1, 4)

    def __init__(self, feats: Any, coords: Any, stride: Any = 1, spatial_range: Any = None) -> None:
        super().__init__(feats, coords, stride)
        if spatial_range is not None:
            self.spatial_range = as_sizes("spatial_range", spatial_range, len(spatial_range), 0)
        self._caches = TensorCache()

    def like(self, feats: Tensor) -> "SparseTensor":
        new = object.__new__(SparseTensor)
        new.feats, new.coords, new.stride = feats, self.coords, self.stride
        new.spatial_range, new._caches = self.spatial_range, self._caches
        return new

    def maps(self) -> dict[Any, Any]:
        return self._caches.kmaps

    def note_output(self) -> None:
        self._caches.cmaps.setdefault(self.stride, (self.coords, self.spatial_range))

    def _cells_of(self, coords: Tensor) -> nn.Coordinates:
        return coordinates_of(coords, ONES)

    def _coords_of(self, cells: nn.Coordinates) -> Tensor:
        return cells.cells.clone()

    def dense(self) -> Tensor:
        """``(*spatial_range, C)``."""
        if self.spatial_range is None:
            raise ValueError("`dense` needs a tensor with a `spatial_range`.")
        return to_dense(self.feats, self.coords, self.spatial_range)


def to_dense(feats: Tensor, coords: Tensor, spatial_range: Sequence[int]) -> Tensor:
    cells = nn.Coordinates(coords, batch_size=spatial_range[0], shape=_grid(spatial_range))
    return nn.SparseTensor(feats, cells).dense(channels_first=False)


def generative_add(a: SparseTensor, b: SparseTensor) -> SparseTensor:
    """The sum over the sorted union. The tensor with more rows gives its stride and caches."""
    a, b = (a, b) if len(a.feats) >= len(b.feats) else (b, a)
    union = a.cells().union(b.cells())
    rows = union.find(torch.cat([a.cells().cells, b.cells().cells]))
    total = pointbox.scatter_points(torch.cat([a.feats, b.feats]), rows, len(union))
    return a.moved_to(union, a.stride, total)


def _grid(spatial_range: Sequence[int]) -> Sizes:
    if len(spatial_range) != 4:
        raise ValueError(
            f"`spatial_range` must be the number of samples and three sizes, got {spatial_range}."
        )
    return tuple(spatial_range[1:])


class _Geometry(NamedTuple):
    """The default mode imitates a dense layer. In ``hashmap`` mode a kernel is always centred."""

    window: Window
    padding: Sizes
    kmap_mode: str
    downsample_mode: str
    allows_negatives: bool

    def kernel(self) -> Kernel:
        size, stride, _ = self.window
        checks.choice("kmap_mode", self.kmap_mode, ("hashmap_on_the_fly", "hashmap"))
        checks.choice("downsample_mode", self.downsample_mode, ("spconv", "minkowski"))
        if self.kmap_mode == "hashmap" or (stride == ONES and math.prod(size) % 2):
            return self.window.centred()
        return Kernel(size, stride, ZEROS if stride == ONES else self.padding, ONES)

    def downsample(self, source: nn.Coordinates, spatial_range: Sizes | None) -> nn.Coordinates:
        size, stride, _ = self.window
        floors = self.window.floors() or self.downsample_mode == "minkowski"
        if self.kmap_mode == "hashmap" and floors:
            return source.downsample(stride, stride, floor=True)
        low: Sizes = ZEROS
        if self.allows_negatives:
            axes = zip(extremes(source)[0], size, stride, self.padding, strict=True)
            low = tuple([int((at - 2 * p + k - 1) / s) for at, k, s, p in axes])
        grid = _grid(spatial_range) if spatial_range else [at + 1 for at in extremes(source)[1]]
        kernel = Kernel(size, stride, self.padding, ONES)
        return reach_within(source, kernel, False, low, self._new_grid(grid))

    def new_range(self, spatial_range: Sizes | None) -> Sizes | None:
        return spatial_range and (spatial_range[0], *self._new_grid(_grid(spatial_range)))

    def _new_grid(self, grid: Sequence[int]) -> Sizes:
        axes = zip(grid, self.window.size, self.window.stride, self.padding, strict=True)
        return tuple([(n + 2 * p - k) // s + 1 for n, k, s, p in axes])


def _generate(
    x: TensorT,
    kernel: Tensor,
    bias: Tensor | None,
    window: Window,
    norm: torch.nn.Module | None = None,
    added: Tensor | None = None,
    relu: bool = False,
) -> TensorT:
    """Outputs each cell times the stride plus an offset, and reads the scaled cells around that."""
    source, centred, spatial_range = x.cells(), window.centred(), x.spatial_range
    grid = None
    if spatial_range is not None:
        grid = tuple([n * s for n, s in zip(_grid(spatial_range), window.stride, strict=True)])
    target = reach_within(source, centred, True, ZEROS, grid)
    kernel_map = map_between(source, target, mirrored(centred), True)
    flipped = kernel.flip(0) if kernel.ndim > 2 else kernel
    feats = conv_features(x.feats, flipped, bias, kernel_map, 1, norm, added, relu, taps_first=True)
    stride = tuple([a // b for a, b in zip(x.stride, window.stride, strict=True)])
    out = x.moved_to(target, stride, feats)
    out.spatial_range = spatial_range and grid and (spatial_range[0], *grid)
    out.note_output()
    return out


def conv3d(
    input: SparseTensor,
    weight: Tensor,
    kernel_size: Any,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    config: Mapping[str, Any] | None = None,
    transposed: bool = False,
    generative: bool = False,
    training: bool = False,
) -> SparseTensor:
    window, padding = Window.of(kernel_size, stride, dilation), as_sizes("padding", padding, 3, 0)
    if transposed and generative:
        return _generate(input, weight, bias, window)
    geometry = _Geometry(window, padding, *modes(config))
    return convolve(input, weight, bias, geometry, transposed)


@declared(CONVOLUTIONS)
class Conv3d(BaseConv3d):
    """An odd axis with no stride pads itself, whatever the `padding`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        bias: bool = False,
        transposed: bool = False,
        generative: bool = False,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        if generative and not transposed:
            raise ValueError("A `generative` convolution must be `transposed` too.")
        window = Window.of(kernel_size, stride, dilation)
        pointwise = window.size == window.stride == ONES
        super().__init__(in_channels, out_channels, window, dilation, bias, transposed, pointwise)
        axes = zip(window.size, window.stride, as_sizes("padding", padding, 3, 0), strict=True)
        self.padding = tuple([k // 2 if k % 2 and s == 1 else p for k, s, p in axes])
        self.generative, self._config = generative and not pointwise, config

    def convolve(
        self,
        x: TensorT,
        norm: torch.nn.Module | None = None,
        residual: BaseTensor | None = None,
        relu: bool = False,
    ) -> TensorT:
        if self.generative:
            added = None if residual is None else residual.feats
            return _generate(x, self.kernel, self.bias, self._window(), norm, added, relu)
        geometry = _Geometry(self._window(), self.padding, *modes(self._config))
        return convolve(x, self.kernel, self.bias, geometry, self.transposed, norm, residual, relu)


class SparseConvBlock(blocks.ConvBlock):
    conv = Conv3d


class SparseConvTransposeBlock(blocks.ConvBlock):
    conv, transposed = Conv3d, True


class SparseResBlock(blocks.ResBlock):
    conv = Conv3d


def calc_ti_weights(coords: Tensor, idx_query: Tensor, scale: float = 1) -> Tensor:
    """The rows and the result are ``(N, 8)``."""
    return trilinear_weights(coords, idx_query, scale)


def sparse_quantize(
    coords: Any, voxel_size: Any = 1, *, return_index: bool = False, return_inverse: bool = False
) -> Any:
    return data.quantize(coords, voxel_size, False, return_index, return_inverse)


def sparse_collate(inputs: Sequence[SparseTensor]) -> SparseTensor:
    return data.collate(SparseTensor, inputs)


def sparse_collate_fn(inputs: Sequence[Any]) -> Any:
    return data.collate_fields(SparseTensor, inputs)
