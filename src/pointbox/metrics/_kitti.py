"""KITTI's object benchmark, by the rules of its devkit."""

import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._core import checks
from .._core.operator import Array
from ..plot._curves import Line, Panel, draw_curves
from ._kitti_frames import NAMES, Frame, Objects, box_overlaps, image_overlaps, join
from ._pairs import check_frames
from ._table import as_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class _Class(NamedTuple):
    strict: float
    loose: float
    neighbour: str | None
    """The class whose labels may be found or missed."""


class _Difficulty(NamedTuple):
    height: float
    occlusion: int
    truncation: float


CLASSES = {
    "Car": _Class(0.7, 0.5, "van"),
    "Pedestrian": _Class(0.5, 0.25, "person_sitting"),
    "Cyclist": _Class(0.5, 0.25, None),
}
_DIFFICULTIES = {
    "easy": _Difficulty(40, 0, 0.15),
    "moderate": _Difficulty(25, 1, 0.3),
    "hard": _Difficulty(25, 2, 0.5),
}
_METRICS = {"bbox": "image", "aos": "orientation", "bev": "bird's-eye", "3d": "3D"}
_RECALLS = 41
_NO_ALPHA = -10
_DONT_CARE = NAMES.index("dontcare")


@dataclass(frozen=True, eq=False)
class KittiCurve:
    """One class, metric and difficulty, at one threshold.

    Attributes:
        metric: ``"bbox"`` (in the image), ``"aos"`` (orientation), ``"bev"`` or ``"3d"``.
        strict: Whether `threshold` is the official IoU. Only "bev" and "3d" have a loose one too.
        labels: How many labels count.
        precision: From 0 to 1 at the 41 values of `recall`. For "aos" it is the similarity.
    """

    name: str
    metric: str
    difficulty: str
    strict: bool
    threshold: float
    labels: int
    precision: Array

    @property
    def recall(self) -> Array:
        return np.linspace(0, 1, _RECALLS)

    @property
    def r11(self) -> float:
        """The average precision at 11 recalls, from 0 to 100."""
        return 100 * float(self.precision[::4].mean())

    @property
    def r40(self) -> float:
        """The average precision at 40 recalls, by which the benchmark ranks."""
        return 100 * float(self.precision[1:].mean())


