"""Groups that are runs, given by their offsets (CSR) or by a sorted index (COO).

Both work along the last axis of the offsets or the index.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import pointbox

from ..._shared import checks
from ..._shared.pointnet import is_readable
from .rows import EXTREMES, broadcast, named, reduce_along, size_for, with_length
from .scatter import scatter_into

_REDUCTIONS = ("sum", "add", "mean", *EXTREMES)


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduce the runs between the entries of `indptr`, by "sum", "mean", "min" or "max"."""
    checks.choice("reduce", reduce, _REDUCTIONS)
    return _segment(src, indptr, out, "sum" if reduce == "add" else reduce, False)[0]


def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """`scatter` along the last axis of `index`."""
    reduce = "sum" if checks.choice("reduce", reduce, _REDUCTIONS) == "add" else reduce
    return scatter_into(src, index, index.ndim - 1, out, dim_size, reduce)[0]


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """Give each member its group's entry of `src`."""
    size_for(index, src.shape[index.ndim - 1])
    values = _spread(src, index)
    return values if out is None else out.copy_(values)


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Give each member its run's entry of `src`. Members of no run get zeros."""
    dim = indptr.ndim - 1
    if src.shape[dim] != max(indptr.shape[-1] - 1, 0):
        raise ValueError(
            f"`indptr` must have one entry more than the {src.shape[dim]} of `src`, "
            f"got shape {tuple(indptr.shape)}."
        )
    length = size_for(indptr, None) - bool(indptr.numel()) if out is None else out.shape[dim]
    _check_offsets(indptr, length)
    values = _spread(src, _runs(indptr, length))
    return values if out is None else out.copy_(values)


def _spread(src: Tensor, index: Tensor) -> Tensor:
    """The axes before the index's last become a batch, and those after it channels."""
    dim = index.ndim - 1
    before, after, length = src.shape[:dim], src.shape[dim + 1 :], index.shape[-1]
    if src.ndim == 2 and dim == 0:
        return pointbox.gather_points(src, index)
    rows = src.reshape(math.prod(before), src.shape[dim], math.prod(after))
    keys = index.expand(*before, length).reshape(len(rows), length)
    return pointbox.gather_points(rows, keys).view(*before, length, *after)


def _segment(
    src: Tensor, indptr: Tensor, out: Tensor | None, reduce: str, with_places: bool
) -> tuple[Tensor, Any]:
    dim, size = indptr.ndim - 1, max(indptr.shape[-1] - 1, 0)
    length = src.shape[dim]
    _check_offsets(indptr, length)
    if dim or not size or not src.is_floating_point():
        runs = broadcast(_runs(indptr, length), src, dim)
        values, places = reduce_along(src, runs, dim, size, reduce, with_places)
    else:
        rows = src if src.ndim == 2 else src.reshape(length, math.prod(src.shape[1:]))
        found = pointbox.reduce_segments(rows, indptr, reduce=reduce, return_indices=with_places)
        values, places = found if isinstance(found, tuple) else (found, None)
        values = values if src.ndim == 2 else values.view(size, *src.shape[1:])
        if places is not None:
            places = with_length(places, length).view(values.shape)
    return values if out is None else out.copy_(values), places


def _runs(indptr: Tensor, length: int) -> Tensor:
    """Each member's run. Those before the first and after the last are out of range."""
    steps = torch.arange(length, device=indptr.device).repeat(*indptr.shape[:-1], 1)
    return torch.searchsorted(indptr.contiguous(), steps, right=True) - 1


def _check_offsets(indptr: Tensor, length: int) -> None:
    if is_readable(indptr) and indptr.numel():
        edges = indptr.numpy()
        if edges.min() < 0 or edges.max() > length or (edges[..., 1:] < edges[..., :-1]).any():
            raise ValueError(f"`indptr` must rise within 0 to {length}, got {indptr}.")


def _csr(reduce: str) -> Callable[..., Any]:
    def function(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Any:
        results = _segment(src, indptr, out, reduce, reduce in EXTREMES)
        return results if reduce in EXTREMES else results[0]

    return named(function, f"segment_{reduce}_csr", "segment_csr", reduce)


def _coo(reduce: str) -> Callable[..., Any]:
    def function(
        src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
    ) -> Any:
        dim, with_places = index.ndim - 1, reduce in EXTREMES
        results = scatter_into(src, index, dim, out, dim_size, reduce, with_places)
        return results if with_places else results[0]

    return named(function, f"segment_{reduce}_coo", "segment_coo", reduce)


segment_sum_csr = segment_add_csr = _csr("sum")
segment_mean_csr, segment_min_csr, segment_max_csr = map(_csr, ("mean", *EXTREMES))
segment_sum_coo = segment_add_coo = _coo("sum")
segment_mean_coo, segment_min_coo, segment_max_coo = map(_coo, ("mean", *EXTREMES))
