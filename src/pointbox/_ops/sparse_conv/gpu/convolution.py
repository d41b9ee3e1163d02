"""The launches of one kind of convolution, worked out once so that only the rows vary."""

import math
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from ...._runtime.gpu.jit import Launcher, aligned, ceil_div, packed
from . import products, tables, tiles

_LEAST_STEPS = 6  # in a share of a split sum, which must fill the pipeline of loads
_LONG_TILE = 10**8  # `tiles.work` that takes one processor longer than a launch takes the host
# The microseconds that ordered rows save a layer: for each unit of `tiles.work`, and at least for
# each row. Measured on an H100, between lidar's gain and that of indoor scans.
_SAVED_BY_WORK, _SAVED_BY_ROW = 1.3e-9, 5e-5
_SPLIT, _SUMMED = products.BLOCK.value, products.SUMMED.value
# PyTorch's newer setting follows `allow_tf32`, which raises once the newer one has been used.
_NAMES_PRECISION = hasattr(torch.backends, "fp32_precision")

Vectors = tuple[Tensor | None, ...]
"""The bias, and a norm's mean, variance, gain and shift: each contiguous, or None."""
NO_VECTORS: Vectors = (None,) * 5


class Kind(NamedTuple):
    """All that a convolution's kernels are compiled for."""

    dtype: torch.dtype
    device: int
    precision: str
    taps: int
    groups: int
    inputs: int
    """The layer's input channels in one group."""
    outputs: int
    taps_first: bool
    """The kernel reads the weight as ``(K, Cin, Cout)``, rather than as ``(Cout, K, Cin)``."""
    backward: bool = False
    """It goes from the layer's outputs to its inputs, for the features' gradient."""
    relu: bool = False
    vector_types: tuple[torch.dtype | None, ...] = (None,) * 5
    mapped: bool = True
    """It reads a table. If not, there is one tap, under which each row reads itself."""


def precision_of(dtype: torch.dtype, device: int) -> str:
    """Three TF32 products are as accurate as one in float32, and several times as fast."""
    if dtype != torch.float32 or tiles.card(device).architecture < 80:
        return "ieee"
    matmul = torch.backends.cuda.matmul
    allowed = matmul.fp32_precision == "tf32" if _NAMES_PRECISION else matmul.allow_tf32
    return "tf32" if allowed else "tf32x3"


