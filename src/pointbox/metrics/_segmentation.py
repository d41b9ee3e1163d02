"""Semantic segmentation: IoU by class, its mean, accuracy and the confusion matrix."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .._core.operator import Array
from ..io._classes import ClassNames, PointLabels, as_classes, name_table
from ..plot._confusion import draw_confusion
from ._frames import check_spellings
from ._table import as_text, figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Counts: TypeAlias = Counter[tuple[Any, Any]]
"""How many points have each pair of a label and a prediction."""

_MOST_CLASSES = 4096
_DIRECT = 512  # class numbers within this span index the counts, with no sort


@dataclass(frozen=True, eq=False, repr=False)
class SegmentationScores:
    """The result of `segmentation`, which prints as a table.

    Attributes:
        classes: Those that occur in a counted point's label or prediction.
        confusion: ``confusion[i, j]`` points have the label ``classes[i]`` and the prediction
            ``classes[j]``.
        ignored: An ignored class is among `classes` only if it was predicted for a counted point.
    """

    classes: list[Any]
    confusion: Array
    ignored: frozenset[Any]

    @property
    def iou(self) -> dict[Any, float]:
        """From 0 to 1, by class."""
        hits = self.confusion.diagonal()
        ious = hits / (self.confusion.sum(0) + self.confusion.sum(1) - hits)
        pairs = zip(self.classes, ious.tolist(), strict=True)
        return {name: iou for name, iou in pairs if name not in self.ignored}

    @property
    def mean_iou(self) -> float:
        """The mean of `iou`."""
        return float(np.mean([*self.iou.values()]))

    @property
    def accuracy(self) -> float:
        """The share of the counted points whose prediction is right."""
        return float(self.confusion.trace() / self.confusion.sum())

    @property
    def counts(self) -> dict[Any, tuple[int, int]]:
        """By class, how many counted points have it as their label, and as their prediction."""
        sums = zip(self.confusion.sum(1).tolist(), self.confusion.sum(0).tolist(), strict=True)
        return dict(zip(self.classes, sums, strict=True))

    def __repr__(self) -> str:
        rows, counts = [["class", "labelled", "predicted", "IoU"]], self.counts
        for name, iou in self.iou.items():
            rows.append([str(name), *(f"{count:,}" for count in counts[name]), figure(iou)])
        rows.append(["mean IoU", "", "", figure(self.mean_iou)])
        rows.append(["accuracy", "", "", figure(self.accuracy)])
        return as_text(rows, 1)

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Draw the confusion matrix, and save it if there is a `path`."""
        title = f"Mean IoU {self.mean_iou:.3f}, accuracy {self.accuracy:.3f}"
        ious = [*map(self.iou.get, self.classes)]
        return draw_confusion(title, [*map(str, self.classes)], self.confusion, ious, path)


def segmentation(
    predictions: Iterable[Array] | Array,
    labels: Iterable[Array] | Array,
    *,
    ignore: Any = None,
    names: ClassNames | None = None,
) -> SegmentationScores:
    """Score each point's predicted class against its label, over all frames together.

    Args:
        predictions: For each frame an array of classes, as integers or strings, in any framework.
            A generator is read one frame at a time. One array is one frame.
        labels: Arrays of the same shapes, for the same frames.
        ignore: A class, or several. Points with such a label do not count. If another point is
            predicted as such a class, that counts against its true class.
        names: The classes' names: a list, or a dict by number such as `io.SEMANTIC_KITTI`. Numbers
            that share a name count as one class. `ignore` then takes numbers or names.

    Examples:
        >>> scores = segmentation([[0, 0, 1, 1]], [[0, 1, 1, 255]], ignore=255)
        >>> scores.iou, scores.mean_iou, scores.confusion.tolist()
        ({0: 0.5, 1: 0.5}, 0.5, [[1, 0], [1, 1]])
    """
    return summarise(count_points(predictions, labels), ignore, names)


