"""Average precision in the lidar's frame, for any data set."""

import math
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from .._core import checks
from .._core.operator import Array
from ..plot._curves import Line, Panel, draw_curves
from . import _nuscenes
from ._curves import EVERYWHERE, Band, Curve, Trace, line_of, mean_of, spell, trace
from ._frames import Frames, Side, pair_frames, shared_classes
from ._matching import Candidates, Objects, by_distance, by_iou, heading_accuracy, match_greedily
from ._table import as_text, figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Threshold: TypeAlias = float | Sequence[float]


class _Rules(NamedTuple):
    """All that differs between the ways to match."""

    title: str
    unit: str
    default: Threshold
    most: float
    """The highest threshold."""
    sign: int
    """Turns a pair's value into a cost, and a threshold into the cost that it must be below."""
    candidates: Callable[[Objects, Objects, float], Candidates]
    """Given the loosest threshold."""
    ranking: Callable[[Array], Array]
    summarise: Callable[[Trace], tuple[float, Trace]]


def _best_first(scores: Array) -> Array:
    return np.argsort(-scores, kind="stable")


def _area(curve: Trace) -> tuple[float, Trace]:
    """The area under the precision's running maximum. No cut parts equal scores."""
    cuts = np.append(curve.scores[1:] != curve.scores[:-1], True)[: len(curve.scores)]
    curve = Trace(*(column[cuts] for column in curve))
    best = np.maximum.accumulate(curve.precision[::-1])[::-1]
    return min(math.fsum(best * np.diff(curve.recall, prepend=0)), 1.0), curve


def _iou_rules(title: str, measure: str) -> _Rules:
    candidates = partial(by_iou, measure=measure)
    return _Rules(title, "IoU {:g}", 0.5, 1, -1, candidates, _best_first, _area)


