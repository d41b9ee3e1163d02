"""The Chamfer distance on a GPU: two searches of `knn`, then a program sums each pair of clouds.

For the gradient, a program takes some points, and adds to theirs and to their matches' atomically.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._runtime.gpu.jit import Kernel, ceil_div, packed
from ..._runtime.gpu.lanes import nan_like, valid_rows
from ..neighbours.gpu import search_nearest
from . import portable

_SUMMED, _PULLED = tl.constexpr(2048), tl.constexpr(128)  # points at a time


def match_clouds(
    a: Tensor,
    b: Tensor,
    lengths: Tensor | None,
    other_lengths: Tensor | None,
    distances: Tensor,
    in_b: Tensor,
    in_a: Tensor,
) -> None:
    to_b, to_a = a.new_empty(in_b.shape), a.new_empty(in_a.shape)
    if a.shape[1]:
        search_nearest(b, a, other_lengths, lengths, 1, in_b, to_b)
    if b.shape[1]:
        search_nearest(a, b, lengths, other_lengths, 1, in_a, to_a)
    arrays = (distances, in_b, to_b, packed(lengths), in_a, to_a, packed(other_lengths))
    _sum(a.shape[0], *arrays, a.shape[1], b.shape[1], num_warps=8)


@Kernel
def _sum(
    distances, in_b, to_b, lengths, in_a, to_a, other_lengths, size: tl.int32, other_size: tl.int32
):
    scene = tl.program_id(0).to(tl.int64)
    count = valid_rows(lengths, scene, size)
    other_count = valid_rows(other_lengths, scene, other_size)
    total = _mean(in_b + scene * size, to_b + scene * size, count)
    total += _mean(in_a + scene * other_size, to_a + scene * other_size, other_count)
    tl.store(distances + scene, tl.where(tl.minimum(count, other_count) > 0, total, 0))


@triton.jit
def _mean(nearest, gaps, count):
    sums, done = tl.zeros((_SUMMED,), gaps.dtype.element_ty), 0
    while done < count:
        point = done + tl.arange(0, _SUMMED)
        gap = tl.load(gaps + point, point < count, 0)
        sums += tl.where(tl.load(nearest + point, point < count, 0) >= 0, gap * gap, nan_like(gap))
        done += _SUMMED
    return tl.sum(sums, 0) / tl.maximum(count, 1).to(sums.dtype)


def match_clouds_backward(upstream: Tensor, *arguments: Any) -> None:
    if torch.are_deterministic_algorithms_enabled():
        portable.match_clouds_backward(
            *(None if each is None else each.detach() for each in (upstream, *arguments))
        )
        return
    a, b, lengths, other_lengths, in_b, in_a, of_a, of_b = map(packed, arguments)
    _pull_all(upstream.contiguous(), a, b, lengths, in_b, of_a.zero_(), of_b.zero_())  # type: ignore[union-attr]
    _pull_all(upstream.contiguous(), b, a, other_lengths, in_a, of_b, of_a)


def _pull_all(upstream: Tensor, own: Any, other: Any, *arrays: Any) -> None:
    if programs := own.shape[0] * ceil_div(own.shape[1], _PULLED.value):
        _pull(programs, upstream, own, other, *arrays, *own.shape[1:], *other.shape[1:])


@Kernel
def _pull(
    upstream,
    own,
    other,
    lengths,
    nearest,
    of_own,
    of_other,
    size: tl.int32,
    width: tl.int64,
    other_size: tl.int32,
    other_width: tl.int64,
):
    blocks = tl.cdiv(size, _PULLED)
    scene = (tl.program_id(0) // blocks).to(tl.int64)
    point = tl.program_id(0) % blocks * _PULLED + tl.arange(0, _PULLED)[:, None]
    match, axis = (
        tl.load(nearest + scene * size + point, point < size, -1),
        tl.arange(0, 4)[None, :],
    )
    mine, theirs = (scene * size + point) * width, (scene * other_size + match) * other_width
    wanted = (match >= 0) & (axis < 3)
    pull = tl.load(own + mine + axis, wanted) - tl.load(other + theirs + axis, wanted)
    count = tl.maximum(valid_rows(lengths, scene, size), 1)
    pull *= 2 * tl.load(upstream + scene) / count.to(pull.dtype)
    tl.atomic_add(of_own + mine + axis, pull, wanted, sem="relaxed")
    tl.atomic_add(of_other + theirs + axis, -pull, wanted, sem="relaxed")
