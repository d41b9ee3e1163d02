"""Sparse convolution on a GPU, with no atomics: the launches of each operator."""

import torch
from torch import Tensor

from ...._runtime.gpu.jit import aligned, ceil_div, packed
from ..spec import groups_of
from . import correlation, tables, tiles
from .convolution import backward_kind, convolution_of, forward_kind, precision_of

_SHARED_PROGRAMS = 1024  # of the weight's gradient: enough to fill a large GPU several times
_LEAST_SHARE = 256  # rows
_NO_VECTORS = (None,) * 5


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
    if ordered is None and table.shape[1] >= tables.rows_to_order(features, weight, tables.ONE_USE):
        ordered = tables.order_rows(table, weight.shape[1:-1])
    vectors = tuple(map(packed, (bias, mean, variance, gain, shift)))
    convolve = convolution_of(forward_kind(features, weight, table.shape[0], vectors, relu))
    convolve(out, features, weight.detach(), table, packed(ordered), False, vectors, skip, epsilon)


def convolve_rows_backward(
    upstream: Tensor,
    weight: Tensor,
    reverse: Tensor,
    mirrored: bool,
    groups: int,
    ordered: Tensor | None,
    gradient: Tensor,
) -> None:
    taps, rows = reverse.shape
    if ordered is None and rows >= tables.rows_to_order(upstream, weight, tables.ONE_USE):
        ordered = tables.order_rows(reverse, weight.shape[1:-1])
    convolve, weight = (
        convolution_of(backward_kind(upstream, weight, taps, groups)),
        weight.detach(),
    )
    convolve(gradient, upstream, weight, reverse, packed(ordered), mirrored, _NO_VECTORS, None, 0.0)


def convolve_rows_weight_backward(
    upstream: Tensor,
    features: Tensor,
    table: Tensor,
    weight: Tensor,
    pairs: Tensor | None,
    gradient: Tensor,
) -> None:
    (taps, rows), groups = table.shape, groups_of(features, weight)
    depth, columns = weight.shape[-1], weight.shape[0] // groups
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
        features.shape[0],
        shares,
        taps,
        groups,
        depth,
        columns,
        listed,
        precision_of(dtype, device),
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