_RULES = {
    "3d": _iou_rules("3D IoU", "3d"),
    "bev": _iou_rules("bird's-eye IoU", "bev"),
    "distance": _Rules(
        title="centre distance",
        unit="{:g} m",
        default=_nuscenes.THRESHOLDS,
        most=math.inf,
        sign=1,
        candidates=by_distance,
        ranking=_nuscenes.ranking,
        summarise=_nuscenes.summarise,
    ),
}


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
    heading: bool = False

    def __iter__(self) -> Iterator[Curve]:
        return iter(self.curves)

    @property
    def ap(self) -> dict[Any, float]:
        """Each class's average precision over the whole range, averaged over its thresholds."""
        whole = (group for group in self._groups() if group[0].range == EVERYWHERE)
        return {group[0].name: mean_of([curve.ap for curve in group]) for group in whole}

    @property
    def mean(self) -> float:
        """The mean of `ap` over the classes that have labels."""
        return mean_of([*self.ap.values()])

    def matches(self, frame: int, step: int = -1) -> Matches:
        """The matches in a frame, at the threshold whose index is `step`. By default, the last."""
        frame = range(len(self._offsets[0]) - 1)[frame]
        (start, stop), (first, last) = (offsets[frame : frame + 2] for offsets in self._offsets)
        label = np.maximum(self._matched[step, start:stop].astype(np.int64) - first, -1)
        detection = np.full(last - first, -1)
        detection[label[label >= 0]] = np.flatnonzero(label >= 0)
        return Matches(label, detection)

    def __repr__(self) -> str:
        several = len(self._matched) > 1
        rows = [["class", "range", _RULES[self.match].title, "labels", "detections", self._name]]
        rows[0] += [f"{self._name} at each"] * several
        for group in self._groups():
            first, aps = group[0], [curve.ap for curve in group]
            thresholds = ", ".join(f"{curve.threshold:g}" for curve in group)
            row = [str(first.name), spell(first.range), thresholds, f"{first.labels:,}"]
            row += [f"{first.detections:,}", figure(mean_of(aps))]
            rows.append(row + [" ".join(map(figure, aps))] * several)
        rows.append(["mean", "all", "", "", "", figure(self.mean)] + [""] * several)
        return as_text(rows, 3)

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Draw the curves of the classes with labels, and save them if there is a `path`."""
        by_range = len(self._matched) == 1  # one panel can then hold a class's ranges
        panels: dict[str, list[Line]] = {}
        for curve in (curve for curve in self.curves if curve.labels):
            words = _RULES[self.match].unit.format(curve.threshold), spell(curve.range)
            title, line = words if by_range else words[::-1]
            title = f"{curve.name}" + f", {title}" * (title != "all")
            panels.setdefault(title, []).append(line_of(curve, line, self._name))
        title = f"{self._name} by {_RULES[self.match].title}: mean {figure(self.mean)}"
        return draw_curves(title, [Panel(*panel) for panel in panels.items()], 4, path)

    @property
    def _name(self) -> str:
        return "APH" if self.heading else "AP"

    def _groups(self) -> list[list[Curve]]:
        return [[*group] for _, group in groupby(self.curves, lambda c: (c.name, c.range))]


def average_precision(
    detections: Frames,
    labels: Frames,
    *,
    match: str = "3d",
    threshold: Threshold | Mapping[Any, Threshold] | None = None,
    ranges: Sequence[float] | None = None,
    ignore: str | Sequence[Array] | Mapping[Any, Array] | None = None,
    heading: bool = False,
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
        ignore: Labels that may be found or missed: a boolean mask for each frame, or the name of
            such a field. A detection that finds no other label may take one, and then does not
            count.
        heading: Weigh each match in the precision by its heading, as Waymo's APH does: from 1 for
            the label's to 0 for the opposite.

    Examples:
        >>> from pointbox.io import Boxes
        >>> cars = [[10, 0, 0, 4, 2, 2, 0], [40, 0, 0, 4, 2, 2, 0]]
        >>> found = Boxes([[25, 0, 0, 4, 2, 2, 0], [10.2, 0, 0, 4, 2, 2, 0]], scores=[0.3, 0.9])
        >>> scores = average_precision([found], [Boxes(cars)])
        >>> scores.mean, scores.matches(0).label.tolist()
        (0.5, [-1, 0])
        >>> average_precision([found], [Boxes(cars)], ignore=[[False, True]]).mean
        1.0
    """
    rules, bands = _RULES[checks.choice("match", match, [*_RULES])], _bands(ranges)
    heading = checks.flag("heading", heading)
    sides = pair_frames(detections, labels)
    order, ignored = rules.ranking(sides[0].scores), _ignored(sides[1], ignore)
    classes, *kinds = shared_classes(*sides)
    found, truth = map(Objects, sides, kinds)
    chosen = _thresholds(rules.default if threshold is None else threshold, classes, rules.most)
    classes += [name for name in chosen if name not in classes]
    table = np.full((len(next(iter(chosen.values()), [0])), len(classes)), np.nan)
    for name, values in chosen.items():
        table[:, classes.index(name)] = values

    matched = _match(found, order, truth, ignored, rules, table)
    tracer = _Tracer(found.side, truth.side, ignored, heading)
    curves, ranked_kinds = [], found.kind[order]
    for name, values in chosen.items():
        own = order[ranked_kinds == classes.index(name)]
        for band in bands:
            count = tracer.count(truth.kind == classes.index(name), band)
            for value, label in zip(values, matched[:, own], strict=True):
                whole = tracer.trace(own, label, band, count)
                ap, curve = rules.summarise(whole)
                ap = ap if count else math.nan
                curves.append(Curve(name, band, value, count, len(whole.scores), ap, *curve))
    result = Scores(match, curves, matched, (sides[0].offsets, sides[1].offsets), heading)
    if unlabelled := [name for name, ap in result.ap.items() if math.isnan(ap)]:
        known = [classes[kind] for kind in np.unique(truth.kind[~ignored])]
        warnings.warn(
            f"There is no label of {unlabelled!r:.200}, so the mean leaves that out. The labels' "
            f"classes are {known!r:.200}.",
            stacklevel=2,
        )
    return result


def _thresholds(given: Any, classes: list[Any], most: float) -> dict[Any, list[float]]:
    chosen = {}
    for name, values in (
        given if isinstance(given, Mapping) else dict.fromkeys(classes, given)
    ).items():
        chosen[name] = [checks.number("threshold", v, 0, most) for v in np.ravel(values).tolist()]
    counts = {len(values) for values in chosen.values()}
    if len(counts) > 1 or 0 in counts:
        raise ValueError("`threshold` must have as many values for each class, and at least one.")
    return chosen


