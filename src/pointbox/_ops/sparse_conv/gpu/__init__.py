"""Sparse convolution on a GPU, with no atomics: the launches of each operator."""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from ...._runtime.gpu.jit import aligned, ceil_div, packed, processors
from ..spec import groups_of
from . import correlation, products, tables, tiles

_SHARED_PROGRAMS = 1024  # of the weight's gradient: enough to fill a large GPU several times
_LEAST_SHARE = 256  # rows
_LEAST_STEPS = 6  # in a share of a split sum, which must fill the pipeline of loads
_LONG_TILE = 10**8  # `tiles.work` that takes one processor longer than a launch takes the host
# PyTorch's newer setting follows `allow_tf32`, which raises once the newer one has been used.
_NAMES_PRECISION = hasattr(torch.backends, "fp32_precision")


class _Epilogue(NamedTuple):
    """What follows the sums, as `convolve_rows` describes it."""

    bias: Tensor | None = None
    mean: Tensor | None = None
    variance: Tensor | None = None
    gain: Tensor | None = None
    shift: Tensor | None = None
    skip: Tensor | None = None
    epsilon: float = 0.0
    relu: bool = False


class _Layer(NamedTuple):
    """What a layer's launches have in common, whatever their rows."""

    tile: tiles.Tile
    across: int
    """The programs for each block of rows."""
    most_shares: int
    """Into how many parts a program's sum may be split."""
    constants: tuple[object, ...]


def convolve_rows(
    features: Tensor,
    weight: Tensor,
    table: Tensor,
    bias: Tensor | None,
    mirrored: bool,
    mean: Tensor | None,
    variance: Tensor | None,
    gain: Tensor | None,
    shift: Tensor | None,
    skip: Tensor | None,
    epsilon: float,
    relu: bool,
    ordered: Tensor | None,
    pairs: Tensor | None,
    out: Tensor,
) -> None:
    groups = groups_of(features, weight)
    if ordered is None and tables.order_pays(features, weight, table, tables.ONE_USE):
        ordered = tables.order_rows(table, weight.shape[1:-1])
    vectors = map(packed, (bias, mean, variance, gain, shift))
    epilogue = _Epilogue(*vectors, skip, epsilon, relu)  # type: ignore[call-arg]
    _convolve(out, features, weight, table, ordered, groups, False, False, epilogue)


