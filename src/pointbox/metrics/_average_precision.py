"""Average precision in the lidar's frame, for any data set."""

import math
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from .. import boxes_iou3d, boxes_iou_bev
from .._core import checks
from .._core.operator import Array
from ..io import Boxes
from ..plot._curves import Line, Panel, draw_curves
from ._frames import Side, join
from ._pairs import footprints, near_pairs, squares
from ._table import as_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Threshold: TypeAlias = float | Sequence[float]

_MATCHES = {"3d": "3D IoU", "bev": "bird's-eye IoU", "distance": "centre distance"}
_DEFAULTS = {"3d": 0.5, "bev": 0.5, "distance": (0.5, 1.0, 2.0, 4.0)}
_EVERYWHERE = (0.0, math.inf)


@dataclass(frozen=True, eq=False)
class Curve:
    """One class at one threshold, in one range.

    Attributes:
        range: From which distance up to which. ``(0, inf)`` is the whole.
        labels: How many labels there are.
        detections: How many detections.
        ap: From 0 to 1, or NaN without labels.
        scores: Falling cuts. `precision` and `recall` are those of the detections down to each.
    """

    name: Any
    range: tuple[float, float]
    threshold: float
    labels: int
    detections: int
    ap: float
    scores: Array = field(repr=False)
    precision: Array = field(repr=False)
    recall: Array = field(repr=False)


class Matches(NamedTuple):
    """Which detection matched which label in one frame, by their rows in it."""

    label: Array
    """For each detection its label, or -1 for a false positive."""
    detection: Array
    """For each label its detection, or -1 for a miss."""