def _bands(ranges: Sequence[float] | None) -> list[Band]:
    if ranges is None:
        return [EVERYWHERE]
    edges = [checks.number("ranges", edge, 0) for edge in np.ravel(ranges).tolist()]
    if len(edges) < 2 or any(low >= high for low, high in pairwise(edges)):
        raise ValueError(f"`ranges` must be two or more rising distances, got {edges}.")
    return [*dict.fromkeys([EVERYWHERE, *pairwise(edges)])]


def _ignored(labels: Side, ignore: Any) -> Array:
    if ignore is None:
        return np.zeros(len(labels), bool)
    if isinstance(ignore, str):
        return labels.flags(ignore)
    if not hasattr(ignore, "__len__"):
        raise TypeError(f"`ignore` must be a list of masks or a field's name, got {ignore!r:.40}.")
    one_mask = (
        len(labels.frames) == 1 and all(map(np.isscalar, ignore)) and len(ignore) == len(labels)
    )
    masks = (
        ignore if isinstance(ignore, Mapping) else dict(enumerate([ignore] if one_mask else ignore))
    )
    if masks.keys() != labels.frames.keys():
        raise ValueError(
            f"`ignore` must have a mask for each of the labels' {len(labels.frames):,} frames, or "
            f"name a field. It has {len(masks):,}."
        )
    parts = {key: np.asarray(masks[key]) for key in labels.frames}
    for key, mask in parts.items():
        size = len(labels.frames[key])
        if mask.shape != (size,) or (size and mask.dtype != bool):
            raise ValueError(
                f"`ignore[{key!r}]` must be booleans of shape ({size},), one for each label, got "
                f"{mask.dtype} of shape {mask.shape}."
            )
    return np.concatenate([np.empty(0), *parts.values()]).astype(bool)


def _match(
    found: Objects, order: Array, truth: Objects, ignored: Array, rules: _Rules, table: Array
) -> Array:
    """For each row of thresholds by class, each detection's label or -1."""
    limits, matched = rules.sign * table, np.full((len(table), len(order)), -1, np.int32)
    if np.isnan(limits).all():
        return matched
    every = rules.candidates(found, truth, rules.sign * np.nanmax(limits))
    for pairs in (every.where(~ignored[every.label]), every.where(ignored[every.label])):
        cost, kinds = rules.sign * pairs.value, found.kind[pairs.detection]
        for limit, row in zip(limits, matched, strict=True) if len(cost) else ():
            match_greedily(order, pairs, np.where(cost < limit[kinds], cost, np.inf), row)
    return matched


class _Tracer:
    """Picks the boxes that count in a band. Arrays by label end in an entry for -1."""

    def __init__(self, found: Side, truth: Side, ignored: Array, heading: bool) -> None:
        self.found, self.heading, self.counted = found, heading, np.append(~ignored, True)
        self.distance = np.hypot(*found.boxes[:, :2].T)
        self.label_distance = np.append(np.hypot(*truth.boxes[:, :2].T), 0)
        self.label_yaw = np.append(truth.boxes[:, 6], 0)

    def count(self, labels: Array, band: Band) -> int:
        return int((labels & (self.counted & _within(self.label_distance, band))[:-1]).sum())

    def trace(self, rows: Array, label: Array, band: Band, labels: int) -> Trace:
        """Of ranked detections, given each one's label or -1."""
        distance = np.where(label < 0, self.distance[rows], self.label_distance[label])
        chosen = _within(distance, band) & self.counted[label]
        rows, label, weights = rows[chosen], label[chosen], None
        if self.heading:
            with np.errstate(invalid="ignore"):
                accuracy = heading_accuracy(self.found.boxes[rows, 6], self.label_yaw[label])
            weights = np.nan_to_num(accuracy)
        return trace(self.found.scores[rows], label >= 0, labels, weights)


def _within(distance: Array, band: Band) -> Array:
    """The whole range also holds the boxes that are not finite."""
    return (band == EVERYWHERE) | ((distance >= band[0]) & (distance < band[1]))
