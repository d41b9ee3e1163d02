"""Reductions along any axis of a tensor, by an index that broadcasts as torch_scatter's does."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

import pointbox

from ..._shared import checks
from ..._shared.pointnet import is_readable

EXTREMES = ("min", "max")


class Rows(NamedTuple):
    """A tensor as pointbox's operators take it."""

    values: Tensor
    """``(B, N, C)`` or ``(N, C)``."""
    keys: Tensor
    """``(B, N)`` or ``(N,)``."""
    restore: Callable[[Tensor], Tensor]
    """Gives a result with any number of rows the axes of the tensor."""


def as_rows(src: Tensor, index: Tensor, dim: int) -> Rows:
    """The axes along which `index` varies become a batch, and the others channels."""
    if src.ndim == 2 and dim in (0, -2) and index.shape == src.shape[:1]:
        return Rows(src, index, lambda result: result)
    if dim in (0, -src.ndim) and index.shape == src.shape[:1]:
        rows = src.reshape(src.shape[0], math.prod(src.shape[1:]))
        return Rows(rows, index, lambda result: result.view(result.shape[0], *src.shape[1:]))
    index, dim = broadcast(index, src, dim), dim % src.ndim
    others = [axis for axis in range(src.ndim) if axis != dim]
    outer = [axis for axis in others if index.stride(axis) or not src.shape[axis]]
    inner = [axis for axis in others if axis not in outer]
    axes = [*outer, dim, *inner]
    before, after = ([src.shape[axis] for axis in group] for group in (outer, inner))
    rows = src.permute(axes).reshape(math.prod(before), src.shape[dim], math.prod(after))
    firsts = (slice(None),) * (len(outer) + 1) + (0,) * len(inner)

    def restore(result: Tensor) -> Tensor:
        result = result.view(*before, result.shape[1], *after)
        return result.movedim([*range(src.ndim)], axes).contiguous()

    return Rows(rows, index.permute(axes)[firsts].reshape(rows.shape[:2]), restore)


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """An index in the shape of `other`. One with a single axis lies along `dim`."""
    before = (1,) * (dim % other.ndim) if src.ndim == 1 else ()
    after = (1,) * (other.ndim - src.ndim - len(before))
    return src.view(*before, *src.shape, *after).expand(other.shape)


def size_for(index: Tensor, size: int | None) -> int:
    """The result's length. Indices are checked against it, unless that would add a wait."""
    if isinstance(size, Tensor):
        size = int(size)
    if size is not None and not is_readable(index):
        return size
    if index.numel() == 0:
        return size or 0
    if is_readable(index):
        least, most = index.numpy().min().item(), index.numpy().max().item()
    else:
        least, most = checks.on_host("the result's length", torch.stack(index.aminmax()))
    size = most + 1 if size is None else size
    if least < 0 or most >= size:
        raise RuntimeError(f"`index` must be from 0 to {size - 1}, got {least} to {most}.")
    return size


def reduce_along(
    src: Tensor, index: Tensor, dim: int, size: int, reduce: str, with_places: bool = False
) -> tuple[Tensor, Any]:
    """The reduced tensor, and the place of each extreme or None. An empty group's is the length."""
    rows, keys, restore = as_rows(src, index, dim)
    places = None
    if reduce == "mul":
        values = _products(rows, keys, size)
    elif with_places:
        values, places = pointbox.scatter_points(
            rows, keys, size, reduce=reduce, return_indices=True
        )
        places = restore(with_length(places, src.shape[dim]))
    elif reduce == "mean" and not src.is_floating_point():
        counts = pointbox.scatter_points(torch.ones_like(keys)[..., None], keys, size)
        values = pointbox.scatter_points(rows, keys, size) // counts.clamp_min_(1)
    else:
        values = pointbox.scatter_points(rows, keys, size, reduce=reduce)
    return restore(values if values.dtype == src.dtype else values.to(src.dtype)), places


def with_length(places: Tensor, length: int) -> Tensor:
    """The library's place for an empty group is the length, where pointbox's is -1."""
    if not is_readable(places) or not places.numel():
        return places.remainder_(length + 1)
    groups = places.numpy()
    groups[groups[..., 0] < 0] = length
    return places


def _products(rows: Tensor, keys: Tensor, size: int) -> Tensor:
    keys = keys.long().where((keys >= 0) & (keys < size), size)[..., None].expand(rows.shape)
    ones = rows.new_ones((*rows.shape[:-2], size + 1, rows.shape[-1]))
    return ones.scatter_reduce(-2, keys, rows, "prod")[..., :size, :].contiguous()


def named(function: Callable[..., Any], name: str, base: str, reduce: str) -> Callable[..., Any]:
    """Give one of the library's functions for a single reduction its name and docstring."""
    places = " Also gives each value's place, or the length of `src` if there is none."
    function.__name__ = function.__qualname__ = name
    function.__module__ = "pointbox.compat.torch_scatter"  # where pickle finds it
    function.__doc__ = f'`{base}` with ``reduce="{reduce}"``.' + places * (reduce in EXTREMES)
    return function
