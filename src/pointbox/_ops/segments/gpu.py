"""Reducing runs of rows on a GPU: a scatter's kernels, with one launch in place of its sort."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._geometry.gpu.grid import cloud_of
from ..._primitives.gpu.batches import rising
from ..._primitives.gpu.segments import Segments
from ..._runtime.gpu.jit import Kernel
from ..scatter.gpu import reduce_groups

_ROWS = tl.constexpr(256)  # of one program


def reduce_runs(
    features: Tensor,
    offsets: Tensor,
    reduce: str,
    reduced: Tensor,
    winners: Tensor,
    counts: Tensor,
    runs: Tensor,
) -> None:
    height, size = features.shape[0], counts.shape[0]
    edges, _ = rising(offsets, height, None, 0)
    groups = Segments(*(edges.new_empty(n, dtype=torch.int32) for n in (height, height, size + 1)))
    _list(max(height, size) // _ROWS.value + 1, edges, runs, *groups, height, size)
    if size:
        reduce_groups(features[None], groups, size, reduce, reduced, winners, counts)


@Kernel
def _list(edges, runs, order, keys, starts, height: tl.int32, size: tl.int32):
    """The `Segments` count from the first run's first row."""
    at, top = tl.program_id(0) * _ROWS + tl.arange(0, _ROWS), tl.load(edges).to(tl.int32)
    tl.store(runs + at, _run_of(at, edges, size), at < height)
    tl.store(order + at, top + at, at < height)
    tl.store(keys + at, _run_of(top + at, edges, size), at < height)
    tl.store(starts + at, tl.load(edges + at, at <= size) - top, at <= size)


@triton.jit
def _run_of(row, edges, size):
    run, _, _, present = cloud_of(row, None, edges, size, 0)
    return tl.where(present, run, -1)
