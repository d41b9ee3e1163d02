"""Precision-recall curves, which several benchmarks share."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .._core.operator import Array
from ..plot._curves import Line

Band = tuple[float, float]

EVERYWHERE = (0.0, math.inf)


@dataclass(frozen=True, eq=False)
class Curve:
    """One class at one threshold, in one range.

    Attributes:
        range: From which distance up to which. ``(0, inf)`` is the whole.
        labels: How many labels count.
        detections: How many detections.
        ap: From 0 to 1. Without labels it is NaN, or 0 by the rules of `nuscenes`.
        scores: The score cutoffs, from high to low. `precision` and `recall` have a value for each.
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


class Trace(NamedTuple):
    """The precision and recall of the detections down to each of some falling scores."""

    scores: Array
    precision: Array
    recall: Array


def trace(scores: Array, hits: Array, labels: int, weights: Array | None = None) -> Trace:
    """Of detections in the order of their scores. A hit's weight counts in the precision alone."""
    found = np.cumsum(hits, dtype=np.float64)
    credit = found if weights is None else np.cumsum(hits * weights)
    return Trace(scores, credit / np.arange(1.0, len(hits) + 1), found / max(labels, 1))


def line_of(curve: Curve, label: str, measure: str = "AP") -> Line:
    recall = np.concatenate([[0], curve.recall, curve.recall[-1:]])
    precision = np.concatenate([curve.precision[:1], curve.precision, [0]])
    return Line(f"{label}: {measure} {curve.ap:.3f}", recall, precision)


def mean_of(values: Any) -> float:
    """The mean of those that are not NaN."""
    known = [value for value in values if not math.isnan(value)]
    return sum(known) / len(known) if known else math.nan


def spell(band: Band) -> str:
    if band[1] == math.inf:
        return f"from {band[0]:g} m" if band[0] else "all"
    return f"{band[0]:g} to {band[1]:g} m"
