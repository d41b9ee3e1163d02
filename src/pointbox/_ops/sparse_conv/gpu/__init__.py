"""Sparse convolution on a GPU, with no atomics: the launches of each operator."""

from typing import Any

from torch import Tensor

from ...._runtime.gpu.jit import packed
from ..spec import groups_of
from . import tables
from .convolution import NO_VECTORS, Kind, convolution_of, kind_of
from .correlation import correlation_of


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
    out: Tensor,
) -> None:
    vectors = tuple(map(packed, (bias, mean, variance, gain, shift)))
    kind = kind_of(features, weight, groups_of(features, weight), False, vectors, relu)
    _convolve(kind, out, features, weight, table, False, vectors, skip, epsilon)


def convolve_rows_backward(
    upstream: Tensor,
    weight: Tensor,
    reverse: Tensor,
    mirrored: bool,
    groups: int,
    gradient: Tensor,
) -> None:
    kind = kind_of(upstream, weight, groups, True)
    _convolve(kind, gradient, upstream, weight, reverse, mirrored, NO_VECTORS, None, 0.0)


def convolve_rows_weight_backward(
    upstream: Tensor,
    features: Tensor,
    table: Tensor,
    weight: Tensor,
    gradient: Tensor,
) -> None:
    kind = kind_of(features, weight, groups_of(features, weight), False)
    correlation = correlation_of(kind, gradient.dtype, False)
    correlation.run(gradient, upstream, features, tables.list_pairs(table))


def _convolve(
    kind: Kind,
    out: Tensor,
    features: Tensor,
    weight: Tensor,
    table: Tensor,
    flips_taps: bool,
    *last_steps: Any,
) -> None:
    """With a table that is used only once."""
    convolution, rows = convolution_of(kind), table.shape[1]
    orders = convolution.saved_by_order(rows) >= tables.time_to_order(rows)
    table = tables.order_rows(table, weight.shape[1:-1]) if orders else table.contiguous()
    flags = int(orders), int(flips_taps)
    convolution.run(out, rows, features, weight.detach(), table, *flags, *last_steps)
