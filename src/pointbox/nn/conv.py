"""Sparse convolutions."""

import math
from typing import Any

import torch

from .._core import checks
from .._ops.kernel_maps.spec import per_axis
from .._ops.kernel_maps.window import MAX_AXES
from ._layers import Step, convolve, input_of, target_of
from .capacities import capacity_of
from .coordinates import Coordinates
from .geometry import Kernel, PerAxis
from .tensor import SparseTensor

Target = SparseTensor | Coordinates | None


class Convolution(torch.nn.Module):
    """The base of the convolutions, which differ in the cells that they output.

    Attributes:
        weight: ``(Cout, *kernel_size, Cin / groups)``.
        bias: ``(Cout,)``, or None.
    """

    transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        *,
        stride: PerAxis = 1,
        padding: PerAxis | str = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        ndim: int = 3,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if not 1 <= checks.integer("ndim", ndim) <= MAX_AXES:
            raise ValueError(f"`ndim` must be from 1 to {MAX_AXES}, got {ndim}.")
        self.ndim, self.groups = ndim, checks.integer("groups", groups, 1)
        self.in_channels = checks.integer("in_channels", in_channels, 1)
        self.out_channels = checks.integer("out_channels", out_channels, 1)
        if in_channels % groups or out_channels % groups:
            raise ValueError(
                f"`groups`, {groups}, must divide both the {in_channels} input channels and the "
                f"{out_channels} output channels."
            )
        kernel = Kernel.of(ndim, kernel_size, stride, padding, dilation)
        self.kernel_size, self.stride, self.padding, self.dilation = kernel
        shape = (out_channels, *self.kernel_size, in_channels // groups)
        self.weight = torch.nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        self.bias = torch.nn.Parameter(self.weight.new_empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Uniform within one over the root of a weight's inputs, as in a dense convolution."""
        bound = math.prod(self.weight.shape[1:]) ** -0.5
        torch.nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            torch.nn.init.uniform_(self.bias, -bound, bound)

    def extra_repr(self) -> str:
        names = ("kernel_size", "stride", "padding", "dilation", "groups")
        options = ", ".join(f"{name}={getattr(self, name)}" for name in names)
        return f"{self.in_channels}, {self.out_channels}, {options}, bias={self.bias is not None}"

    def forward(self, x: SparseTensor, target: Target = None) -> SparseTensor:
        return self.convolve(x, target)

    def convolve(
        self,
        x: SparseTensor,
        target: Target,
        norm: Step = None,
        residual: SparseTensor | None = None,
        activation: Step = None,
    ) -> SparseTensor:
        """``forward``, and then the steps that `functional.conv` fuses with it."""
        kernel = Kernel(self.kernel_size, self.stride, self.padding, self.dilation)
        cells = self._output_cells(input_of(self, x, self.ndim), target, kernel)
        weight, bias, groups, transposed = self.weight, self.bias, self.groups, self.transposed
        return convolve(
            x, cells, kernel, transposed, weight, bias, groups, norm, residual, activation
        )

    def _output_cells(self, source: Coordinates, target: Target, kernel: Kernel) -> Coordinates:
        raise NotImplementedError


class SubmanifoldConv(Convolution):
    """A convolution that outputs its input's own cells. The kernel is odd and centred.

    The arguments are those of a dense convolution, and ``ndim`` is the number of axes.

    Examples:
        >>> x = SparseTensor(torch.ones(2, 4), Coordinates([[0, 0, 0, 0], [0, 0, 0, 1]]))
        >>> SubmanifoldConv(4, 16, 3)(x).features.shape
        torch.Size([2, 16])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        *,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        ndim: int = 3,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            kernel_size,
            padding="same",
            dilation=dilation,
            groups=groups,
            bias=bias,
            ndim=ndim,
            device=device,
            dtype=dtype,
        )

    def _output_cells(self, source: Coordinates, target: Target, kernel: Kernel) -> Coordinates:
        return source if target is None else target_of(source, target, kernel, False)


class Conv(Convolution):
    """A convolution. ``forward(x, target=None)`` outputs the target's cells, or else new ones.

    New cells are all those whose window holds an input cell, sorted and counted in the output's
    own, coarser grid. The arguments are those of a dense convolution, and ``ndim`` is the number of
    axes.

    Attributes:
        max_cells: None, or the fixed number of new rows that `fix_capacities` sets.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.max_cells: int | None = None

    def _output_cells(self, source: Coordinates, target: Target, kernel: Kernel) -> Coordinates:
        return target_of(source, target, kernel, False, capacity_of(self, source.cells))


class ConvTranspose(Convolution):
    """A transposed convolution. ``forward(x, target)`` outputs the cells of a finer target.

    In a U-Net the target is the input of the `Conv` with the same kernel, whose map it reuses. The
    arguments are those of `Conv`.
    """

    transposed = True

    def _output_cells(self, source: Coordinates, target: Target, kernel: Kernel) -> Coordinates:
        if target is None:
            raise TypeError(
                "ConvTranspose needs a `target`: the tensor whose cells it goes back to. To make "
                "new cells, use GenerativeConvTranspose."
            )
        return target_of(source, target, kernel, True)


class GenerativeConvTranspose(Convolution):
    """A transposed convolution that outputs every cell in an input cell's window, sorted.

    The arguments are those of `Conv`. ``output_padding`` is added to the ``shape`` of the output.

    Attributes:
        max_cells: None, or the fixed number of new rows that `fix_capacities` sets.
    """

    transposed = True

    def __init__(self, *arguments: Any, output_padding: PerAxis = 0, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.output_padding = per_axis("output_padding", output_padding, self.ndim, 0)
        self.max_cells: int | None = None

    def _output_cells(self, source: Coordinates, target: Target, kernel: Kernel) -> Coordinates:
        if target is not None:
            return target_of(source, target, kernel, True)
        return source.generate(
            kernel.size,
            kernel.stride,
            padding=kernel.padding,
            dilation=kernel.dilation,
            output_padding=self.output_padding,
            max_cells=capacity_of(self, source.cells),
        )
