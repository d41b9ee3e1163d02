"""Sparse convolution on a GPU, with no atomics: the launches of each operator."""

from torch import Tensor

from ...._runtime.gpu.jit import packed
from ..spec import groups_of
from . import tables
from .convolution import NO_VECTORS, Convolution, convolution_of, kind_of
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
    vectors, groups = (
        tuple(map(packed, (bias, mean, variance, gain, shift))),
        groups_of(features, weight),
    )
    convolve = convolution_of(kind_of(features, weight, groups, False, vectors, relu))
    ordered = _ordered_for_one_use(convolve, table, weight)
    convolve(out, features, weight.detach(), table, ordered, False, vectors, skip, epsilon)


def convolve_rows_backward(
    upstream: Tensor,
    weight: Tensor,
    reverse: Tensor,
    mirrored: bool,
    groups: int,
    gradient: Tensor,
) -> None:
    convolve = convolution_of(kind_of(upstream, weight, groups, True))
    ordered = _ordered_for_one_use(convolve, reverse, weight)
    convolve(gradient, upstream, weight.detach(), reverse, ordered, mirrored, NO_VECTORS, None, 0.0)


def convolve_rows_weight_backward(
    upstream: Tensor,
    features: Tensor,
    table: Tensor,
    weight: Tensor,
    gradient: Tensor,
) -> None:
    kind = kind_of(features, weight, groups_of(features, weight), False)
    correlation_of(kind, gradient.dtype)(gradient, upstream, features, tables.list_pairs(table))


def _ordered_for_one_use(convolve: Convolution, table: Tensor, weight: Tensor) -> Tensor | None:
    if convolve.saved_by_order(table.shape[1]) < tables.time_to_order(table.shape[1]):
        return None
    return tables.order_rows(table, weight.shape[1:-1])