def convolve_rows_backward(
    upstream: Tensor,
    weight: Tensor,
    reverse: Tensor,
    mirrored: bool,
    groups: int,
    ordered: Tensor | None,
    gradient: Tensor,
) -> None:
    if ordered is None and tables.order_pays(upstream, weight, reverse, tables.ONE_USE):
        ordered = tables.order_rows(reverse, weight.shape[1:-1])
    transposed = upstream.dtype.itemsize == 2  # matrix units read only half types either way round
    if not transposed:
        blocks = weight.detach().reshape(groups, len(weight) // groups, len(reverse), -1)
        weight = blocks.permute(0, 3, 2, 1).contiguous()
    _convolve(
        gradient, upstream, weight, reverse, ordered, groups, mirrored, transposed, _Epilogue()
    )


def convolve_rows_weight_backward(
    upstream: Tensor,
    features: Tensor,
    table: Tensor,
    weight: Tensor,
    pairs: Tensor | None,
    gradient: Tensor,
) -> None:
    (taps, rows), groups = table.shape, groups_of(features, weight)
    depth, columns = weight.shape[-1], len(weight) // groups
    dtype, device = features.dtype, features.get_device()
    tile = tiles.for_weight_gradient(dtype.itemsize, depth, columns, device)
    listed = tables.pairs_pay(features, weight)
    if listed and pairs is None:
        pairs = tables.list_pairs(table)
    each = (
        taps * groups * ceil_div(columns, tile.columns) * ceil_div(depth, tile.depth + tile.extra)
    )
    shares = max(min(_SHARED_PROGRAMS // each, rows // _LEAST_SHARE), 1)
    wide = torch.promote_types(dtype, torch.float32)
    parts = gradient.new_empty((shares if shares > 1 else 0, *gradient.shape), dtype=wide)
    correlation.correlate(
        shares * each,
        gradient,
        parts,
        aligned(upstream),
        aligned(features),
        packed(pairs if listed else table),
        rows,
        len(features),
        shares,
        taps,
        groups,
        depth,
        columns,
        listed,
        _precision(dtype, device),
        tile.rows,
        tile.columns,
        tile.depth,
        tile.extra,
        num_warps=tile.warps,
        num_stages=tile.stages,
    )
    # With one share this launches no program, and only compiles the kernel for a larger scan.
    programs = ceil_div(gradient.numel(), correlation.BLOCK.value) if shares > 1 else 0
    correlation.add_shares(programs, gradient, parts, gradient.numel(), shares)


def _convolve(
    out: Tensor,
    features: Tensor,
    weight: Tensor,
    table: Tensor,
    ordered: Tensor | None,
    groups: int,
    mirrored: bool,
    transposed: bool,
    epilogue: _Epilogue,
) -> None:
    """`transposed` says that the weight is ``(Cin, K, Cout)``, as the features' gradient has it."""
    (rows, columns), (size, depth), dtype = out.shape, features.shape, features.dtype
    device, skip = features.get_device(), epilogue.skip
    precision = _precision(dtype, device)
    layer = _layer(dtype, len(table), groups, depth, columns, transposed, precision, device)
    weight, rests = aligned(weight if weight.dtype == dtype else weight.detach().to(dtype)), None
    if precision == "tf32x3":  # Triton would split the weight again for every block of rows
        rests, count = torch.empty_like(weight), weight.numel()
        products.split_weight(count // products.BLOCK.value + 1, rests, weight, count)
    programs, shares, parts = ceil_div(rows, layer.tile.rows) * layer.across, 1, None
    if layer.most_shares > 1:
        shares = max(min(processors(out) // programs, layer.most_shares), 1)
        # Float32 sums, under the result's type so that `out` can stand in where there are none.
        parts = out.new_empty(shares * out.numel() * 4 // dtype.itemsize) if shares > 1 else out
    skips, skip = int(skip is not None), out if skip is None else aligned(skip)
    products.convolve(
        programs * shares,
        out,
        parts,
        skip,
        aligned(features),
        weight,
        rests,
        (table if ordered is None else ordered).contiguous(),
        *epilogue[:5],
        rows,
        size,
        int(mirrored),
        int(ordered is not None),
        shares,
        skips,
        epilogue.epsilon,
        epilogue.relu,
        *layer.constants,
        num_warps=layer.tile.warps,
        num_stages=layer.tile.stages,
    )
    if parts is not None:  # with one share this only compiles the kernel, for a smaller scan
        blocks = ceil_div(rows, products.SUMMED.value) * ceil_div(columns, products.SUMMED.value)
        products.finish_shares(
            blocks if shares > 1 else 0,
            out,
            parts,
            skip,
            *epilogue[:5],
            rows,
            shares,
            skips,
            epilogue.epsilon,
            epilogue.relu,
            columns,
        )


@cache
def _layer(
    dtype: torch.dtype,
    taps: int,
    groups: int,
    depth: int,
    columns: int,
    transposed: bool,
    precision: str,
    device: int,
) -> _Layer:
    depth, columns = depth // groups, columns // groups
    tile = tiles.for_convolution(dtype.itemsize, depth, columns, device)
    width = tile.columns + tile.extra
    long = tiles.work(dtype.itemsize, tile.rows * taps, depth, width) >= _LONG_TILE
    steps = min(taps, 32) * ceil_div(depth, tile.depth)
    turned = tiles.turns(dtype.itemsize, tile, device)
    sizes = (tile.rows, tile.columns, tile.extra, tile.depth)
    return _Layer(
        tile,
        across=groups * ceil_div(columns, width),
        most_shares=steps // _LEAST_STEPS if long and dtype != torch.float64 else 1,
        constants=(taps, groups, depth, columns, transposed, turned, precision, *sizes),
    )


def _precision(dtype: torch.dtype, device: int) -> str:
    """Three TF32 products are as accurate as one in float32, and several times as fast."""
    if dtype != torch.float32 or tiles.card(device).architecture < 80:
        return "ieee"
    matmul = torch.backends.cuda.matmul
    allowed = matmul.fp32_precision == "tf32" if _NAMES_PRECISION else matmul.allow_tf32
    return "tf32" if allowed else "tf32x3"
