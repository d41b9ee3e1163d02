"""Weighted box fusion in array code.

A mean is the kept box plus its group's mean offset from it. So a box that is alone stays exactly
as it is, and map coordinates lose no precision.
"""

import math
from typing import Any

from ..._core.operator import Array
from ..._primitives.portable.arrays import namespace
from ..._primitives.portable.segments import reduce_rows
from ..suppression.portable import suppress_boxes


def fuse_groups(
    boxes: Array,
    scores: Array,
    labels: Array | None,
    threshold: float,
    iou: str,
    fused: Array,
    best: Array,
    keep: Array,
    group: Array,
    count: Array,
) -> None:
    xp = namespace(boxes)
    suppress_boxes(
        boxes, scores, labels, None, threshold, iou, -1, (), False, 0, keep, count, group
    )
    fused[...], best[...] = 0, 0
    for b in range(boxes.shape[0]):
        kept = keep[b, : int(count[b])]
        terms = weighted_offsets(xp, boxes[b], scores[b], kept[group[b]])
        sums = xp.empty_like(terms[: kept.shape[0]])
        reduce_rows(xp, terms, group[b], "sum", sums)
        fused[b, : kept.shape[0]] = means(xp, boxes[b][kept], sums)
        best[b, : kept.shape[0]] = scores[b][kept]


def weighted_offsets(xp: Any, boxes: Array, scores: Array, keepers: Array) -> Array:
    """Each box's weight times its offset from its keeper, and the weight in a last column."""
    offsets = boxes - boxes[keepers]
    turn = offsets[:, 6:7]
    turn = turn - math.pi * xp.floor(turn / math.pi + 0.5)
    offsets = xp.concat([offsets[:, :6], turn, offsets[:, 7:]], axis=1)
    weights = xp.where((scores > 0) & xp.isfinite(scores), scores, 0.0)[:, None]
    return xp.concat([xp.where(weights > 0, weights * offsets, 0.0), weights], axis=1)


def means(xp: Any, kept: Array, sums: Array) -> Array:
    """The fused boxes, from each group's sum of `weighted_offsets`."""
    weights = sums[:, -1:]
    return xp.where((weights > 0) & xp.isfinite(kept), kept + sums[:, :-1] / weights, kept)
