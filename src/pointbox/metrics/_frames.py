"""Joins frames of boxes in the lidar's frame, and numbers their classes."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.operator import Array
from .._frameworks.numpy import unmasked
from ..io import Boxes
from ..io._boxes import from_matrix
from ..io._files import naming
from ._pairs import check_frames, frame_of, offsets_of

ONE_CLASS = "all"


class Side(NamedTuple):
    """The detections or the labels of all frames."""

    offsets: Array
    boxes: Array
    kind: Array
    """Each one's place among the classes."""


def join(
    detections: Sequence[Boxes | Array] | Boxes, labels: Sequence[Boxes | Array] | Boxes
) -> tuple[Side, Array, Side, list[Any]]:
    """The detections, their scores, the labels, and the classes that either has."""
    found, truth = _as_frames("detections", detections), _as_frames("labels", labels)
    check_frames(found, truth)
    if lacking := [at for at, frame in enumerate(found) if len(frame) and frame.scores is None]:
        raise ValueError(
            f"`detections[{lacking[0]}]` has no scores. Detections come first, and labels second."
        )
    parts: list[Array] = [frame.scores for frame in found if len(frame)]
    scores = np.concatenate([np.empty(0), *parts], dtype=np.float64)
    if np.isnan(scores).any():
        at = frame_of(int(np.isnan(scores).argmax()), offsets_of(found))
        raise ValueError(f"`detections[{at}]` has a score that is NaN.")

    ours, theirs = _names("detections", found), _names("labels", truth)
    if ours is None or theirs is None:
        if len(named := {*(ours or theirs or ())}) > 1:
            side, other = ("detections", "labels") if ours is None else ("labels", "detections")
            raise ValueError(
                f"The {side} have no classes, and the {other} have "
                f"{sorted(map(str, named))!r:.200}. Give classes to both, or take them off both, "
                f"as --ignore-classes does."
            )
        ours, theirs = ([ONE_CLASS] * sum(map(len, frames)) for frames in (found, truth))
    check_spellings({*ours}, {*theirs})
    classes = sorted({*ours, *theirs}, key=lambda name: (isinstance(name, str), name))
    places = {name: place for place, name in enumerate(classes)}

    def side_of(frames: list[Boxes], names: list[Any]) -> Side:
        boxes = np.concatenate([np.empty((0, 7)), *(frame.boxes for frame in frames)], dtype=float)
        kind = np.fromiter(map(places.__getitem__, names), np.int64, len(names))
        return Side(offsets_of(frames), boxes, kind)

    return side_of(found, ours), scores, side_of(truth, theirs), classes


def check_spellings(ours: set[Any], theirs: set[Any], side: str = "detections") -> None:
    """Refuse classes that the two sides name in different ways, and that would never match."""

    def key(name: Any) -> str:
        return re.sub(r"[\W_]", "", str(name)).lower()

    def are_numbers(names: set[Any]) -> bool:
        return all(key(name).isdecimal() for name in names)

    alike = {*map(key, ours - theirs)} & {*map(key, theirs)}
    if alike or (ours and theirs and are_numbers(ours) != are_numbers(theirs)):
        raise ValueError(
            f"The {side} have the classes {sorted(ours, key=str)!r:.200}, and the labels "
            f"{sorted(theirs, key=str)!r:.200}. Name them alike."
        )


def _as_frames(side: str, given: Sequence[Boxes | Array] | Boxes) -> list[Boxes]:
    frames, single = [], isinstance(given, Boxes) or getattr(given, "ndim", 0) == 2
    for at, frame in enumerate([given] if single else given):  # type: ignore[arg-type]
        if not isinstance(frame, Boxes):
            with naming(f"`{side}[{at}]`"):
                frame = from_matrix(unmasked(frame), scored=side == "detections")
        frames.append(frame)
    return frames


def _names(side: str, frames: list[Boxes]) -> list[Any] | None:
    """Every box's class, or None if no frame has them."""
    filled = {at: frame.labels for at, frame in enumerate(frames) if len(frame)}
    lacking = [at for at, names in filled.items() if names is None]
    if 0 < len(lacking) < len(filled):
        raise ValueError(f"`{side}[{lacking[0]}]` has no classes, but other frames have.")
    return None if lacking else [name for some in filled.values() for name in some.tolist()]  # type: ignore[union-attr]
