"""The launches of one kind of convolution, worked out once so that only the rows vary."""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from ...._runtime.gpu.jit import Launcher, aligned, ceil_div, processors
from . import products, tiles

_LEAST_STEPS = 6  # in a share of a split sum, which must fill the pipeline of loads
_LONG_TILE = 10**8  # `tiles.work` that takes one processor longer than a launch takes the host
_SPLIT, _SUMMED = products.BLOCK.value, products.SUMMED.value
# PyTorch's newer setting follows `allow_tf32`, which raises once the newer one has been used.
_NAMES_PRECISION = hasattr(torch.backends, "fp32_precision")

Vectors = tuple[Tensor | None, ...]
"""The bias, and a norm's mean, variance, gain and shift: each contiguous, or None."""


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


def precision_of(dtype: torch.dtype, device: int) -> str:
    """Three TF32 products are as accurate as one in float32, and several times as fast."""
    if dtype != torch.float32 or tiles.card(device).architecture < 80:
        return "ieee"
    matmul = torch.backends.cuda.matmul
    allowed = matmul.fp32_precision == "tf32" if _NAMES_PRECISION else matmul.allow_tf32
    return "tf32" if allowed else "tf32x3"


class Convolution:
    def __init__(self, kind: Kind) -> None:
        dtype, device, precision, taps, groups, depth, columns, self._taps_first, _, relu, _ = kind
        strides = (columns * taps * depth, depth, 1, taps * depth)
        if kind.taps_first:
            strides = (columns, depth * groups * columns, groups * columns, 1)
        if kind.backward:
            depth, columns, strides = columns, depth, (*strides[:2], strides[3], strides[2])
        tile = tiles.for_convolution(dtype.itemsize, depth, columns, device)
        width, turned = tile.columns + tile.extra, tiles.turns(dtype.itemsize, tile, device)
        self._dtype, self._rows, self._channels = dtype, tile.rows, groups * columns
        self._across = groups * ceil_div(columns, width)
        self._convolve = Launcher(
            products.convolve,
            *(relu, taps, groups, depth, columns, strides, turned, precision),
            *(tile.rows, tile.columns, tile.extra, tile.depth),
            num_warps=tile.warps,
            num_stages=tile.stages,
        )
        # Triton would split the weight again for every block of rows.
        self._split_weight = Launcher(products.split_weight) if precision == "tf32x3" else None
        long = tiles.work(dtype.itemsize, tile.rows * taps, depth, width) >= _LONG_TILE
        steps = min(taps, 32) * ceil_div(depth, tile.depth)
        self._most_shares = steps // _LEAST_STEPS if long and dtype != torch.float64 else 1
        self._finish_shares = Launcher(products.finish_shares, relu, self._channels)
        self._can_finish = False

    def __call__(
        self,
        out: Tensor,
        features: Tensor,
        weight: Tensor,
        table: Tensor,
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
        weight = aligned(weight)
        rows, rests, shares, parts = out.shape[0], None, 1, None
        if self._split_weight:
            rests, count = torch.empty_like(weight), weight.numel()
            self._split_weight(count // _SPLIT + 1, (rests, weight), count)
        programs = -(-rows // self._rows) * self._across
        if self._most_shares > 1:
            shares, parts = min(processors(out) // programs or 1, self._most_shares), out
        if shares > 1:  # float32 sums, under the result's type so that `out` can stand in for them
            parts = out.new_empty(shares * rows * self._channels * 4 // self._dtype.itemsize)
        added, skips = (out, 0) if skip is None else (aligned(skip), 1)
        table, is_ordered = (table.contiguous(), 0) if ordered is None else (ordered, 1)
        arrays = (out, parts, added, aligned(features), weight, rests, table, *vectors)
        flags = (int(flips_taps), is_ordered, shares, skips)
        self._convolve(programs * shares, arrays, rows, features.shape[0], *flags, epsilon)
        # With one share, the first call launches no program. It compiles for a smaller scan.
        if shares > 1 or (parts is not None and not self._can_finish):
            blocks = -(-rows // _SUMMED) * -(-self._channels // _SUMMED) * (shares > 1)
            self._finish_shares(blocks, (out, parts, added, *vectors), rows, shares, skips, epsilon)
            self._can_finish = True


convolution_of = cache(Convolution)


def forward_kind(features: Tensor, weight: Tensor, taps: int, vectors: Vectors, relu: bool) -> Kind:
    groups = features.shape[1] // weight.shape[-1] if weight.shape[-1] else 1
    types = tuple([None if vector is None else vector.dtype for vector in vectors])
    return Kind(*_layer(features, weight, taps, groups, False), relu, types)


def backward_kind(upstream: Tensor, weight: Tensor, taps: int, groups: int) -> Kind:
    return Kind(*_layer(upstream, weight, taps, groups, True))


def _layer(
    rows: Tensor, weight: Tensor, taps: int, groups: int, backward: bool
) -> tuple[torch.dtype, int, str, int, int, int, int, bool, bool]:
    """Matrix units read half types either way round, and others only along the summed axis."""
    dtype, device, shape = rows.dtype, rows.get_device(), weight.shape
    taps_first = weight.stride(0) == 1 < shape[0] if dtype.itemsize == 2 else backward
    sizes = (taps, groups, shape[-1], shape[0] // groups)
    return dtype, device, precision_of(dtype, device), *sizes, taps_first, backward
