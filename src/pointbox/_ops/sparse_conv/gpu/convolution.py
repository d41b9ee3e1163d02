"""The launches of one kind of convolution, worked out once so that only the rows vary."""

import math
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from ...._runtime.gpu.jit import aligned, ceil_div
from ...._runtime.gpu.launcher import Launcher
from ...._runtime.gpu.memory import new_tensor
from . import products, tables, tiles

_LEAST_STEPS = 6  # in a share of a split sum, which must fill the pipeline of loads
_LONG_TILE = 10**8  # `tiles.work` that takes one processor longer than a launch takes the host
# The microseconds that ordered rows save a layer: for each unit of `tiles.work` in a half type or a
# wider one, and at least for each row. Measured on Hopper, between lidar's gain and that of rooms.
_SAVED_BY_WORK, _SAVED_BY_ROW = (1.3e-9, 2.6e-9), 5e-5
_SPLIT, _SUMMED = products.BLOCK.value, products.SUMMED.value
# PyTorch's newer setting follows `allow_tf32`, which raises once the newer one has been used.
_NAMES_PRECISION = hasattr(torch.backends, "fp32_precision")

Vectors = tuple[Tensor | None, ...]
"""The bias, and a norm's mean, variance, gain and shift: each contiguous, or None."""
NO_VECTORS: Vectors = (None,) * 5


