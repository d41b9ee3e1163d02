"""The 3D detection benchmark of the Waymo Open Dataset, by the rules of its scorer."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise, product
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.operator import Array
from ..plot._curves import Line, Panel, draw_curves
from ._curves import EVERYWHERE, mean_of, spell
from ._frames import Frames, Side, pair_frames
from ._matching import Candidates, Objects, by_iou, heading_accuracy
from ._table import as_text, figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CLASSES = {"Vehicle": 0.7, "Pedestrian": 0.5, "Cyclist": 0.5, "Sign": 0.5}
"""With the IoU that a match needs. The benchmark does not rank signs."""
LEVELS = (1, 2)
_EDGES = (0.0, 30.0, 50.0, math.inf)
BANDS = (EVERYWHERE, *pairwise(_EDGES))
_CUTOFFS = (np.arange(101) * 0.01).astype(np.float32)
_FEW_POINTS = 5  # a label with no more is of level 2
_LEAST_SIZE = 0.01  # a box that is no larger along an axis overlaps nothing
_RECALL_STEP = 0.05
_FRAMES_AT_ONCE = 256  # whose arrays stay in a cache
_HITS, _HEADINGS, _EASY_HITS, _FALSE = range(4)  # what is summed for each cutoff


@dataclass(frozen=True, eq=False)
class WaymoCurve:
    """One class at one level of difficulty, in one range.

    Attributes:
        range: From which distance up to which. ``(0, inf)`` is the whole.
        labels: How many labels are of this level or an easier one.
        detections: How many detections there are.
        ap: The average precision, from 0 to 1.
        aph: The same, with each match weighed by the accuracy of its heading.
        precision: At the score cutoffs 0, 0.01 and so on to 1, as are `recall` and
            `heading_precision`.
    """

    name: str
    level: int
    range: tuple[float, float]
    labels: int
    detections: int
    ap: float
    aph: float
    precision: Array = field(repr=False)
    heading_precision: Array = field(repr=False)
    recall: Array = field(repr=False)


@dataclass(frozen=True, eq=False, repr=False)
class WaymoScores:
    """Waymo's table, which it prints as. ``scores["Vehicle", 2]`` is a `WaymoCurve`.

    A third key picks a range: ``(0, 30)``, ``(30, 50)`` or ``(50, inf)``.
    """

    curves: list[WaymoCurve]

    def __iter__(self) -> Iterator[WaymoCurve]:
        return iter(self.curves)

    def __getitem__(self, key: tuple[Any, ...]) -> WaymoCurve:
        for curve in self.curves:
            whole = curve.name, curve.level, curve.range
            if key == whole or (key, curve.range) == (whole[:2], EVERYWHERE):
                return curve
        raise KeyError(
            f"There is no {key!r}. It takes one of {[*dict.fromkeys(c.name for c in self)]}, a "
            f"level of 1 or 2, and optionally one of {[*BANDS[1:]]}."
        )

    @property
    def mean_ap(self) -> dict[int, float]:
        """By level, the mean over vehicles, pedestrians and cyclists."""
        return {level: mean_of(curve.ap for curve in self._ranked(level)) for level in LEVELS}

    @property
    def mean_aph(self) -> dict[int, float]:
        """Likewise. The benchmark ranks by that of level 2."""
        return {level: mean_of(curve.aph for curve in self._ranked(level)) for level in LEVELS}

    def _ranked(self, level: int) -> list[WaymoCurve]:
        return [self[name, level] for name in CLASSES if name != "Sign"]

    def __repr__(self) -> str:
        rows = [["class", "range", "labels", "detections", "L1 AP", "L1 APH", "L2 AP", "L2 APH"]]
        for easy, hard in zip(self.curves[::2], self.curves[1::2], strict=True):
            rows.append([hard.name, spell(hard.range), f"{hard.labels:,}", f"{hard.detections:,}"])
            rows[-1] += map(figure, (easy.ap, easy.aph, hard.ap, hard.aph))
        means = (mean[level] for level in LEVELS for mean in (self.mean_ap, self.mean_aph))
        return as_text([*rows, ["mean", "all", "", "", *map(figure, means)]], 2)

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Draw the curves of the classes with labels, and save them if there is a `path`."""
        names = [*dict.fromkeys(curve.name for curve in self.curves if curve.labels)]
        whole, by_range = [], []
        for name in names:
            lines = []
            for c in (self[name, level] for level in LEVELS):
                lines += [_line(f"L{c.level} AP {c.ap:.3f}", c.recall, c.precision)]
                lines += [_line(f"L{c.level} APH {c.aph:.3f}", c.recall, c.heading_precision)]
            whole.append(Panel(f"{name}, IoU {CLASSES[name]}", lines))
            lines = [
                _line(f"{spell(c.range)}: {c.aph:.3f}", c.recall, c.heading_precision)
                for c in (self[name, 2, band] for band in BANDS[1:])
                if c.labels
            ]
            by_range.append(Panel(f"{name}, L2 APH by range", lines, "precision, by heading"))
        title = f"Waymo: L2 mAP {self.mean_ap[2]:.4f}, mAPH {self.mean_aph[2]:.4f}"
        return draw_curves(title, whole + by_range, max(len(names), 1), path)


