"""The boxes that hold sets of cells, worked out on the host, and the windows between them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .._ops.kernel_maps.spec import per_axis as per_axis
from .._ops.kernel_maps.window import Sizes, Window, regular_shape, transposed_shape
from .state import memoized

PerAxis = int | Sequence[int]
"""One number, or one for each axis."""

_UNMEASURED_BITS = 55  # of a key's 62, which leaves room for layers that grow the box
_MOST_SIDE_BITS = 28


class Kernel(NamedTuple):
    """Tap t of the coarse cell o meets the fine cell ``o * stride - padding + t * dilation``."""

    size: Sizes
    stride: Sizes
    padding: Sizes
    dilation: Sizes

    @classmethod
    def of(cls, ndim: int, size: Any, stride: Any, padding: Any, dilation: Any) -> "Kernel":
        """Checked. A `padding` of ``"same"`` centres the kernel."""
        size, dilation = (
            per_axis("kernel_size", size, ndim, 1),
            per_axis("dilation", dilation, ndim, 1),
        )
        if isinstance(padding, str) and padding == "same":
            if not all(k % 2 for k in size):
                raise ValueError(f"A centred `kernel_size` must be odd, got {size}.")
            padding = [k // 2 * d for k, d in zip(size, dilation, strict=True)]
        stride, padding = per_axis("stride", stride, ndim, 1), per_axis("padding", padding, ndim, 0)
        return cls(size, stride, padding, dilation)

    @classmethod
    def tiling(cls, stride: Sizes) -> "Kernel":
        """That whose windows tile the grid, so that it reaches the floored cells."""
        return cls(stride, stride, (0,) * len(stride), (1,) * len(stride))

    def is_centred(self) -> bool:
        return _is_centred(self)


@memoized
def _is_centred(kernel: Kernel) -> bool:
    return all(s == 1 and 2 * p == d * (k - 1) for k, s, p, d in zip(*kernel, strict=True))


class Bounds(NamedTuple):
    """A box that holds a set of cells: the lowest coordinates, and one past the highest."""

    low: Sizes
    high: Sizes

    @classmethod
    def of_grid(cls, shape: Sizes) -> "Bounds":
        return cls((0,) * len(shape), shape)

    @classmethod
    def widest(cls, ndim: int, batch_size: int) -> "Bounds":
        """The box to assume where the cells cannot be measured."""
        bits = min((_UNMEASURED_BITS - int(batch_size - 1).bit_length()) // ndim, _MOST_SIDE_BITS)
        return cls((-(2 ** (bits - 1)),) * ndim, (2 ** (bits - 1),) * ndim)

    def coarser(self, kernel: Kernel) -> "Bounds":
        """Around every cell whose window touches this box."""
        axes = [*zip(self.low, self.high, *kernel, strict=True)]
        low = [(at + p - d * (k - 1)) // s for at, _, k, s, p, d in axes]
        return Bounds(tuple(low), tuple([(at - 1 + p) // s + 1 for _, at, _, s, p, _ in axes]))

    def finer(self, kernel: Kernel) -> "Bounds":
        """Around the windows of this box's cells."""
        axes = [*zip(self.low, self.high, *kernel, strict=True)]
        high = [(at - 1) * s - p + d * (k - 1) + 1 for _, at, k, s, p, d in axes]
        return Bounds(tuple([at * s - p for at, _, _, s, p, _ in axes]), tuple(high))

    def joined(self, other: "Bounds") -> "Bounds":
        low = [min(a, b) for a, b in zip(self.low, other.low, strict=True)]
        high = [max(a, b) for a, b in zip(self.high, other.high, strict=True)]
        return Bounds(tuple(low), tuple(high))


@memoized
def dense_shape(shape: Sizes, kernel: Kernel, output_padding: Sizes | None = None) -> Sizes:
    """The grid of a dense convolution's result, or with `output_padding` a transposed one's."""
    if output_padding is None:
        return regular_shape(shape, *kernel)
    return transposed_shape(shape, *kernel, output_padding)


@memoized
def window_between(
    inputs: Bounds, outputs: Bounds, kernel: Kernel, batch_size: int, transposed: bool, fixed: bool
) -> Window:
    """The operators' window. `fixed` says that both boxes are grids, which begin at zero."""
    fine, coarse = (outputs, inputs) if transposed else (inputs, outputs)
    origin: Sizes = ()
    fine_shape, coarse_shape = fine.high, coarse.high
    if not fixed:
        lows = zip(coarse.low, fine.low, kernel.stride, strict=True)
        origin = tuple([min(at, other // s) for at, other, s in lows])
        highs = zip(fine.high, origin, kernel.stride, strict=True)
        fine_shape = tuple([at - low * s for at, low, s in highs])
        coarse_shape = tuple([at - low for at, low in zip(coarse.high, origin, strict=True)])
    if transposed:  # inputs further out reach nothing, and their coordinates could overflow
        axes = zip(coarse_shape, fine_shape, kernel.stride, kernel.padding, strict=True)
        coarse_shape = tuple([min(size, (other + p) // s + 1) for size, other, s, p in axes])
    shapes = (coarse_shape, fine_shape) if transposed else (fine_shape, coarse_shape)
    window = Window(batch_size, *shapes, *kernel, origin)
    window.check()
    return window