class Convolution:
    def __init__(self, kind: Kind) -> None:
        dtype, device, precision, taps, groups, depth, columns, self._taps_first, _, relu, *_ = kind
        strides = (columns * taps * depth, depth, 1, taps * depth)
        if kind.taps_first:
            strides = (columns, depth * groups * columns, groups * columns, 1)
        if kind.backward:
            depth, columns, strides = columns, depth, (*strides[:2], strides[3], strides[2])
        tile = tiles.for_convolution(dtype.itemsize, depth, columns, device)
        width, turned = tile.columns + tile.extra, tiles.turns(dtype.itemsize, tile, device)
        self._dtype, self._rows, self.channels = dtype, tile.rows, groups * columns
        self._across = groups * ceil_div(columns, width)
        self._convolve = Launcher(
            products.convolve,
            *(relu, taps, groups, depth, columns, strides, turned, precision),
            *(tile.rows, tile.columns, tile.extra, tile.depth),
            num_warps=tile.warps,
            num_stages=tiles.stages(tile, kind.mapped),
        )
        # Triton would split the weight again for every block of rows.
        self._splits = precision == "tf32x3"
        self._split_weight, self._copy_and_split = (
            Launcher(products.split_weight),
            Launcher(products.copy_and_split_weight),
        )
        long = tiles.work(dtype.itemsize, tile.rows * taps, depth, width) >= _LONG_TILE
        steps = min(taps, 32) * ceil_div(depth, tile.depth)
        splits = long and dtype != torch.float64
        self._most_shares = max(steps // _LEAST_STEPS, 1) if splits else 1
        self._finish_shares = Launcher(products.finish_shares, relu, self.channels)
        self._can_finish = False
        self._saved = 0.0
        if 1 < taps <= tables.MOST_ORDERED_TAPS:
            work = tiles.work(dtype.itemsize, taps, depth, self.channels)
            self._saved = max(work * _SAVED_BY_WORK, _SAVED_BY_ROW)
            tables.compile_ordering(device)
        self._processors = tiles.card(device).processors

    def saved_by_order(self, rows: int) -> float:
        """About how many microseconds `tables.order_rows` saves a call.

        It is never used with a split sum, whose bits would then depend on it.
        """
        return 0 if self._most_shares > 1 and self._shares(rows) > 1 else rows * self._saved

    def _shares(self, rows: int) -> int:
        """Enough to fill the GPU once, or twice if once would leave a quarter of it idle."""
        programs, processors = -(-rows // self._rows) * self._across or 1, self._processors
        shares = processors // programs
        if shares and 4 * shares * programs < 3 * processors:
            shares = 2 * processors // programs
        return min(shares or 1, self._most_shares)

    def _split(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        """The weight, contiguous, and what a TF32 product drops of it."""
        if weight.is_contiguous():
            weight, rests, count = aligned(weight), torch.empty_like(weight), weight.numel()
            self._split_weight(count // _SPLIT + 1, (rests, weight), count)
            return weight, rests
        matrix = weight.flatten(0, -2) if self._taps_first else weight.flatten(1)
        height, width = matrix.shape
        arrays = matrix.new_empty(height, width), matrix.new_empty(height, width)
        programs = -(-height // _SUMMED) * -(-width // _SUMMED)
        self._copy_and_split(programs, (*arrays, matrix), height, width, *matrix.stride())
        return arrays

    def __call__(
        self,
        out: Tensor,
        features: Tensor,
        weight: Tensor,
        table: Tensor | None,
        ordered: Tensor | None,
        flips_taps: bool,
        vectors: Vectors,
        skip: Tensor | None,
        epsilon: float,
    ) -> None:
        if self._taps_first:
            weight = weight.movedim(0, -1)
        if weight.dtype is not self._dtype:
            weight = weight.to(self._dtype, memory_format=torch.contiguous_format)
        weight, rests = self._split(weight) if self._splits else (aligned(weight), None)
        rows, shares, parts = out.shape[0], 1, None
        programs = -(-rows // self._rows) * self._across
        if self._most_shares > 1:
            shares, parts = self._shares(rows), out
        if shares > 1:  # float32 sums, under the result's type so that `out` can stand in for them
            parts = out.new_empty(shares * rows * self.channels * 4 // self._dtype.itemsize)
        added, skips = (out, 0) if skip is None else (aligned(skip), 1)
        table, is_ordered = (packed(table), 0) if ordered is None else (ordered, 1)
        arrays = (out, parts, added, aligned(features), weight, rests, table, *vectors)
        flags = (int(flips_taps), is_ordered, shares, skips)
        self._convolve(programs * shares, arrays, rows, features.shape[0], *flags, epsilon)
        # With one share, the first call launches no program. It compiles for a smaller scan.
        if shares > 1 or (parts is not None and not self._can_finish):
            blocks = -(-rows // _SUMMED) * -(-self.channels // _SUMMED) * (shares > 1)
            self._finish_shares(blocks, (out, parts, added, *vectors), rows, shares, skips, epsilon)
            self._can_finish = True


convolution_of = cache(Convolution)


def kind_of(
    rows: Tensor,
    weight: Tensor,
    groups: int,
    backward: bool,
    vectors: Vectors = NO_VECTORS,
    relu: bool = False,
) -> Kind:
    """Matrix units read half types either way round, and others only along the summed axis."""
    dtype, device, shape = rows.dtype, rows.get_device(), weight.shape
    taps_first = weight.stride(0) == 1 < shape[0] if dtype.itemsize == 2 else backward
    sizes = (math.prod(shape[1:-1]), groups, shape[-1], shape[0] // groups)
    types = tuple([None if vector is None else vector.dtype for vector in vectors])
    return Kind(
        dtype, device, precision_of(dtype, device), *sizes, taps_first, backward, relu, types
    )