def _line(label: str, recall: Array, precision: Array) -> Line:
    recall, precision = _envelope(recall, precision)
    return Line(label, np.append(recall[0], recall), np.append(0, precision))


def waymo(detections: Frames, labels: Frames) -> WaymoScores:
    """Score detections as the Waymo Open Dataset's 3D benchmark does.

    At each of 101 score cutoffs, detections and labels are matched anew for the greatest sum of
    IoU. A label of level 2 may be found or missed at level 1.

    Args:
        detections: A `Boxes` in the vehicle's frame for each frame, in a list or a dict. Scores
            are from 0 to 1, and classes are Vehicle, Pedestrian, Cyclist or Sign. One that the
            optional field ``overlap_with_nlz`` puts in a no-label zone is no false positive.
        labels: For the same frames, with the field ``difficulty``, ``points`` or both. A
            difficulty is 1 or 2. Where it is 0 or missing, a label with more than 5 points has
            level 1. A label with no points is dropped.

    Examples:
        >>> from pointbox.io import Boxes
        >>> found = Boxes([[10, 0, 1, 4, 2, 2, 3.1416]], [0.9], ["Vehicle"])
        >>> true = Boxes([[10, 0, 1, 4, 2, 2, 0]], None, ["Vehicle"], {"points": [80]})
        >>> vehicles = waymo([found], [true])["Vehicle", 2]
        >>> round(vehicles.ap, 4), round(vehicles.aph, 4)
        (1.0, 0.0)
    """
    found, truth = pair_frames(detections, labels)
    if not len(truth):
        raise ValueError("`labels` has no box, so there is nothing to score.")
    tally = _Tally(found.has("overlap_with_nlz"), truth.has("difficulty"), truth.has("points"))
    for part in zip(found.parts(_FRAMES_AT_ONCE), truth.parts(_FRAMES_AT_ONCE), strict=True):
        tally.add(*part)
    return WaymoScores([*tally.curves()])


class _Tally:
    """Sums over frames, for each group: a class in one of `BANDS`."""

    def __init__(self, has_zones: bool, has_difficulty: bool, has_points: bool) -> None:
        self.has_zones, self.has_difficulty, self.has_points = has_zones, has_difficulty, has_points
        groups = len(CLASSES) * len(BANDS)
        self.labels = np.zeros((groups, len(LEVELS)), np.int64)
        self.detections = np.zeros(groups, np.int64)
        self.steps = np.zeros((groups * len(_CUTOFFS), 4))
        """How the four sums change as the cutoff falls to each value."""

    def add(self, detections: Side, labels: Side) -> None:
        scores = detections.scores
        detections.refuse((scores < 0) | (scores > 1), "a score outside 0 to 1, which Waymo needs.")
        cutoff = np.searchsorted(_CUTOFFS, scores.astype(np.float32), "right") - 1
        found, truth = _objects(detections), _objects(labels)
        level = self._levels(labels)
        truth.kind[level == 0] = -1
        counted = level > 0
        liable = np.ones(len(detections))  # to be a false positive
        if self.has_zones:
            liable -= detections.flags("overlap_with_nlz")

        pairs = _matchable(found, truth)
        i, j, _ = pairs
        gains = np.empty((len(i), 4))
        gains[:, _HITS], gains[:, _EASY_HITS], gains[:, _FALSE] = 1, level[j] == 1, -liable[i]
        gains[:, _HEADINGS] = heading_accuracy(detections.boxes[i, 6], labels.boxes[j, 6])
        for band, label_band in ((0, 0), (_band(detections), _band(labels))):
            group = found.kind * len(BANDS) + band
            label_group = truth.kind * len(BANDS) + label_band
            step, together = group * len(_CUTOFFS) + cutoff, group[i] == label_group[j]
            self.detections += np.bincount(group, minlength=len(self.detections))
            np.add.at(self.labels, (label_group[counted], level[counted] - 1), 1)
            self.steps[:, _FALSE] += np.bincount(step, liable, len(self.steps))
            _match(pairs.where(together), gains[together], cutoff, step, self.steps)

    def _levels(self, labels: Side) -> Array:
        """1 or 2, or 0 for a label with no points."""
        level = np.zeros(len(labels))
        if self.has_difficulty or not self.has_points:
            level = labels.numbers("difficulty", "Waymo needs it, or the field 'points'.")
        if self.has_points:
            points = labels.numbers("points")
            labels.refuse(~(points >= 0), "a label whose `points` is negative or NaN.")
            level = np.where(level == 0, 1 + (points <= _FEW_POINTS), level)
        advice = "It must be 1 or 2, or 0 beside the field 'points'."
        if (wrong := (level != 1) & (level != 2)).any():
            labels.refuse(wrong, f"the difficulty {level[wrong][0]:g}. {advice}")
        return (level * (points > 0) if self.has_points else level).astype(np.int64)

    def curves(self) -> Iterator[WaymoCurve]:
        steps = self.steps.reshape(-1, len(_CUTOFFS), 4)
        sums = steps[:, ::-1].cumsum(axis=1)[:, ::-1]
        for group, (name, band) in enumerate(product(CLASSES, BANDS)):
            if name == "Sign" and not self.detections[group - BANDS.index(band)]:
                continue
            hits, headings, easy_hits, false = sums[group].T
            easy, every = self.labels[group].cumsum().tolist()
            claimed, detections = np.maximum(hits + false, 1), int(self.detections[group])
            precisions = hits / claimed, headings.clip(0) / claimed
            for level, labels, missed in ((1, easy, easy - easy_hits), (2, every, every - hits)):
                recall = hits / np.maximum(hits + missed, 1)
                ap, aph = (_area(*_envelope(recall, each)) for each in precisions)
                yield WaymoCurve(
                    name, level, band, labels, detections, ap, aph, *precisions, recall
                )


