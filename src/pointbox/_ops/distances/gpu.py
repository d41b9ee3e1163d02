"""Distances to given neighbours on a GPU, with a lane for each pair. Gradients add atomically."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._geometry.gpu.grid import cloud_of
from ..._runtime.gpu.jit import Kernel, ceil_div, packed
from . import portable

_PAIRS = tl.constexpr(128)  # of one program


def measure_distances(
    features: Tensor,
    queries: Tensor,
    indices: Tensor,
    query_lengths: Tensor | None,
    norm: int,
    distances: Tensor,
) -> None:
    arrays = map(packed, (features, queries, indices, query_lengths))
    sizes = (*indices.shape, *features.shape[1:])
    programs = ceil_div(indices.numel(), _PAIRS.value)
    _measure(programs, distances, *arrays, *sizes, norm, enable_fp_fusion=False)


@triton.jit
def _load_pairs(indices, query_lengths, batch, count, k, size):
    """Each pair's number, its query's and its neighbour's rows, and whether these two exist."""
    pair = tl.program_id(0).to(tl.int64) * _PAIRS + tl.arange(0, _PAIRS)
    query = pair // k
    scene, _, _, real = cloud_of(query, query_lengths, None, batch, count)
    index = tl.load(indices + pair, real, -1)
    return pair, query, scene * size + index, real, (index >= 0) & (index < size)


@Kernel
def _measure(
    distances,
    features,
    queries,
    indices,
    query_lengths,
    batch: tl.int64,
    count: tl.int64,
    k: tl.int64,
    size: tl.int64,
    width: tl.int32,
    NORM: tl.constexpr,
):
    pair, query, row, real, paired = _load_pairs(indices, query_lengths, batch, count, k, size)
    total, column = tl.zeros((_PAIRS,), distances.dtype.element_ty), 0
    while column < width:
        own = tl.load(queries + query * width + column, real, 0)
        gap = own - tl.where(paired, tl.load(features + row * width + column, paired, 0), own)
        total += gap * gap if NORM == 2 else tl.abs(gap)
        column += 1
    tl.store(distances + pair, total, query < batch * count)


def measure_distances_backward(
    upstream: Tensor,
    features: Tensor,
    queries: Tensor,
    indices: Tensor,
    query_lengths: Tensor | None,
    norm: int,
    of_features: Tensor,
    of_queries: Tensor,
) -> None:
    if torch.are_deterministic_algorithms_enabled():
        floats = upstream.detach(), features.detach(), queries.detach()
        portable.measure_distances_backward(
            *floats, indices, query_lengths, norm, of_features, of_queries
        )
        return
    gradients = of_features.zero_(), of_queries.zero_()
    if programs := ceil_div(indices.numel(), _PAIRS.value):
        arrays = map(packed, (upstream, features, queries, indices, query_lengths))
        _pull(programs, *gradients, *arrays, *indices.shape, *features.shape[1:], norm)


@Kernel
def _pull(
    of_features,
    of_queries,
    upstream,
    features,
    queries,
    indices,
    query_lengths,
    batch: tl.int64,
    count: tl.int64,
    k: tl.int64,
    size: tl.int64,
    width: tl.int32,
    NORM: tl.constexpr,
):
    pair, query, row, _, paired = _load_pairs(indices, query_lengths, batch, count, k, size)
    weight, done = tl.load(upstream + pair, paired, 0)[:, None], 0
    while done < width:
        column = done + tl.arange(0, 4)[None, :]
        own, other = query[:, None] * width + column, row[:, None] * width + column
        wanted = paired[:, None] & (column < width)
        gap = tl.load(queries + own, wanted, 0) - tl.load(features + other, wanted, 0)
        slope = gap + gap if NORM == 2 else (gap > 0).to(gap.dtype) - (gap < 0).to(gap.dtype)
        tl.atomic_add(of_queries + own, weight * slope, wanted, sem="relaxed")
        tl.atomic_add(of_features + other, -weight * slope, wanted, sem="relaxed")
        done += 4
