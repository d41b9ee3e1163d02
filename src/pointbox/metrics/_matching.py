"""Measures the pairs of a detection and a label of one class, and matches them greedily."""

import math
from typing import NamedTuple

import numpy as np

from .. import boxes_iou3d, boxes_iou_bev
from .._core.operator import Array
from ._frames import Side
from ._pairs import footprints, near_pairs, squares


class Objects(NamedTuple):
    """One side's boxes with their class numbers. A negative one takes no part."""

    side: Side
    kind: Array


class Candidates(NamedTuple):
    """Pairs within a frame, by detection and then by label."""

    detection: Array
    label: Array
    value: Array
    """Their IoU or distance."""

    def where(self, chosen: Array) -> "Candidates":
        return Candidates(*(column[chosen] for column in self))

    def starts(self, detections: int) -> Array:
        """Each detection's first pair, and the end of the last one's."""
        return np.append(0, np.bincount(self.detection, minlength=detections).cumsum())


def by_distance(found: Objects, truth: Objects, most: float) -> Candidates:
    """They include all whose centres are within `most` on the ground."""
    a, b = found.side.boxes, truth.side.boxes
    i, j = _alike(found, squares(a, 0), truth, squares(b, most * (1 + 1e-9)))
    x, y = a[i, 0] - b[j, 0], a[i, 1] - b[j, 1]
    return Candidates(i, j, np.sqrt(x * x + y * y))


def by_iou(found: Objects, truth: Objects, least: float, measure: str) -> Candidates:
    """They include all whose "3d" or "bev" IoU is `least` or more."""
    a, b = found.side.boxes, truth.side.boxes
    share = 1.001 - least  # of their half diagonals, within which such boxes have their centres
    i, j = _alike(found, footprints(a, share), truth, footprints(b, share))
    iou = boxes_iou3d if measure == "3d" else boxes_iou_bev
    return Candidates(i, j, iou(a.take(i, 0), b.take(j, 0), aligned=True))


def _alike(found: Objects, a: Array, truth: Objects, b: Array) -> tuple[Array, Array]:
    return near_pairs(a, found.side.offsets, b, truth.side.offsets, (found.kind, truth.kind))


def match_greedily(order: Array, pairs: Candidates, cost: Array, matched: Array) -> None:
    """Each detection in `order` takes the free label of least cost, if that is finite.

    `matched` has each detection's label, and -1 for one that has none yet.
    """
    from . import _cpu  # Numba is slow to import

    taken = np.zeros(pairs.label.max(initial=-1) + 1, bool)
    starts, paired = pairs.starts(len(matched)), np.zeros(len(matched), bool)
    paired[pairs.detection] = True
    _cpu.match_greedily(order[paired[order]], starts, pairs.label, cost, taken, matched)


def turn_between(a: Array, b: Array, period: float = 2 * math.pi) -> Array:
    """The smallest angle between headings."""
    return abs((a - b + period / 2) % period - period / 2)


def heading_accuracy(a: Array, b: Array) -> Array:
    """Waymo's weight for a match: 1 for equal headings, falling evenly to 0 for opposite ones."""
    return 1 - turn_between(a, b) / math.pi
