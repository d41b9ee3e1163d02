"""Non-maximum suppression in array code.

Boxes are taken best first, a block at a time. Those that clash with a box kept earlier go, and the
rest of the block settles the greedy order among itself.

This is the only portable operator that waits for the device. With fixed shapes it would have to
clip all N x N pairs and take N dependent steps.
"""

from collections.abc import Sequence
from typing import Any

from ..._core.operator import Array
from ..._geometry.portable.overlap import PAIR_COST, measure_pairs
from ..._primitives.portable.arrays import chunks, device_of, namespace

_BLOCK = 512
_SLACK = 1e-3  # more than the rounding error of any IoU


def suppress_boxes(
    boxes: Array,
    scores: Array,
    labels: Array | None,
    lengths: Array | None,
    threshold: float,
    measure: str,
    max_keep: int,
    thresholds: tuple[float, ...],
    cut: bool,
    score_threshold: float,
    keep: Array,
    count: Array,
    group: Array | None = None,
) -> None:
    """For `fuse_boxes`, `group` gets each box's row in `keep`, or that of the box that drops it."""
    xp = namespace(boxes)
    keep[...] = -1
    for b in range(boxes.shape[0]):
        length = boxes.shape[1] if lengths is None else max(int(lengths[b]), 0)
        order = best_first(xp, scores[b, :length])
        if cut:
            order = order[scores[b, order] > score_threshold]
        own = None if labels is None else labels[b]
        limits = limits_of(xp, scores[b], own, threshold, thresholds)
        scene = _Scene(boxes[b], own, limits, measure, None if group is None else group[b])
        kept = scene.suppress(order, keep.shape[1])
        keep[b, : kept.shape[0]], count[b] = kept, kept.shape[0]
        if group is not None:
            rows = xp.empty_like(group[b])
            group[b, kept], rows[kept] = kept, xp.arange(kept.shape[0], device=device_of(kept))
            group[b] = rows[group[b]]


def best_first(xp: Any, scores: Array) -> Array:
    """The order of falling scores, then NaN. Devices differ in how they sort NaN and -0."""
    missing = xp.isnan(scores)
    order = xp.argsort(xp.where(missing | (scores == 0), 0.0, -scores), stable=True)
    return order[xp.argsort(xp.astype(missing[order], xp.int32), stable=True)]


def limits_of(
    xp: Any, scores: Array, labels: Array | None, threshold: float, thresholds: Sequence[float]
) -> Array:
    """Each box's threshold or radius."""
    limits = xp.zeros_like(scores) + threshold
    for label, limit in enumerate(thresholds):
        limits = xp.where(labels == label, limit, limits)
    return limits


def reach_of(xp: Any, boxes: Array, limits: Array) -> Array:
    """An IoU above t puts the centres within 1 - t of the sum of the half diagonals."""
    diagonal = xp.sqrt(boxes[:, 3] * boxes[:, 3] + boxes[:, 4] * boxes[:, 4])
    return diagonal * ((1 - limits + _SLACK) / 2)


class _Scene:
    """The boxes of one scene, each with its threshold or radius. Methods take their indices.

    `keepers` gets, for each box that is dropped, the best kept box that suppresses it.
    """

    def __init__(
        self, boxes: Array, labels: Array | None, limits: Array, iou: str, keepers: Array | None
    ) -> None:
        self.xp = xp = namespace(boxes)
        self.keepers = keepers
        if iou == "normal":
            boxes = xp.concat([boxes[:, :6], xp.zeros_like(boxes[:, :1])], axis=1)
        self.boxes, self.labels, self.limits = boxes[:, :7], labels, limits
        self.measure = "bev" if iou == "normal" else iou
        self.reach = limits / 2 if iou == "circle" else reach_of(xp, boxes, limits)

    def suppress(self, order: Array, limit: int) -> Array:
        """The first `limit` boxes that are kept when they are taken in this order."""
        kept = order[:0]
        for first in range(0, order.shape[0], _BLOCK):
            if kept.shape[0] >= limit:
                break
            block = self._spared(order[first : first + _BLOCK], kept)
            kept = self.xp.concat([kept, self._settle(block)])
        return kept[:limit]

    def _spared(self, block: Array, kept: Array) -> Array:
        """The boxes of a block that clash with no kept box."""
        for (part,) in chunks(block, kept.shape, _BLOCK):
            rivals = kept[part]
            clash = self._clashes(rivals, block, self._may_clash(rivals, block))
            self._note_keepers(rivals, block, clash)
            block = block[~self.xp.any(clash, axis=0)]
        return block

    def _settle(self, block: Array) -> Array:
        """The boxes of a block that no kept box before them in it suppresses."""
        xp = self.xp
        clash = self._clashes(block, block, xp.triu(self._may_clash(block, block), k=1))
        alive = xp.ones_like(block, dtype=xp.bool)
        while True:  # each round settles at least one more box, and a few usually settle all
            before, alive = alive, ~xp.any(clash & alive[:, None], axis=0)
            if xp.all(alive == before):
                self._note_keepers(block, block, clash & alive[:, None])
                return block[alive]

    def _note_keepers(self, rows: Array, columns: Array, clash: Array) -> None:
        """A column with no clash gets a wrong keeper, which is put right once it is decided."""
        if self.keepers is not None and 0 not in clash.shape:
            self.keepers[columns] = rows[
                self.xp.argmax(self.xp.astype(clash, self.xp.int8), axis=0)
            ]

    def _may_clash(self, rows: Array, columns: Array) -> Array:
        """A table of the pairs that are near enough to clash, and of one label."""
        x = self.boxes[rows, :1] - self.boxes[columns, 0]
        y = self.boxes[rows, 1:2] - self.boxes[columns, 1]
        reach = self.reach[rows][:, None] + self.reach[columns]
        for table in (x, y, reach):
            table *= table
        x += y
        near = x < reach if self.measure == "circle" else x <= reach
        if self.labels is not None:
            near &= self.labels[rows][:, None] == self.labels[columns]
        return near

    def _clashes(self, rows: Array, columns: Array, table: Array) -> Array:
        """Narrow a table of pairs, in place, to those whose IoU is above the threshold."""
        if self.measure == "circle":  # every near pair clashes
            return table
        all_i, all_j = self.xp.nonzero(table)
        for chunk in chunks(table, all_i.shape, PAIR_COST):
            i, j = all_i[chunk], all_j[chunk]
            a, b = self.boxes[rows[i]], self.boxes[columns[j]]
            table[i, j] = measure_pairs(self.xp, a, b, self.measure) > self.limits[rows[i]]
        return table