@dataclass(frozen=True, eq=False, repr=False)
class Scores:
    """The result of `average_precision`, which prints as a table and iterates over its curves."""

    match: str
    curves: list[Curve]
    _matched: Array
    _offsets: tuple[Array, Array]

    def __iter__(self) -> Iterator[Curve]:
        return iter(self.curves)

    @property
    def ap(self) -> dict[Any, float]:
        """Each class's average precision over the whole range, averaged over its thresholds."""
        whole = (group for group in self._groups() if group[0].range == _EVERYWHERE)
        return {group[0].name: _mean([curve.ap for curve in group]) for group in whole}

    @property
    def mean(self) -> float:
        """The mean of `ap` over the classes that have labels."""
        return _mean([*self.ap.values()])

    def matches(self, frame: int, step: int = -1) -> Matches:
        """The matches in a frame. `step` is a place among several thresholds: the last one."""
        frame = range(len(self._offsets[0]) - 1)[frame]
        (start, stop), (first, last) = (offsets[frame : frame + 2] for offsets in self._offsets)
        label = np.maximum(self._matched[step, start:stop] - first, -1)
        detection = np.full(last - first, -1)
        detection[label[label >= 0]] = np.flatnonzero(label >= 0)
        return Matches(label, detection)

    def __repr__(self) -> str:
        several = len(self._matched) > 1
        rows = [["class", "range", _MATCHES[self.match], "labels", "detections", "AP"]]
        rows[0] += ["AP at each"] * several
        for group in self._groups():
            first, aps = group[0], [curve.ap for curve in group]
            thresholds = ", ".join(f"{curve.threshold:g}" for curve in group)
            row = [str(first.name), _spell(first.range), thresholds, f"{first.labels:,}"]
            row += [f"{first.detections:,}", _figure(_mean(aps))]
            rows.append(row + [" ".join(map(_figure, aps))] * several)
        rows.append(["mean", "all", "", "", "", _figure(self.mean)] + [""] * several)
        return as_text(rows, 3)

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Draw the curves of the classes with labels, and save them if there is a `path`."""
        unit = "{:g} m" if self.match == "distance" else "IoU {:g}"
        by_range = len(self._matched) == 1  # one panel can then hold a class's ranges
        panels: dict[str, list[Line]] = {}
        for curve in (curve for curve in self.curves if curve.labels):
            words = unit.format(curve.threshold), _spell(curve.range)
            title, line = words if by_range else words[::-1]
            title = f"{curve.name}" + f", {title}" * (title != "all")
            line = f"{line}: AP {curve.ap:.3f}"
            recall = np.concatenate([[0], curve.recall, curve.recall[-1:]])
            precision = np.concatenate([curve.precision[:1], curve.precision, [0]])
            panels.setdefault(title, []).append(Line(line, recall, precision))
        title = f"AP by {_MATCHES[self.match]}: mean {_figure(self.mean)}"
        return draw_curves(title, [Panel(*panel) for panel in panels.items()], 4, path)

    def _groups(self) -> list[list[Curve]]:
        return [[*group] for _, group in groupby(self.curves, lambda c: (c.name, c.range))]


def average_precision(
    detections: Sequence[Boxes | Array] | Boxes,
    labels: Sequence[Boxes | Array] | Boxes,
    *,
    match: str = "3d",
    threshold: Threshold | Mapping[Any, Threshold] | None = None,
    ranges: Sequence[float] | None = None,
) -> Scores:
    """Score detections against labels in the lidar's frame, class by class.

    Detections, by falling score, each take the best free label of their class that passes the
    threshold. By IoU, AP is the area under the precision's running maximum. By distance it is
    nuScenes': the precision above 0.1, at the recalls above 0.1, scaled to reach 1.

    Args:
        detections: A `Boxes` with scores for each frame, or an ``(M, 8)`` array that ends in them.
        labels: A `Boxes` or an ``(M, 7)`` array for each of the same frames. If neither side has
            classes, all boxes count as one.
        match: ``"3d"`` or ``"bev"`` for an IoU above the threshold, or ``"distance"`` for centres
            that are nearer than it on the ground.
        threshold: A number, or several whose APs are averaged, or a dict of either by class, which
            also picks the classes. By default an IoU of 0.5, or nuScenes' 0.5, 1, 2 and 4 m.
        ranges: Rising distances from the origin, such as ``(0, 30, 50, inf)``. Each band between
            them is scored too. A matched detection counts in its label's band.

    Examples:
        >>> cars = [[10, 0, 0, 4, 2, 2, 0], [40, 0, 0, 4, 2, 2, 0]]
        >>> found = Boxes([[25, 0, 0, 4, 2, 2, 0], [10.2, 0, 0, 4, 2, 2, 0]], scores=[0.3, 0.9])
        >>> scores = average_precision([found], [Boxes(cars)])
        >>> scores.mean, scores.matches(0).label.tolist()
        (0.5, [-1, 0])
    """
    match, bands = checks.choice("match", match, [*_MATCHES]), _bands(ranges)
    found, scores, truth, classes = join(detections, labels)
    chosen = _thresholds(_DEFAULTS[match] if threshold is None else threshold, classes, match)
    classes += [name for name in chosen if name not in classes]
    table = np.full((len(next(iter(chosen.values()), [0])), len(classes)), np.nan)
    for name, values in chosen.items():
        table[:, classes.index(name)] = values

    # Of equal scores nuScenes takes the last first.
    order = (
        np.argsort(scores, kind="stable")[::-1]
        if match == "distance"
        else np.argsort(-scores, kind="stable")
    )
    matched = _match(found, order, truth, match, table)
    found_range, truth_range = (np.hypot(*side.boxes[:, :2].T) for side in (found, truth))
    curves, kinds = [], found.kind[order]
    for name, values in chosen.items():
        own, own_labels = order[kinds == classes.index(name)], truth.kind == classes.index(name)
        for band in bands:
            count = int(_within(truth_range[own_labels], band).sum())
            for value, label in zip(values, matched[:, own], strict=True):
                distance = np.where(label < 0, found_range[own], np.append(truth_range, 0)[label])
                rows = _within(distance, band)
                curve = _curve(label[rows] >= 0, scores[own[rows]], count, match)
                curves.append(Curve(name, band, value, count, int(rows.sum()), *curve))
    result = Scores(match, curves, matched, (found.offsets, truth.offsets))
    if unlabelled := [name for name, ap in result.ap.items() if math.isnan(ap)]:
        known = [classes[kind] for kind in np.unique(truth.kind)]
        warnings.warn(
            f"There is no label of {unlabelled!r:.200}, so the mean leaves that out. The labels' "
            f"classes are {known!r:.200}.",
            stacklevel=2,
        )
    return result


def _thresholds(given: Any, classes: list[Any], match: str) -> dict[Any, list[float]]:
    most, chosen = math.inf if match == "distance" else 1, {}
    for name, values in (
        given if isinstance(given, Mapping) else dict.fromkeys(classes, given)
    ).items():
        chosen[name] = [checks.number("threshold", v, 0, most) for v in np.ravel(values).tolist()]
    counts = {len(values) for values in chosen.values()}
    if len(counts) > 1 or 0 in counts:
        raise ValueError("`threshold` must have as many values for each class, and at least one.")
    return chosen


def _bands(ranges: Sequence[float] | None) -> list[tuple[float, float]]:
    if ranges is None:
        return [_EVERYWHERE]
    edges = [checks.number("ranges", edge, 0) for edge in np.ravel(ranges).tolist()]
    if len(edges) < 2 or any(low >= high for low, high in pairwise(edges)):
        raise ValueError(f"`ranges` must be two or more rising distances, got {edges}.")
    return [*dict.fromkeys([_EVERYWHERE, *pairwise(edges)])]


def _within(distance: Array, band: tuple[float, float]) -> Array:
    """The whole range also holds the boxes that are not finite."""
    return (band == _EVERYWHERE) | ((distance >= band[0]) & (distance < band[1]))


def _match(found: Side, order: Array, truth: Side, match: str, table: Array) -> Array:
    """For each row of thresholds by class, each detection's label or -1."""
    from ._cpu import match_greedily  # Numba is slow to import

    if match == "distance":
        reach = np.nan_to_num(table).max(0, initial=0)[found.kind] * (1 + 1e-9)
        a, b = squares(found.boxes, reach), squares(truth.boxes, 0)
    else:
        a, b = footprints(found.boxes), footprints(truth.boxes)
    i, j = near_pairs(a, found.offsets, b, truth.offsets)
    alike = found.kind[i] == truth.kind[j]
    i, j = i[alike], j[alike]
    if match == "distance":
        gap = found.boxes[i, :2] - truth.boxes[j, :2]
        cost = np.sqrt((gap * gap).sum(1))
    else:
        measure = boxes_iou3d if match == "3d" else boxes_iou_bev
        cost, table = -measure(found.boxes[i], truth.boxes[j], aligned=True), -table
    order = np.ascontiguousarray(order)
    starts = np.append(0, np.bincount(i, minlength=len(order)).cumsum())
    matched, kinds = np.full((len(table), len(order)), -1, np.int64), found.kind[i]
    for limits, row in zip(table, matched, strict=True):
        allowed = np.where(cost < limits[kinds], cost, np.inf)
        match_greedily(order, starts, j, allowed, np.zeros(len(truth.kind), bool), row)
    return matched