def _objects(side: Side) -> Objects:
    side.check_finite()
    return Objects(side, side.kinds([*CLASSES], "Waymo").astype(np.int64))


def _band(side: Side) -> Array:
    """Each box's place in `BANDS`, by its distance in three dimensions."""
    x, y, z = side.boxes[:, :3].T
    distance = np.sqrt(x * x + y * y + z * z)
    return 1 + sum(distance >= edge for edge in _EDGES[1:-1])


def _matchable(found: Objects, truth: Objects) -> Candidates:
    """The pairs that may match, with their IoU in whole millionths, as Waymo weighs them."""
    i, j, iou = by_iou(found, truth, min(CLASSES.values()), "3d")
    iou = iou.astype(np.float32)
    enough = iou >= np.array([*CLASSES.values()], np.float32)[found.kind[i]]
    for (side, _), rows in ((found, i), (truth, j)):
        for axis in (3, 4, 5):
            enough &= side.boxes[rows, axis] > _LEAST_SIZE
    return Candidates(i, j, np.rint(iou * np.float32(1e6)).astype(np.int64)).where(enough)


def _match(pairs: Candidates, gains: Array, cutoff: Array, step: Array, steps: Array) -> None:
    """Add the gains of the pairs that are matched, at each cutoff, to `steps`."""
    from ._assignment_cpu import Graph, Search, assign_in_turn  # Numba is slow to import

    graph = Graph(pairs.starts(len(cutoff)), *pairs)
    entrants = np.flatnonzero(np.diff(graph.starts))
    order = entrants[np.argsort(-cutoff[entrants].astype(np.int8), kind="stable")]
    search = Search(*np.zeros((len(Search._fields), pairs.label.max(initial=0) + 1), np.int64))
    assign_in_turn(graph, search, order, step, gains, steps)


def _envelope(recall: Array, precision: Array) -> tuple[Array, Array]:
    """Falling recalls down to 0, at most 0.05 apart, with the best precision at or above each."""
    recalls: list[float] = []
    precisions, best = [], 0.0
    reached = zip(recall[recall > 0].tolist(), precision[recall > 0].tolist(), strict=True)
    for here, value in sorted([*reached, (0.0, 0.0)], reverse=True):
        while recalls and recalls[-1] - here > _RECALL_STEP + 1e-6:
            recalls.append(recalls[-1] - _RECALL_STEP)
            precisions.append(best)
        best = max(best, value)
        recalls.append(here)
        precisions.append(best)
    return np.array(recalls), np.array(precisions)


def _area(recall: Array, precision: Array) -> float:
    return float((-np.diff(recall) * (precision[:-1] + precision[1:]) / 2).sum())
