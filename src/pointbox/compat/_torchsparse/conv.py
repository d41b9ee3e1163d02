"""Convolution. The versions differ only in their `Geometry`."""

import math
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from pointbox import nn
from pointbox.nn.functional import conv_features
from pointbox.nn.geometry import Kernel

from .._shared.fusion import run_ahead
from .._shared.sparse import Sizes, as_sizes, initialize
from .tensor import BaseTensor, TensorT

ONES, ZEROS = (1, 1, 1), (0, 0, 0)


class Window(NamedTuple):
    """A layer's sizes. Dilation only tells layers apart: as in the library, it moves no tap."""

    size: Sizes
    stride: Sizes
    dilation: Sizes

    @classmethod
    def of(cls, size: Any, stride: Any, dilation: Any) -> "Window":
        given = {"kernel_size": size, "stride": stride, "dilation": dilation}
        return cls(*[as_sizes(name, value, 3) for name, value in given.items()])

    def centred(self) -> Kernel:
        """With offsets from ``-((k - 1) // 2)`` to ``k // 2``."""
        return Kernel(self.size, self.stride, tuple([(k - 1) // 2 for k in self.size]), ONES)

    def floors(self) -> bool:
        """Whether the windows tile the grid along every strided axis."""
        return all(s in (1, k) for k, s in zip(self.size, self.stride, strict=True))


class Geometry(Protocol):
    """What a layer reads, and which cells it outputs. Equal ones give equal results."""

    @property
    def window(self) -> Window: ...

    def kernel(self) -> Kernel: ...

    def downsample(self, source: nn.Coordinates, spatial_range: Sizes | None) -> nn.Coordinates: ...

    def new_range(self, spatial_range: Sizes | None) -> Sizes | None: ...


class _Rule(NamedTuple):
    """What a layer leaves in the ``kmaps``, for layers like it and for the way back."""

    geometry: Geometry
    kernel_map: nn.KernelMap
    source: nn.Coordinates
    source_coords: Tensor
    source_range: Sizes | None
    target_coords: Tensor
    target_stride: Sizes
    target_range: Sizes | None


def map_between(
    source: nn.Coordinates, target: nn.Coordinates, kernel: Kernel, transposed: bool
) -> nn.KernelMap:
    """x is the fastest axis in a kernel of an odd volume, and z in an even one."""
    if math.prod(kernel.size) % 2:
        source, target = source.reverse_axes(), target.reverse_axes()
        kernel = Kernel(*[sizes[::-1] for sizes in kernel])
    return source.link(kernel, target, transposed)


def convolve(
    x: TensorT,
    kernel: Tensor,
    bias: Tensor | None,
    geometry: Geometry,
    transposed: bool,
    norm: torch.nn.Module | None = None,
    residual: BaseTensor | None = None,
    relu: bool = False,
) -> TensorT:
    """A convolution, and then the steps that `conv_features` fuses with it."""
    if not isinstance(x, BaseTensor):
        raise TypeError(f"A convolution takes a SparseTensor, got {type(x).__name__}.")
    out, window = x.like(x.feats), geometry.window
    if window.size == window.stride == ONES:
        kernel_map = None
    elif transposed:
        out.stride, rule = _earlier_rule(x, window)
        out.coords, out.spatial_range = rule.source_coords, rule.source_range
        kernel_map = map_between(x.cells(), rule.source, rule.geometry.kernel(), True)
    else:
        rule = _rule(x, geometry)
        out.coords, out.stride = rule.target_coords, rule.target_stride
        out.spatial_range, kernel_map = rule.target_range, rule.kernel_map
    added = None if residual is None else residual.feats
    out.feats = conv_features(
        x.feats, kernel, bias, kernel_map, 1, norm, added, relu, taps_first=True
    )
    out.note_output()
    return out


def _rule(x: BaseTensor, geometry: Geometry) -> _Rule:
    source, window, key = x.cells(), geometry.window, (x.stride, *geometry.window)
    rule: _Rule | None = x.maps().get(key)
    fits = rule is not None and rule.source is source and rule.source_range == x.spatial_range
    if rule is not None and fits and rule.geometry == geometry:
        return rule
    target, out = source, x
    if window.stride != ONES:
        target = geometry.downsample(source, x.spatial_range)
        stride = tuple([a * b for a, b in zip(x.stride, window.stride, strict=True)])
        out = x.moved_to(target, stride, x.feats)
    rule = x.maps()[key] = _Rule(
        geometry,
        map_between(source, target, geometry.kernel(), False),
        source,
        x.coords,
        x.spatial_range,
        out.coords,
        out.stride,
        geometry.new_range(x.spatial_range),
    )
    return rule


def _earlier_rule(x: BaseTensor, window: Window) -> tuple[Sizes, _Rule]:
    finer = tuple([a // b for a, b in zip(x.stride, window.stride, strict=True)])
    rule = x.maps().get((finer, *window))
    if rule is None or rule.target_stride != x.stride:
        raise ValueError(
            f"A transposed convolution has nothing to return to. It reverses an earlier layer of "
            f"the same kernel_size {window.size}, stride {window.stride} and dilation "
            f"{window.dilation}, and none led to this tensor of stride {x.stride}. A tensor that "
            f"is made by hand needs the caches of the one that it continues."
        )
    return finer, rule


def reach_within(
    source: nn.Coordinates, kernel: Kernel, transposed: bool, low: Sizes, high: Sizes | None
) -> nn.Coordinates:
    """The sorted cells that a kernel reaches, from `low` and up to but without `high`."""
    if high is not None and low == ZEROS and min(source.bounds.low) >= 0 and min(high) > 0:
        source = source if source.shape else source.on_grid(source.bounds.high)
        return source.reach(kernel, transposed, high, None, False)
    reached = source.reach(kernel, transposed, None, None, False)
    places = reached.cells[:, 1:]
    inside = places >= places.new_tensor(low)
    if high is not None:
        inside &= places < places.new_tensor(high)
    return reached.select(inside.all(1))


def extremes(source: nn.Coordinates) -> list[list[int]]:
    """The least and the greatest coordinates of a whole batch."""
    if not len(source):
        return [[*ZEROS], [*ZEROS]]
    return torch.stack(source.cells[:, 1:].aminmax(dim=0)).tolist()


class BaseConv3d(torch.nn.Module):
    """A convolution's parameters.

    Attributes:
        kernel: ``(K, Cin, Cout)``, or ``(Cin, Cout)`` in a pointwise layer.
        bias: ``(Cout,)``, or None.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        window: Window,
        dilation: Any,
        bias: bool,
        transposed: bool,
        pointwise: bool,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels, self.transposed = in_channels, out_channels, transposed
        self.kernel_size, self.stride, self.dilation = window.size, window.stride, dilation
        self.kernel_volume, self._gaps = math.prod(window.size), window.dilation
        taps = () if pointwise else (self.kernel_volume,)
        self.kernel = torch.nn.Parameter(torch.empty(*taps, in_channels, out_channels))
        self.bias = torch.nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def _window(self) -> Window:
        return Window(self.kernel_size, self.stride, self._gaps)

    def reset_parameters(self) -> None:
        channels = self.out_channels if self.transposed else self.in_channels
        initialize(self.kernel, self.bias, channels * self.kernel_volume)

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, bias={self.bias is not None}, transposed={self.transposed}"
        )

    def forward(self, input: BaseTensor) -> Any:
        return run_ahead(self, input)

    def convolve(
        self,
        x: TensorT,
        norm: torch.nn.Module | None = None,
        residual: BaseTensor | None = None,
        relu: bool = False,
    ) -> TensorT:
        """``forward``, and then the steps that `conv_features` fuses with it."""
        raise NotImplementedError
