"""Weighted box fusion on a CPU: suppression notes each box's group, and one pass adds them up."""

import math

import numpy as np

from ..._core.operator import Array
from ..._runtime.cpu import simd
from ..._runtime.cpu.jit import Strided, kernel
from ..suppression.cpu import suppress_boxes

_YAW = 6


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
    suppress_boxes(
        boxes, scores, labels, None, threshold, iou, -1, (), False, 0, keep, count, group
    )
    sums = np.empty((boxes.shape[1], boxes.shape[2] + 1))
    _average(boxes, scores, keep, group, count, sums, fused, best)


@kernel
def _average(
    boxes: Strided,
    scores: Strided,
    keep: Array,
    group: Array,
    count: Array,
    sums: Array,
    fused: Array,
    best: Array,
) -> None:
    """`sums` gets each group's weighted offsets from its kept box, and last its weight."""
    batch, size, width = boxes.shape
    simd.clear(fused, (0, 0, 0), fused.size)
    simd.clear(best, (0, 0), best.size)
    for b in range(batch):
        simd.clear(sums, (0, 0), count[b] * (width + 1))
        for box in range(size):
            weight, row = np.float64(scores[b, box]), group[b, box]
            if 0 < weight < math.inf:
                sums[row, width] += weight
                for column in range(width if box != keep[b, row] else 0):
                    offset = boxes[b, box, column] - boxes[b, keep[b, row], column]
                    if column == _YAW:
                        offset -= math.pi * np.floor(offset / math.pi + 0.5)
                    sums[row, column] += weight * offset
        for row in range(count[b]):
            best[b, row] = scores[b, keep[b, row]]
            for column in range(width):
                value = boxes[b, keep[b, row], column]
                if sums[row, column] != 0 and math.isfinite(value):
                    value += sums[row, column] / sums[row, width]
                fused[b, row, column] = value