class Kind(NamedTuple):
    """All that a convolution's launches depend on, but for the number of rows."""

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
    layout: str
    """How the weight is stored: as the kernel reads it ("alike"), "transposed" or "other"."""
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
        dtype, device, precision, taps, groups, depth, columns, *_ = self.kind = kind
        matrix = (groups * columns, taps * depth)
        strides = (columns * taps * depth, depth, 1, taps * depth)
        if kind.taps_first:
            matrix = matrix[::-1]
            strides = (columns, depth * groups * columns, groups * columns, 1)
        if kind.backward:
            depth, columns, strides = columns, depth, (*strides[:2], strides[3], strides[2])
        tile = tiles.for_convolution(dtype.itemsize, depth, columns, device)
        width, turned = tile.columns + tile.extra, tiles.turns(dtype.itemsize, tile, device)
        self._rows, self.channels, self._matrix = tile.rows, groups * columns, matrix
        self._across = groups * ceil_div(columns, width)
        self._convolve = Launcher(
            products.convolve,
            *(kind.relu, taps, groups, depth, columns, strides, turned, precision),
            *(tile.rows, tile.columns, tile.extra, tile.depth),
            num_warps=tile.warps,
            num_stages=tiles.stages(tile, kind.mapped),
        )
        # Triton would split the weight again for every block of rows.
        self._splits_weight = precision == "tf32x3"
        self._takes_as_stored = kind.layout == "alike" and not self._splits_weight
        self._split_weight = Launcher(products.split_weight)
        self._copy_and_split = Launcher(products.copy_and_split_weight)
        self._finish_shares = Launcher(products.finish_shares, kind.relu, self.channels)
        self._processors = tiles.card(device).processors
        long = tiles.work(dtype.itemsize, tile.rows * taps, depth, width) >= _LONG_TILE
        steps = min(taps, 32) * ceil_div(depth, tile.depth)
        self._most_shares = steps // _LEAST_STEPS if long and dtype != torch.float64 else 1
        self._splits_sums = self._must_compile_finish = self._most_shares > 1
        # Up to so many rows, one program for each block would leave a quarter of the GPU idle.
        blocks = (3 * self._processors - 1) // (4 * self._across)
        self._most_split_rows = blocks * tile.rows if self._splits_sums else 0
        self._saved = 0.0
        if 1 < taps <= tables.MOST_ORDERED_TAPS:
            work = tiles.work(dtype.itemsize, taps, depth, self.channels)
            self._saved = max(work * _SAVED_BY_WORK[dtype.itemsize > 2], _SAVED_BY_ROW)
            tables.compile_ordering(device)

    def saved_by_order(self, rows: int) -> float:
        """About how many microseconds `tables.order_rows` saves a call.

        It is never used with a split sum, whose bits would then depend on it.
        """
        return rows * self._saved if rows > self._most_split_rows else 0

    def _shares(self, programs: int) -> int:
        """Enough to fill the GPU once, or twice if once would leave a quarter of it idle."""
        shares = self._processors // programs
        if 4 * shares * programs < 3 * self._processors:
            shares = 2 * self._processors // programs
        return min(shares, self._most_shares)

    def _arranged(self, weight: Tensor) -> tuple[Tensor, Tensor | None]:
        """The weight as the kernel reads it, and perhaps what a TF32 product drops of it.

        Unless its layout is "other", only its memory is read, whatever shape it is given in.
        """
        kind, (height, width) = self.kind, self._matrix
        if kind.layout == "other":
            weight = (weight.movedim(0, -1) if kind.taps_first else weight).contiguous()
        if weight.dtype is not kind.dtype or weight.data_ptr() % 16:
            weight = weight.to(kind.dtype, copy=True)
        if not self._splits_weight:
            if kind.layout == "transposed":
                weight = weight.as_strided(self._matrix, (1, height)).contiguous()
            return weight, None
        rests = new_tensor(self._matrix, (width, 1), kind.dtype, kind.device)
        if kind.layout == "transposed":
            copy = new_tensor(self._matrix, (width, 1), kind.dtype, kind.device)
            programs = -(-height // _SUMMED) * -(-width // _SUMMED)
            self._copy_and_split.launch(programs, copy, rests, weight, height, width)
            return copy, rests
        self._split_weight.launch(height * width // _SPLIT + 1, rests, weight, height * width)
        return weight, rests

    def run(
        self,
        out: Tensor,
        rows: int,
        features: Tensor,
        weight: Tensor,
        table: Tensor | None,
        is_ordered: int,
        flips_taps: int,
        vectors: Vectors,
        skip: Tensor | None,
        epsilon: float,
    ) -> None:
        """The `table` is contiguous. It may be that of `tables.order_rows`."""
        rests = None
        if not self._takes_as_stored or weight.dtype is not out.dtype or weight.data_ptr() % 16:
            weight, rests = self._arranged(weight)
        programs, shares = -(-rows // self._rows) * self._across, 1
        parts = out if self._splits_sums else None
        if 0 < rows <= self._most_split_rows:
            # Sums in float32, under the result's type so that `out` can stand in for them.
            shares, dtype = self._shares(programs), self.kind.dtype
            count = shares * rows * self.channels * 4 // dtype.itemsize
            parts = new_tensor((count,), (1,), dtype, self.kind.device)
        added, skips = (out, 0) if skip is None else (aligned(skip), 1)
        bias, mean, variance, gain, shift = vectors
        # fmt: off
        self._convolve.launch(
            programs * shares, out, parts, added, aligned(features), weight, rests, table,
            bias, mean, variance, gain, shift,
            rows, features.shape[0], flips_taps, is_ordered, shares, skips, epsilon,
        )
        # fmt: on
        # With one share, the first call launches no program. It compiles for a smaller scan.
        if shares > 1 or self._must_compile_finish:
            blocks = -(-rows // _SUMMED) * -(-self.channels // _SUMMED) * (shares > 1)
            arrays = (out, parts, added, *vectors)
            self._finish_shares.launch(blocks, *arrays, rows, shares, skips, epsilon)
            self._must_compile_finish = False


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
    stored = {False: weight.is_contiguous(), True: is_taps_first(weight)}
    taps_first = stored[True] and not stored[False] if dtype.itemsize == 2 else backward
    layout = "alike" if stored[taps_first] else "transposed" if stored[not taps_first] else "other"
    sizes = (math.prod(shape[1:-1]), groups, shape[-1], shape[0] // groups)
    types = tuple([None if vector is None else vector.dtype for vector in vectors])
    precision = precision_of(dtype, device)
    return Kind(dtype, device, precision, *sizes, taps_first, layout, backward, relu, types)


def is_taps_first(weight: Tensor) -> bool:
    """Whether a ``(Cout, *kernel_size, Cin)`` weight is stored as ``(*kernel_size, Cin, Cout)``."""
    return weight.stride(0) == 1 and weight.movedim(0, -1).is_contiguous()
