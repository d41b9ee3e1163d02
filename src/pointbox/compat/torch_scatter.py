"""``torch_scatter``'s ``scatter`` and ``segment_csr``, with their named forms and its signatures.

They take PyTorch tensors on any device. Sums of floats repeat bit for bit.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import pointbox

from ._shared import checks

__all__ = [
    "scatter",
    "scatter_add",
    "scatter_max",
    "scatter_mean",
    "scatter_min",
    "scatter_mul",
    "scatter_sum",
    "segment_add_csr",
    "segment_csr",
    "segment_max_csr",
    "segment_mean_csr",
    "segment_min_csr",
    "segment_sum_csr",
]

_EXTREMES = ("min", "max")


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduce the values along `dim` that share an index, by "sum", "mul", "mean", "min" or "max".

    The result has `dim_size` entries there, or one more than the highest index. The values already
    in `out` take part, though a mean does not count them.
    """
    checks.choice("reduce", reduce, ("sum", "add", "mul", "mean", *_EXTREMES))
    return _scatter(src, index, dim, out, dim_size, "sum" if reduce == "add" else reduce, False)[0]


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduce the runs between the entries of `indptr`, along the axis that is its last."""
    checks.choice("reduce", reduce, ("sum", "add", "mean", *_EXTREMES))
    return _segment(src, indptr, out, "sum" if reduce == "add" else reduce, False)[0]


def _named_scatter(reduce: str) -> Callable[..., Any]:
    def function(
        src: Tensor,
        index: Tensor,
        dim: int = -1,
        out: Tensor | None = None,
        dim_size: int | None = None,
    ) -> Any:
        results = _scatter(src, index, dim, out, dim_size, reduce, reduce in _EXTREMES)
        return results if reduce in _EXTREMES else results[0]

    return _name(function, "scatter", f"scatter_{reduce}", reduce)


def _named_segment(reduce: str) -> Callable[..., Any]:
    def function(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Any:
        results = _segment(src, indptr, out, reduce, reduce in _EXTREMES)
        return results if reduce in _EXTREMES else results[0]

    return _name(function, "segment_csr", f"segment_{reduce}_csr", reduce)


def _name(function: Callable[..., Any], base: str, name: str, reduce: str) -> Callable[..., Any]:
    places = " Also gives each value's place, or the length of `src` if there is none."
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f'`{base}` with ``reduce="{reduce}"``.' + places * (reduce in _EXTREMES)
    return function


scatter_sum = scatter_add = _named_scatter("sum")
scatter_mul, scatter_mean, scatter_min, scatter_max = map(
    _named_scatter, ("mul", "mean", *_EXTREMES)
)
segment_sum_csr = segment_add_csr = _named_segment("sum")
segment_mean_csr, segment_min_csr, segment_max_csr = map(_named_segment, ("mean", *_EXTREMES))


def _scatter(
    src: Tensor,
    index: Tensor,
    dim: int,
    out: Tensor | None,
    size: int | None,
    reduce: str,
    with_places: bool,
) -> tuple[Tensor, Any]:
    length, dim = src.shape[dim], dim % src.ndim
    size = _size(index, size if out is None else out.shape[dim])
    index = index.view(*[1] * dim, -1) if index.ndim == 1 else index
    if out is None:
        return _reduce(src, index, dim, size, reduce, with_places)
    if reduce == "mean":
        counts = _reduce(torch.ones_like(src), index, dim, size, "sum", False)[0].clamp_min(1)
        out.add_(_reduce(src, index, dim, size, "sum", False)[0])
        return out.div_(counts, rounding_mode=None if out.is_floating_point() else "floor"), None
    # The values of `out` go first, so that they win ties.
    own = torch.arange(size, device=src.device).view(size, *[1] * (src.ndim - dim - 1))
    index = torch.cat([own.expand(out.shape), _expanded(index, src)], dim)
    values, places = _reduce(torch.cat([out, src], dim), index, dim, size, reduce, with_places)
    return out.copy_(values), (places - size).where(places >= size, length) if with_places else None


def _size(index: Tensor, size: int | None) -> int:
    """The result's length. Indices are checked against it, unless that would wait for a GPU."""
    if index.numel() == 0 or (size is not None and not index.is_cpu):
        return size or 0
    least, most = checks.on_host("the result's length", torch.stack(index.aminmax()))
    size = most + 1 if size is None else int(size)
    if least < 0 or most >= size:
        raise RuntimeError(f"`index` must be from 0 to {size - 1}, got {least} to {most}.")
    return size


def _segment(
    src: Tensor, indptr: Tensor, out: Tensor | None, reduce: str, with_places: bool
) -> tuple[Tensor, Any]:
    dim, size = indptr.ndim - 1, max(indptr.shape[-1] - 1, 0)
    steps = torch.arange(src.shape[dim], device=src.device).repeat(*indptr.shape[:-1], 1)
    runs = torch.searchsorted(indptr.contiguous(), steps, right=True) - 1
    values, places = _reduce(src, runs, dim, size, reduce, with_places)
    return values if out is None else out.copy_(values), places


def _expanded(index: Tensor, src: Tensor) -> Tensor:
    return index.view(index.shape + (1,) * (src.ndim - index.ndim)).expand(src.shape)


def _reduce(
    src: Tensor, index: Tensor, dim: int, size: int, reduce: str, with_places: bool
) -> tuple[Tensor, Any]:
    """The axes along which `index` varies become a batch, and the others channels."""
    index, length = _expanded(index, src), src.shape[dim]
    others = [axis for axis in range(src.ndim) if axis != dim]
    outer = [axis for axis in others if index.stride(axis) or not src.shape[axis]]
    inner = [axis for axis in others if axis not in outer]
    axes = [*outer, dim, *inner]
    before, after = ([src.shape[axis] for axis in group] for group in (outer, inner))
    rows = src.permute(axes).reshape(math.prod(before), length, math.prod(after))
    firsts = (slice(None),) * (len(outer) + 1) + (0,) * len(inner)
    keys = index.permute(axes)[firsts].reshape(rows.shape[:2])

    def restore(result: Tensor) -> Tensor:
        return result.view(*before, size, *after).movedim([*range(src.ndim)], axes).contiguous()

    if reduce == "mul" or not src.is_floating_point():
        values, places = _reduce_in_torch(rows, keys, size, reduce)
    elif with_places:
        values, places = pointbox.scatter_points(
            rows, keys, size, reduce=reduce, return_indices=True
        )
        places = places.where(places >= 0, length)
    else:
        values = pointbox.scatter_points(rows, keys, size, reduce=reduce)
    return restore(values), restore(places) if with_places else None


def _reduce_in_torch(rows: Tensor, keys: Tensor, size: int, reduce: str) -> tuple[Tensor, Any]:
    """For products and integers, which `pointbox.scatter_points` does not give."""
    batch, length, channels = rows.shape
    keys = keys.long().where((keys >= 0) & (keys < size), size)[..., None].expand(rows.shape)
    name = {"mul": "prod", "min": "amin", "max": "amax"}.get(reduce, reduce)
    values = rows.new_full((batch, size + 1, channels), int(reduce == "mul"))
    values = values.scatter_reduce(1, keys, rows, name, include_self=False)
    if reduce not in _EXTREMES:
        return values[:, :size], None
    steps = torch.arange(length, device=rows.device)[:, None]
    steps = steps.where(rows == values.gather(1, keys), length)
    places = keys.new_full(values.shape, length).scatter_reduce(1, keys, steps, "amin")
    return values[:, :size], places[:, :size]