@dataclass(frozen=True, eq=False, repr=False)
class KittiScores:
    """KITTI's table, which it prints as. ``scores["Car", "3d", "moderate"]`` is a `KittiCurve`.

    A fourth word, ``"loose"``, picks the loose threshold.
    """

    curves: list[KittiCurve]

    def __iter__(self) -> Iterator[KittiCurve]:
        return iter(self.curves)

    def __getitem__(self, key: tuple[str, ...]) -> KittiCurve:
        for curve in self.curves:
            sets: list[tuple[str, ...]] = [(), ("strict",)] if curve.strict else []
            sets += [("loose",)] * (not curve.strict or curve.metric in ("bbox", "aos"))
            if key[:3] == (curve.name, curve.metric, curve.difficulty) and key[3:] in sets:
                return curve
        names = [*dict.fromkeys(curve.name for curve in self.curves)]
        metrics = [*dict.fromkeys(curve.metric for curve in self.curves)]
        raise KeyError(
            f"There is no {key}. It takes one each of {names}, {metrics} and {[*_DIFFICULTIES]}."
        )

    def __repr__(self) -> str:
        rows = [["class", "metric", "IoU", "R40 easy", "moderate", "hard"]]
        rows[0] += ["   R11 easy", "moderate", "hard"]
        for group in self._groups():
            values = [*(curve.r40 for curve in group), *(curve.r11 for curve in group)]
            first = group[0]
            threshold = f"{first.threshold:.2f}" + " loose" * (not first.strict)
            rows.append([first.name, first.metric, threshold, *(f"{v:6.2f}" for v in values)])
        return as_text(rows, 3)

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Draw the curves at the strict thresholds, and save them if there is a `path`."""
        panels = [
            Panel(
                f"{group[0].name}, {_METRICS[group[0].metric]}, IoU {group[0].threshold:g}",
                [Line(f"{c.difficulty}: {c.r40:.2f}", c.recall, c.precision) for c in group],
                "similarity" if group[0].metric == "aos" else "precision",
            )
            for group in self._groups()
            if group[0].strict
        ]
        columns = len({curve.metric for curve in self.curves})
        return draw_curves("KITTI, with AP at 40 recalls", panels, columns, path)

    def _groups(self) -> list[list[KittiCurve]]:
        size = len(_DIFFICULTIES)
        return [self.curves[at : at + size] for at in range(0, len(self.curves), size)]


def kitti(
    detections: Sequence[Frame], labels: Sequence[Frame], *, classes: Sequence[str] | None = None
) -> KittiScores:
    """Score detections as KITTI's object benchmark does.

    A frame is a KITTI file's path, or a dict of arrays as `io.read_kitti`, `io.to_kitti` and the
    toolboxes make it. Keep the labels' DontCare rows: they excuse false positives in the image.

    Orientation is left out if an alpha is -10, which means none. It warns of a class with fewer
    than 41 labels that count, since even perfect detections then score below 100.

    Args:
        detections: One for each frame, with scores.
        labels: For the same frames, in the same order.
        classes: Some of Car, Pedestrian and Cyclist. By default those that have a detection, as
            in the devkit, or all three if there are no detections.
    """
    for side, frames in (("detections", detections), ("labels", labels)):
        if isinstance(frames, (str, os.PathLike, dict)):
            raise TypeError(f"`{side}` must be a list of frames, got one {type(frames).__name__}.")
    check_frames(detections, labels)
    found = join("detections", detections, ["score"])
    scorer = _Scorer(found, join("labels", labels, ["truncated", "occluded"]))
    if classes is None:
        classes = [name for name in CLASSES if NAMES.index(name.lower()) in found.kind]
        if not classes and len(found.kind):
            raise ValueError(
                "No detection is named Car, Pedestrian or Cyclist, the classes that KITTI scores. "
                "Others need `average_precision`, or --protocol iou."
            )
    curves = []
    for name in dict.fromkeys([classes] if isinstance(classes, str) else [*classes] or CLASSES):
        own = scorer.curves(checks.choice("classes", str(name).capitalize(), [*CLASSES]))
        if few := [f"{c.labels} {c.difficulty}" for c in own[:3] if c.labels < _RECALLS]:
            warnings.warn(
                f"{own[0].name} has too few labels to reach 100: {', '.join(few)}. KITTI's "
                f"average precision needs {_RECALLS} of a difficulty.",
                stacklevel=2,
            )
        curves += own
    return KittiScores(curves)


class _Scorer:
    """Holds what all classes share. It numbers detections by falling score."""

    def __init__(self, found: Objects, labels: Objects) -> None:
        from . import _cpu  # Numba is slow to import

        order = np.argsort(-found.columns["score"], kind="stable")
        rank = np.empty_like(order)
        rank[order] = np.arange(len(order))
        self.labels, self.kind, self.scores = (
            labels,
            found.kind[order],
            found.columns["score"][order],
        )
        self.heights = abs(_heights(found))[order]
        self.oriented = not any(
            (side.columns["alpha"][side.kind != _DONT_CARE] == _NO_ALPHA).any()
            for side in (found, labels)
        )

        def pairs(i: Array, j: Array, overlap: Array, least: float) -> _cpu.Pairs:
            rows = np.flatnonzero(overlap > least)
            rows = rows[np.lexsort((-overlap[rows], i[rows]))]
            turn = labels.columns["alpha"][i[rows]] - found.columns["alpha"][j[rows]]
            return _cpu.Pairs(i[rows], rank[j[rows]], overlap[rows], turn)

        i, j, iou, share = image_overlaps(labels, found)
        self.pairs = {"bbox": pairs(i, j, iou, min(c.strict for c in CLASSES.values()))}
        self.covered, regions = np.zeros(len(order)), labels.kind[i] == _DONT_CARE
        np.maximum.at(self.covered, rank[j[regions]], share[regions])
        i, j, *ious = box_overlaps(labels, found)
        for metric, iou in zip(("bev", "3d"), ious, strict=True):
            self.pairs[metric] = pairs(i, j, iou, min(c.loose for c in CLASSES.values()))

    def curves(self, name: str) -> list[KittiCurve]:
        """A class's curves, with the three difficulties side by side."""
        rules, curves, orientations = CLASSES[name], [], []
        parts = {level: self._parts(name, limits) for level, limits in _DIFFICULTIES.items()}
        runs = [("bbox", True), *product(("bev", "3d"), (True, False))]
        for (metric, strict), level in product(runs, parts):
            threshold = rules.strict if strict else rules.loose
            precision, similarity = self._precisions(metric, threshold, parts[level])
            rest = level, strict, threshold, parts[level][1]
            curves.append(KittiCurve(name, metric, *rest, precision))
            if metric == "bbox" and self.oriented:
                orientations.append(KittiCurve(name, "aos", *rest, similarity))
        return [*curves[: len(parts)], *orientations, *curves[len(parts) :]]

    def _parts(self, name: str, limits: _Difficulty) -> tuple[Array, int, Array]:
        """The part that each label takes, how many count, and the part of each detection."""
        from ._cpu import ABSENT, COUNTED, IGNORED

        kind, neighbour, columns = (
            NAMES.index(name.lower()),
            CLASSES[name].neighbour,
            self.labels.columns,
        )
        own = self.labels.kind == kind
        counted = own & (_heights(self.labels) > limits.height)
        counted &= (columns["occluded"] <= limits.occlusion) & (
            columns["truncated"] <= limits.truncation
        )
        ignored = own | (self.labels.kind == NAMES.index(neighbour)) if neighbour else own
        labels = np.where(counted, COUNTED, np.where(ignored, IGNORED, ABSENT))
        live = np.where(self.kind == kind, COUNTED, ABSENT)
        return labels, int(counted.sum()), np.where(self.heights < limits.height, IGNORED, live)

    def _precisions(self, metric: str, threshold: float, parts: tuple[Array, int, Array]) -> Array:
        """The precision and the similarity at each recall, or the best at any higher one."""
        from ._cpu import count_kitti

        covered = self.covered if metric == "bbox" else np.zeros_like(self.covered)
        free, steps = np.empty(len(covered), np.int64), np.zeros((3, _RECALLS + 1))
        scratch = free, np.empty(_RECALLS), steps
        cuts = count_kitti(self.pairs[metric], threshold, *parts, self.scores, covered, *scratch)
        hits, false, similar = steps.cumsum(1)[:, :cuts]
        curves = np.zeros((2, _RECALLS))
        curves[:, :cuts] = np.stack([hits, similar]) / np.maximum(hits + false, 1)
        return np.maximum.accumulate(curves[:, ::-1], axis=1)[:, ::-1]


def _heights(objects: Objects) -> Array:
    return objects.columns["bbox"][:, 3] - objects.columns["bbox"][:, 1]
