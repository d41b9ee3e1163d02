"""A sparse layer's grids and kernel, as its operators take them."""

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, NamedTuple

MAX_AXES = 4
MAX_TAPS = 4096
MAX_SIDE = 2**30  # coordinates have 32 bits
_MAX_VOLUME = 2**62  # and keys have 64

MIXERS = (0x2C1B3C6D, 0x297A2D39)  # odd, so that multiplying by them loses no bit

Sizes = tuple[int, ...]


class Window(NamedTuple):
    """Tap t of the output cell o reads the input cell ``o * stride - padding + t * dilation``.

    In a transposed layer the input and the output swap those roles. The grid of `o` is called the
    coarse one, and the other the fine one.
    """

    batch_size: int
    shape: Sizes
    new_shape: Sizes
    kernel_size: Sizes
    stride: Sizes
    padding: Sizes
    dilation: Sizes
    origin: Sizes = ()
    """The coarse grid's lowest cell, if that is not zero. The fine grid's is `stride` times it."""

    def in_four_axes(self) -> "Window":
        """With leading axes of size 1, as the compiled kernels take it."""
        ones = (1,) * (MAX_AXES - len(self.shape))
        zeros = (0,) * len(ones)
        return Window(
            self.batch_size,
            ones + self.shape,
            ones + self.new_shape,
            ones + self.kernel_size,
            ones + self.stride,
            zeros + self.padding,
            ones + self.dilation,
            zeros + self.origin if self.origin else (0,) * MAX_AXES,
        )

    def origins(self, transposed: bool) -> tuple[Sizes, Sizes]:
        """The lowest cells of the input's grid and of the output's."""
        coarse = self.origin or (0,) * len(self.shape)
        fine = tuple([at * step for at, step in zip(coarse, self.stride, strict=True)])
        return (coarse, fine) if transposed else (fine, coarse)

    def mixed_bits(self) -> int:
        """How many bits number the cells of one output grid."""
        return (math.prod(self.new_shape) - 1).bit_length()

    def fan_out(self, transposed: bool) -> int:
        """The most output cells that one input cell reaches."""
        most = 1
        for size, stride, dilation in zip(
            self.kernel_size, self.stride, self.dilation, strict=True
        ):
            period = 1 if transposed else stride // math.gcd(stride, dilation)
            most *= -(-size // period)
        return most

    def own_tap(self) -> int:
        """The tap that leads a submanifold cell to itself. One off centre may have none: -1."""
        tap = 0
        for size, before, step in zip(self.kernel_size, self.padding, self.dilation, strict=True):
            if before % step or before // step >= size:
                return -1
            tap = tap * size + before // step
        return tap

    def check(self) -> None:
        """Refuse a window that leaves no output, or that is past the kernels' limits."""
        batch_size, shape, new_shape, kernel_size, stride, padding, dilation, origin = self
        if min(new_shape) < 1:
            raise ValueError(
                f"A kernel of size {kernel_size}, with padding {padding} and dilation {dilation}, "
                f"does not fit a grid of shape {shape}."
            )
        taps = math.prod(kernel_size)
        if taps > MAX_TAPS:
            raise ValueError(f"`kernel_size` may have {MAX_TAPS:,} taps at most, got {taps:,}.")
        volume = batch_size * max(math.prod(shape), math.prod(new_shape))
        if volume > _MAX_VOLUME or max(shape + new_shape) > MAX_SIDE:
            raise ValueError(
                f"A grid's `shape` may have 2^30 cells a side and 2^62 in a batch, got {shape}, "
                f"which gives {new_shape}, for a batch of {batch_size}."
            )
        if origin and max([abs(at) for at in self.origins(False)[0]]) >= MAX_SIDE:
            raise ValueError("Coordinates must stay within 2^30 of zero. Subtract an origin.")
        if max(stride + padding + dilation) * MAX_TAPS > MAX_SIDE:
            raise ValueError("`stride`, `padding` and `dilation` may be 2^18 at most.")


def windowed(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """A decorator for a kernel that takes an operator's eight window options as one `Window`.

    They follow the operator's first three arguments.
    """

    @wraps(kernel)
    def call(*arguments: Any) -> Any:
        return kernel(*arguments[:3], Window(*arguments[3:11]), *arguments[11:])

    return call


def mix(keys: Any, bits: int) -> Any:
    """Scramble int64 keys of so many bits, one to one, into an order unrelated to space."""
    mask = (1 << bits) - 1
    keys = keys * MIXERS[0] & mask
    return (keys ^ keys >> (bits + 1) // 2) * MIXERS[1] & mask


def stray_cell(row: int, cell: Sequence[int], batch_size: int, shape: Sizes, origin: Sizes) -> str:
    """The message for a cell that is neither on the grid nor padding."""
    named = f"Row {row} of `cells`, {list(cell)},"
    if cell[0] >= batch_size:
        return f"{named} has the batch index {cell[0]}, but `batch_size` is {batch_size}."
    if any(origin):
        return (
            f"{named} is more than {-min(origin):,} cells from zero, the limit where bounds "
            f"cannot be measured. Give the coordinates a `shape`."
        )
    return (
        f"{named} is off the grid of `shape` {tuple(shape)}. A row is the batch index and then the "
        f"coordinates, in the order of `shape`. Only a negative batch index marks padding."
    )


def regular_shape(
    shape: Sequence[int], kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes
) -> Sizes:
    """The shape of a dense convolution's result."""
    axes = zip(shape, kernel_size, stride, padding, dilation, strict=True)
    return tuple([(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes])


def transposed_shape(
    shape: Sequence[int],
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    output_padding: Sizes,
) -> Sizes:
    """The shape of a dense transposed convolution's result."""
    axes = zip(shape, kernel_size, stride, padding, dilation, output_padding, strict=True)
    return tuple([(n - 1) * s - 2 * p + d * (k - 1) + 1 + more for n, k, s, p, d, more in axes])


def centred(batch_size: int, shape: Sizes, kernel_size: Sizes, dilation: Sizes) -> Window:
    """The window of a submanifold layer."""
    if not math.prod(kernel_size) % 2:
        raise ValueError(f"A submanifold `kernel_size` must be odd, got {kernel_size}.")
    padding = tuple([k // 2 * d for k, d in zip(kernel_size, dilation, strict=True)])
    return Window(batch_size, shape, shape, kernel_size, (1,) * len(shape), padding, dilation)
