"""nuScenes' detection benchmark, by the rules of its devkit."""

import math
import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .. import points_in_boxes
from .._core.operator import Array
from ..io._nuscenes import ATTRIBUTES, CLASSES, MOST_DETECTIONS, RACK
from ..plot._curves import Panel, draw_curves
from ._curves import Curve, Trace, line_of, mean_of, trace
from ._frames import Frames, Side, pair_frames
from ._matching import Objects, by_distance, match_greedily, turn_between
from ._table import as_text, figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

THRESHOLDS = (0.5, 1.0, 2.0, 4.0)
ERRORS = ("translation", "scale", "orientation", "velocity", "attribute")
_ERRORS_AT = 2.0  # the threshold whose matches give the errors
_UNMEASURED = {"traffic_cone": ERRORS[2:], "barrier": ERRORS[3:]}
_RANGES = dict.fromkeys(CLASSES, 50.0) | {"pedestrian": 40, "motorcycle": 40, "bicycle": 40}
_RANGES |= {"traffic_cone": 30, "barrier": 30}
_RECALLS = np.linspace(0, 1, 101)
_FIRST_RECALL, _LEAST_PRECISION = 11, 0.1
_OUT_OF_SIGHT = 150  # metres from the vehicle


@dataclass(frozen=True, eq=False, repr=False)
class NuScenesScores:
    """The result of `nuscenes`, which prints as a table and iterates over its curves.

    Attributes:
        curves: One for each class and distance threshold.
        class_errors: Each class's five `errors`, with NaN for those that do not apply to it.
    """

    curves: list[Curve]
    class_errors: dict[str, dict[str, float]]

    def __iter__(self) -> Iterator[Curve]:
        return iter(self.curves)

    @property
    def nds(self) -> float:
        """The nuScenes detection score, from 0 to 1."""
        return (5 * self.mean_ap + sum(max(1 - error, 0) for error in self.errors.values())) / 10

    @property
    def mean_ap(self) -> float:
        """The mean of `ap` over all ten classes."""
        return mean_of(self.ap.values())

    @property
    def ap(self) -> dict[str, float]:
        """Each class's average precision, averaged over the four thresholds."""
        return {name: mean_of(c.ap for c in self.curves if c.name == name) for name in CLASSES}

    @property
    def errors(self) -> dict[str, float]:
        """The means over the classes, which the benchmark calls mATE, mASE, mAOE, mAVE and mAAE.

        The keys are ``translation`` (m), ``scale`` (1 - IoU), ``orientation`` (rad), ``velocity``
        (m/s) and ``attribute`` (1 - accuracy).
        """
        return {key: mean_of(each[key] for each in self.class_errors.values()) for key in ERRORS}

    def __repr__(self) -> str:
        rows = [["class", "labels", "detections", "AP", *ERRORS]]
        for curve in self.curves[:: len(THRESHOLDS)]:
            values = self.ap[curve.name], *self.class_errors[curve.name].values()
            rows.append([curve.name, f"{curve.labels:,}", f"{curve.detections:,}"])
            rows[-1] += map(figure, values)
        rows.append(["mean", "", "", *map(figure, (self.mean_ap, *self.errors.values()))])
        return f"{as_text(rows, 1)}\nNDS {self.nds:.4f}"

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Draw the curves of the classes with labels, and save them if there is a `path`."""
        panels: dict[str, Panel] = {}
        for curve in (curve for curve in self.curves if curve.labels):
            line = line_of(curve, f"{curve.threshold:g} m")
            panels.setdefault(curve.name, Panel(curve.name, [])).lines.append(line)
        title = f"nuScenes: NDS {self.nds:.4f}, mAP {self.mean_ap:.4f}"
        return draw_curves(title, [*panels.values()], 5, path)


def nuscenes(detections: Frames, labels: Frames) -> NuScenesScores:
    """Score detections as nuScenes' benchmark does.

    It drops boxes beyond their class's range, labels with no points, and bicycles and motorcycles
    inside a label of the class ``"bicycle_rack"``. A class with no label has an AP of 0 and errors
    of 1.

    Args:
        detections: A `Boxes` in the vehicle's frame for each frame, in a list or a dict. It has at
            most 500 boxes, with scores, classes and the fields ``vx``, ``vy`` and ``attribute``.
        labels: For the same frames, with classes, those three fields and ``points``. A velocity
            that is unknown is NaN, and an attribute that is unknown is ``""``.

    Examples:
        >>> from pointbox.io import Boxes
        >>> fields = {"vx": [3], "vy": [0], "attribute": ["vehicle.moving"], "points": [80]}
        >>> car = Boxes([[10, 0, 1, 4, 2, 2, 0]], [0.9], ["car"], fields)
        >>> scores = nuscenes([car], [car])
        >>> scores.ap["car"], round(scores.mean_ap, 4), round(scores.nds, 4)
        (1.0, 0.1, 0.1061)
    """
    sides = pair_frames(detections, labels)
    _check_detections(sides[0])
    found, truth = _counted(*sides)
    measure = _Errors(*sides)
    pairs = by_distance(found, truth, max(THRESHOLDS))
    ranked = [np.flatnonzero(found.kind == kind) for kind in range(len(CLASSES))]
    ranked = [rows[ranking(found.side.scores[rows])] for rows in ranked]
    order = np.concatenate(ranked)
    matched = np.full((len(THRESHOLDS), len(found.side)), -1, np.int32)
    for threshold, row in zip(THRESHOLDS, matched, strict=True):
        near = pairs.where(pairs.value < threshold)
        match_greedily(order, near, near.value, row)

    curves, errors = [], {}
    for kind, (name, rows) in enumerate(zip(CLASSES, ranked, strict=True)):
        scores, count = found.side.scores[rows], int((truth.kind == kind).sum())
        for threshold, label in zip(THRESHOLDS, matched.take(rows, 1), strict=True):
            hits = label >= 0
            ap, curve = summarise(trace(scores, hits, count))
            curves.append(Curve(name, (0, _RANGES[name]), threshold, count, len(rows), ap, *curve))
            if threshold == _ERRORS_AT:
                errors[name] = measure(name, curve, rows[hits], label[hits])
    return NuScenesScores(curves, errors)


def ranking(scores: Array) -> Array:
    """The order of falling scores. Of equal ones the last comes first."""
    with np.errstate(over="ignore"):
        narrow = scores.astype(np.float32)
    if not ((narrow == scores) & ~np.signbit(narrow)).all():
        return np.argsort(scores, kind="stable")[::-1]
    # A detector's scores fit in a key beside their row, and sorting keys is five times as quick.
    keys = narrow.view(np.int32).astype(np.int64) << 32 | np.arange(len(scores))
    return np.sort(keys)[::-1] & (2**32 - 1)


def summarise(curve: Trace) -> tuple[float, Trace]:
    """The AP is the precision above 0.1, at the recalls above 0.1, scaled to reach 1."""
    if not len(curve.scores):
        return 0.0, curve
    precision = np.interp(_RECALLS[_FIRST_RECALL:], curve.recall, curve.precision, right=0)
    above = float(np.maximum(precision - _LEAST_PRECISION, 0).mean())
    return min(above / (1 - _LEAST_PRECISION), 1.0), curve


def _check_detections(found: Side) -> None:
    found.refuse(found.scores < 0, "a negative score. nuScenes' scores are from 0 to 1.")
    sizes = np.diff(found.offsets)
    if (crowded := sizes > MOST_DETECTIONS).any():
        raise ValueError(
            f"{found.where(found.offsets[crowded.argmax()])} has {sizes[crowded][0]:,} boxes, and "
            f"nuScenes allows {MOST_DETECTIONS} a frame. Keep the best."
        )


def _counted(detections: Side, labels: Side) -> tuple[Objects, Objects]:
    """Both sides, with a class of -1 for each box that the rules drop."""
    if not len(labels):
        raise ValueError("`labels` has no box, so there is nothing to score.")
    found = Objects(detections, detections.kinds(CLASSES, "nuScenes"))
    truth = Objects(labels, labels.kinds((*CLASSES, RACK), "nuScenes"))
    racks = np.flatnonzero(truth.kind == len(CLASSES))
    ranges = np.array([*map(_RANGES.get, CLASSES), 0])
    for side, kind in (found, truth):
        side.check_finite()
        x, y = side.boxes[:, :2].T
        distance = np.sqrt(x * x + y * y)
        if len(side) and distance.min() > _OUT_OF_SIGHT:
            raise ValueError(
                f"The nearest of the {side.name} is {distance.min():,.0f} m from the origin. They "
                f"must be in the vehicle's frame, not the map's: read nuScenes' JSON with `poses`."
            )
        kind[distance >= ranges[kind]] = -1
        _drop_parked(Objects(side, kind), labels, racks)
    points = labels.numbers("points", "It counts each label's lidar and radar points.")
    labels.refuse(np.isnan(points), "a label whose `points` is NaN.")
    truth.kind[points == 0] = -1
    return found, truth


def _drop_parked(objects: Objects, labels: Side, racks: Array) -> None:
    side, kind = objects
    frames = np.searchsorted(labels.offsets, racks, "right") - 1
    cycles = np.isin(kind, [CLASSES.index("bicycle"), CLASSES.index("motorcycle")])
    for frame in np.unique(frames):
        start, stop = side.offsets[frame : frame + 2]
        rows = start + np.flatnonzero(cycles[start:stop])
        inside = points_in_boxes(side.boxes[rows], labels.boxes[racks[frames == frame]]) >= 0
        kind[rows[inside]] = -1


class _Errors:
    """Measures a class's matches."""

    def __init__(self, found: Side, truth: Side) -> None:
        self.sides = found, truth
        advice = "nuScenes scores velocities and attributes."
        self.vx, self.vy = ([s.numbers(key, advice) for s in self.sides] for key in ("vx", "vy"))
        self.attribute = [s.words("attribute", ATTRIBUTES, "nuScenes", advice) for s in self.sides]
        if (unknown := np.isnan(self.vx[0] + self.vy[0])).any():
            warnings.warn(
                f"{found.where(unknown.argmax())} has a velocity that is NaN. The benchmark leaves "
                f"such detections out of the velocity error, and there are {unknown.sum():,}.",
                stacklevel=3,
            )

    def __call__(self, name: str, curve: Trace, i: Array, j: Array) -> dict[str, float]:
        """Each error's running mean, averaged over the recalls above 0.1 that are reached.

        Detections `i`, by falling score, match the labels `j`.
        """
        errors = dict.fromkeys(ERRORS, 1.0)
        cuts = np.interp(_RECALLS, curve.recall, curve.scores, right=0) if len(i) else np.zeros(0)
        if len(cuts := np.trim_zeros(cuts, "b")[_FIRST_RECALL:]):
            scores = self.sides[0].scores[i]
            for key, values in zip(ERRORS, self._of_pairs(name, i, j), strict=True):
                if (known := ~np.isnan(values)).any():
                    running = np.nancumsum(values) / np.maximum(known.cumsum(), 1)
                    errors[key] = float(np.interp(cuts, scores[::-1], running[::-1]).mean())
        return errors | dict.fromkeys(_UNMEASURED.get(name, ()), math.nan)

    def _of_pairs(self, name: str, i: Array, j: Array) -> list[Array]:
        a, b = self.sides[0].boxes[i], self.sides[1].boxes[j]
        for side, rows, boxes in zip(self.sides, (i, j), (a, b), strict=True):
            if (flat := (boxes[:, 3:6] <= 0).any(axis=1)).any():
                raise ValueError(f"{side.where(rows[flat][0])} has a size that is not positive.")
        shared = np.minimum(a[:, 3:6], b[:, 3:6]).prod(axis=1)
        guessed, true = self.attribute[0][i], self.attribute[1][j]
        return [
            np.hypot(*(a[:, :2] - b[:, :2]).T),
            1 - shared / (a[:, 3:6].prod(axis=1) + b[:, 3:6].prod(axis=1) - shared),
            turn_between(a[:, 6], b[:, 6], math.pi if name == "barrier" else 2 * math.pi),
            np.hypot(self.vx[0][i] - self.vx[1][j], self.vy[0][i] - self.vy[1][j]),
            np.where(true == ATTRIBUTES.index(""), np.nan, guessed != true),
        ]
