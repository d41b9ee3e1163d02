"""Weighted box fusion on a GPU. Suppression notes each box's group, and a warp sums a group.

No float is added by an atomic, so results repeat. Among few boxes a warp searches all of them
for its members, which takes less time than the launches of a sort.
"""

import math

import triton.language as tl
from torch import Tensor

from ..._geometry.gpu.boxes import words
from ..._primitives.gpu.segments import segments
from ..._runtime.gpu.jit import Kernel
from ..._runtime.gpu.lanes import anywhere, finite, lowest_bit
from ..suppression.gpu import suppress_boxes

_MOST_SEARCHED = 2**14
_PI, _YAW = tl.constexpr(math.pi), tl.constexpr(6)


def fuse_groups(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    threshold: float,
    iou: str,
    fused: Tensor,
    best: Tensor,
    keep: Tensor,
    group: Tensor,
    count: Tensor,
) -> None:
    batch, size, width = boxes.shape
    boxes, scores = boxes.contiguous(), scores.contiguous()
    suppress_boxes(
        boxes, scores, labels, None, threshold, iou, -1, (), False, 0, keep, count, group
    )
    if not size:
        return
    order, _, starts = segments(group, size) if size > _MOST_SEARCHED else (None, None, None)
    arrays, columns = (boxes, scores, keep, group, order, starts), 8 if width <= 8 else 16
    _average(batch * size, *arrays, fused, best, size, width, columns, num_warps=1)


@Kernel
def _average(
    boxes,
    scores,
    keep,
    group,
    order,
    starts,
    fused,
    best,
    size: tl.int32,
    width: tl.int32,
    COLUMNS: tl.constexpr,
):
    """A warp adds its group's mean offset to the kept box. Rows count across all scenes."""
    row, column = tl.program_id(0).to(tl.int64), tl.arange(0, COLUMNS)
    first, keeper, wanted = row // size * size, tl.load(keep + row), column < width
    kept = tl.load(
        boxes + (first + keeper) * width + column, column < tl.where(keeper >= 0, width, 0), 0.0
    )
    if starts is None:
        at, end = first, tl.where(keeper >= 0, first + size, first)
    else:
        at, end = tl.load(starts + row).to(tl.int64), tl.load(starts + row + 1).to(tl.int64)
    pi, lane = tl.full((), _PI, kept.dtype), tl.arange(0, 32)
    sums, weights = tl.zeros((32, COLUMNS), kept.dtype), tl.zeros((32,), kept.dtype)
    while at < end:
        # Each lane gets a set of members, whose bit b is the entry at + 32 * b + lane.
        if starts is None:
            entry = at + 32 * lane[:, None] + lane[None, :]
            members = words(tl.load(group + entry, entry < end, -1) == row - first)
        else:
            members = (at + lane < end).to(tl.int32)
        while anywhere(members != 0):
            box = at + 32 * lowest_bit(members) + lane
            if starts is not None:
                box = tl.load(order + box, members != 0, 0).to(tl.int64)
            weight = tl.load(scores + box, members != 0, 0.0)
            weight = tl.where((weight > 0) & finite(weight), weight, 0.0)
            present = (members != 0)[:, None] & wanted[None, :]
            values = tl.load(boxes + box[:, None] * width + column[None, :], present, 0.0)
            offset = values - kept[None, :]
            folded = offset - pi * tl.floor(offset / pi + 0.5)
            offset = tl.where(column[None, :] == _YAW, folded, offset)
            sums += tl.where(weight[:, None] > 0, weight[:, None] * offset, 0.0)
            weights += weight
            members &= members - 1
        at += 1024 if starts is None else 32
    total = tl.sum(sums, 0)
    mean = tl.where(finite(kept) & (total != 0), kept + total / tl.sum(weights, 0), kept)
    tl.store(fused + row * width + column, mean, wanted)
    tl.store(best + row, tl.load(scores + first + keeper, keeper >= 0, 0.0))