def count_points(predictions: Iterable[Array] | Array, labels: Iterable[Array] | Array) -> Counts:
    counts: Counts = Counter()
    sides = _frames("predictions", predictions), _frames("labels", labels)
    for at, (predicted, true) in enumerate(zip_longest(*sides)):
        if predicted is None or true is None:
            raise ValueError(
                f"`predictions` and `labels` must have the same frames, but the "
                f"{'predictions' if predicted is None else 'labels'} end after {at:,}."
            )
        if predicted.shape != true.shape:
            hint = " For scores by class, take their argmax." * (predicted.ndim > true.ndim)
            raise ValueError(
                f"`predictions[{at}]` has shape {predicted.shape} and `labels[{at}]` has "
                f"{true.shape}. Each point needs one class in both.{hint}"
            )
        if true.size:
            rows, row = _numbered(f"`labels[{at}]`", true)
            columns, column = _numbered(f"`predictions[{at}]`", predicted)
            table = np.bincount(row * len(columns) + column)
            for cell in np.flatnonzero(table).tolist():
                counts[rows[cell // len(columns)], columns[cell % len(columns)]] += int(table[cell])
    return counts


def _frames(side: str, given: Iterable[Array] | Array) -> Iterator[Array]:
    if isinstance(given, (str, os.PathLike, Mapping)) or not isinstance(given, Iterable):
        raise TypeError(f"`{side}` must be a list of arrays, got a {type(given).__name__}.")
    first = next(iter(given), None) if isinstance(given, (Sequence, np.ndarray)) else None
    ragged = getattr(given, "dtype", None) is np.dtype(object) and not np.isscalar(first)
    single = isinstance(given, PointLabels) or np.isscalar(first) or hasattr(given, "shape")
    for at, frame in enumerate([given] if single and not ragged else given):
        classes = as_classes(f"`{side}[{at}]`", frame)
        if not classes.ndim:
            raise TypeError(f"`{side}[{at}]` must be an array of classes, got {frame!r:.60}.")
        yield classes


def _numbered(where: str, classes: Array) -> tuple[Sequence[Any], Array]:
    """Classes that include all of a frame's, and each point's place among them."""
    classes = classes.ravel()
    if classes.dtype.kind != "U":
        low, high = int(classes.min()), int(classes.max())
        if high - low < _DIRECT:
            return range(low, high + 1), np.subtract(classes, low, dtype=np.int64)
    known, places = np.unique(classes, return_inverse=True)
    _check_classes(where, known)
    return known.tolist(), places


def _check_classes(where: str, classes: Any) -> None:
    if len(classes) > _MOST_CLASSES:
        raise ValueError(
            f"{where} has {len(classes):,} classes, and the most is {_MOST_CLASSES:,}. Are they "
            f"the numbers of instances?"
        )


def summarise(counts: Counts, ignore: Any, names: ClassNames | None) -> SegmentationScores:
    ignore = ignore.tolist() if hasattr(ignore, "tolist") else ignore
    several = isinstance(ignore, Iterable) and not isinstance(ignore, str)
    listed = [*ignore] if several else [] if ignore is None else [ignore]
    ignored = {as_classes("`ignore`", each).item() for each in listed}
    true, predicted = ({pair[side] for pair in counts} for side in (0, 1))
    check_spellings(predicted, true, "predictions")
    _check_unpacked((true | predicted) - ignored)
    table = {} if names is None else name_table(names)
    _check_ignored(ignored, true, table)
    _check_negative((true | predicted) - ignored - table.keys())
    if names is not None:
        for side, seen in (("labels", true), ("predictions", predicted)):
            if unknown := sorted(seen - ignored - table.keys()):
                raise ValueError(f"`names` has no class {unknown!r:.200}, which the {side} have.")
        ignored = {table.get(each, each) for each in ignored}

    merged: Counts = Counter()
    for (label, prediction), count in counts.items():
        if table.get(label, label) not in ignored:
            merged[table.get(label, label), table.get(prediction, prediction)] += count
    if not merged:
        raise ValueError(
            "There is no point to score" + ": all labels are ignored" * bool(counts) + "."
        )
    occurring = {*chain.from_iterable(merged)}
    _check_classes("The whole set", occurring)
    in_order = dict.fromkeys([*table.values(), *sorted(occurring - {*table.values()})])
    places = {name: at for at, name in enumerate(filter(occurring.__contains__, in_order))}
    confusion = np.zeros((len(places), len(places)), np.int64)
    for (label, prediction), count in merged.items():
        confusion[places[label], places[prediction]] = count
    return SegmentationScores([*places], confusion, frozenset(ignored))


def _check_ignored(ignored: set[Any], true: set[Any], table: dict[Any, str]) -> None:
    """Refuse a name or a number that could never be a label."""
    kinds = {*map(type, true)}
    for each in ignored:
        if kinds and type(each) not in kinds and each not in table.values():
            known = sorted({*table.values()} or true, key=str)
            raise ValueError(f"`ignore` has {each!r}, but the classes are {known!r:.200}.")


def _check_negative(classes: set[Any]) -> None:
    if negative := [each for each in classes if isinstance(each, int) and each < 0]:
        raise ValueError(
            f"There are points of the class {negative[0]}, which usually stands for none. Put it "
            f"in `ignore`, or in `names` if it is a class."
        )


def _check_unpacked(classes: set[Any]) -> None:
    """Refuse the raw words of a .label file, in which every instance would be a class."""
    seen: dict[int, int] = {}
    for each in sorted(each for each in classes if isinstance(each, int) and 0 <= each < 2**32):
        if (other := seen.setdefault(each & 0xFFFF, each)) != each:
            raise ValueError(
                f"The classes {other} and {each} differ only in their upper 16 bits, where "
                f"SemanticKITTI numbers instances. `io.read_point_labels` parts the two."
            )