def _curve(
    hits: Array, scores: Array, labels: int, match: str
) -> tuple[float, Array, Array, Array]:
    """The AP, scores, precision and recall of detections in the order of their scores."""
    found = np.cumsum(hits)
    precision, recall = found / np.arange(1, len(hits) + 1), found / max(labels, 1)
    if not len(hits) or not labels:
        return 0.0 if labels else math.nan, scores, precision, recall
    if match == "distance":
        sampled = np.interp(np.linspace(0, 1, 101), recall, precision, right=0)[11:]
        return min(float(np.maximum(sampled - 0.1, 0).mean()) / 0.9, 1), scores, precision, recall
    cuts = np.append(scores[1:] != scores[:-1], True)  # no cut parts equal scores
    precision, recall = precision[cuts], recall[cuts]
    best = np.maximum.accumulate(precision[::-1])[::-1]
    return (
        float((best * np.diff(found[cuts], prepend=0)).sum()) / labels,
        scores[cuts],
        precision,
        recall,
    )


def _mean(values: list[float]) -> float:
    known = [value for value in values if not math.isnan(value)]
    return sum(known) / len(known) if known else math.nan


def _figure(ap: float) -> str:
    return "-" if math.isnan(ap) else f"{ap:.4f}"


def _spell(band: tuple[float, float]) -> str:
    if band[1] == math.inf:
        return f"from {band[0]:g} m" if band[0] else "all"
    return f"{band[0]:g} to {band[1]:g} m"
