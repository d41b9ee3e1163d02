"""Joins frames of boxes in the lidar's frame, and names the frame in which something is wrong."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from .._core.operator import Array
from .._frameworks.numpy import unmasked
from ..io import Boxes
from ..io._boxes import from_matrix
from ..io._files import naming
from ..io._nuscenes import as_attribute
from ._numbering import numbered
from ._pairs import check_frames, frame_of, offsets_of

Frames: TypeAlias = Sequence[Boxes | Array] | Mapping[Any, Boxes | Array] | Boxes

ONE_CLASS = "all"


class Side:
    """The detections or the labels of all frames. Its arrays have a row for each of their boxes."""

    def __init__(self, name: str, frames: Mapping[Any, Boxes]) -> None:
        self.name, self.frames = name, frames
        self.offsets = offsets_of([*frames.values()])
        sizes = np.diff(self.offsets).tolist()
        self._filled = {key: frames[key] for key, size in zip(frames, sizes, strict=True) if size}

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def parts(self, size: int) -> Iterator["Side"]:
        """Runs of `size` frames."""
        frames = [*self.frames.items()]
        return (Side(self.name, dict(frames[at : at + size])) for at in range(0, len(frames), size))

    def where(self, row: int) -> str:
        """The frame of a row, as the caller would index it."""
        return f"`{self.name}[{[*self.frames][frame_of(row, self.offsets)]!r}]`"

    def refuse(self, wrong: Array, fault: str) -> None:
        """Raise an error that names the frame of the first row that is `wrong`, if one is."""
        if wrong.any():
            raise ValueError(f"{self.where(int(wrong.argmax()))} has {fault}")

    @cached_property
    def boxes(self) -> Array:
        parts = [frame.boxes for frame in self._filled.values()]
        return np.concatenate([np.empty((0, 7)), *parts], dtype=np.float64)

    def check_finite(self) -> None:
        if not np.isfinite(self.boxes).all():
            self.refuse(~np.isfinite(self.boxes).all(axis=1), "a box that is not finite.")

    @cached_property
    def scores(self) -> Array:
        parts = {key: frame.scores for key, frame in self._filled.items()}
        advice = "scores. Detections come first, and labels second."
        scores = self._as_numbers(self._whole(parts, advice), "scores")
        self.refuse(np.isnan(scores), "a score that is NaN.")
        return scores

    def has_classes(self) -> bool:
        return any(frame.labels is not None for frame in self._filled.values())

    def classes(self, advice: str = "") -> tuple[list[Any], Array]:
        """The classes that occur, and each box's place among them."""
        parts = {key: frame.labels for key, frame in self._filled.items()}
        return numbered(self._whole(parts, f"classes{advice}.").values(), len(self))

    def kinds(self, known: Sequence[str], benchmark: str) -> Array:
        """Each box's place among a benchmark's classes."""
        return self._places("class", *self.classes(), known, benchmark)

    def has(self, field: str) -> bool:
        return any(field in frame.fields for frame in self._filled.values())

    def numbers(self, field: str, advice: str = "") -> Array:
        return self._as_numbers(self._field(field, advice), f"field {field!r}")

    def flags(self, field: str) -> Array:
        """A field of booleans, which a table may have given as 0 and 1 or as words."""
        values, place = numbered(self._field(field, "").values(), len(self))
        words = [str(value).lower().removesuffix(".0") for value in values]
        known = ("false", "true", "0", "1")
        return self._places(f"`{field}` value", words, place, known, "A flag") % 2 == 1

    def words(self, field: str, known: Sequence[str], benchmark: str, advice: str = "") -> Array:
        """Each box's place among the known values of a field. None and NaN count as ``""``."""
        parts = [
            np.where(np.isnan(part), None, part) if part.dtype.kind == "f" else part
            for part in self._field(field, advice).values()
        ]
        values, place = numbered(parts, len(self))
        return self._places(field, [*map(as_attribute, values)], place, known, benchmark)

    def _places(
        self, what: str, values: list[Any], place: Array, known: Sequence[str], owner: str
    ) -> Array:
        for at, value in enumerate(values):
            if value not in known:
                listed = ", ".join(map(repr, known))
                self.refuse(place == at, f"the {what} {value!r:.60}. {owner} has only {listed}.")
        return np.array([*map(known.index, values)], np.int8)[place]

    def _field(self, field: str, advice: str) -> dict[Any, Array]:
        parts = {key: frame.fields.get(field) for key, frame in self._filled.items()}
        return self._whole(parts, f"field {field!r}. {advice}".rstrip())

    def _whole(self, parts: dict[Any, Array | None], lacking: str) -> dict[Any, Array]:
        for key, part in parts.items():
            if part is None:
                raise ValueError(f"`{self.name}[{key!r}]` has no {lacking}")
            if len(part) != len(self._filled[key].boxes):  # it was set after the `Boxes` was made
                raise ValueError(
                    f"`{self.name}[{key!r}]` has {len(self._filled[key]):,} boxes, but "
                    f"{len(part):,} values for its {lacking.partition('.')[0]}."
                )
        return parts

    def _as_numbers(self, parts: dict[Any, Array], what: str) -> Array:
        try:
            return np.concatenate([np.empty(0), *parts.values()], dtype=np.float64)
        except TypeError:
            key = next(
                key for key, part in parts.items() if np.asarray(part).dtype.kind not in "biuf"
            )
            raise ValueError(f"`{self.name}[{key!r}]` must have numbers as its {what}.") from None


def pair_frames(detections: Frames, labels: Frames) -> tuple[Side, Side]:
    """Lists pair by position and dicts by key, in the order of the detections."""
    if isinstance(detections, Mapping) != isinstance(labels, Mapping):
        raise TypeError("`detections` and `labels` must both be lists of frames, or both dicts.")
    found, truth = _as_frames("detections", detections), _as_frames("labels", labels)
    if not isinstance(detections, Mapping):
        check_frames(found, truth)
    for side, own, other in (("labels", truth, found), ("detections", found, truth)):
        if lacking := [key for key in other if key not in own]:
            raise ValueError(
                f"The {side} lack {len(lacking):,} of the other side's {len(other):,} frames, such "
                f"as {lacking[0]!r}. Give a frame with nothing no rows."
            )
    return Side("detections", found), Side("labels", {key: truth[key] for key in found})


def _as_frames(side: str, given: Any) -> dict[Any, Boxes]:
    if given is None or isinstance(given, (str, os.PathLike)):
        raise TypeError(f"`{side}` must be a list of `Boxes`, got a {type(given).__name__}.")
    single = isinstance(given, Boxes) or getattr(given, "ndim", 0) == 2
    frames = (
        {**given} if isinstance(given, Mapping) else dict(enumerate([given] if single else given))
    )
    for key, frame in frames.items():
        if frame is None or isinstance(frame, (str, os.PathLike, Mapping)):
            raise TypeError(f"`{side}[{key!r}]` must be a `Boxes`, got a {type(frame).__name__}.")
        if not isinstance(frame, Boxes):
            with naming(f"`{side}[{key!r}]`"):
                frames[key] = from_matrix(unmasked(frame), scored=side == "detections")
    return frames


def shared_classes(found: Side, truth: Side) -> tuple[list[Any], Array, Array]:
    """The classes that either side has, and each detection's and label's place among them."""
    sides = found, truth
    own = [s.classes(", but other frames have") if s.has_classes() else ([], None) for s in sides]
    (ours, _), (theirs, _) = own
    if bare := [side.name for side in sides if len(side) and not side.has_classes()]:
        if len(named := ours or theirs) > 1:
            other = "labels" if ours == [] else "detections"
            raise ValueError(
                f"The {bare[0]} have no classes, and the {other} have "
                f"{sorted(map(str, named))!r:.200}. Give classes to both, or take them off both, "
                f"as --ignore-classes does."
            )
        return [ONE_CLASS], np.zeros(len(found), np.int64), np.zeros(len(truth), np.int64)
    check_spellings({*ours}, {*theirs})
    classes = sorted({*ours, *theirs}, key=lambda name: (isinstance(name, str), name))
    places = {name: place for place, name in enumerate(classes)}
    first, second = (
        np.array([places[name] for name in names], np.int64)[place if names else []]
        for names, place in own
    )
    return classes, first, second


def check_spellings(ours: set[Any], theirs: set[Any], side: str = "detections") -> None:
    """Refuse classes that the two sides name in different ways, and that would never match."""

    def key(name: Any) -> str:
        return re.sub(r"[\W_]", "", str(name)).lower() if isinstance(name, str) else str(name)

    def are_numbers(names: set[Any]) -> bool:
        return all(re.sub(r"[\W_]", "", str(name)).isdecimal() for name in names)

    alike = {*map(key, ours - theirs)} & {*map(key, theirs)}
    if alike or (ours and theirs and are_numbers(ours) != are_numbers(theirs)):
        raise ValueError(
            f"The {side} have the classes {sorted(ours, key=str)!r:.200}, and the labels "
            f"{sorted(theirs, key=str)!r:.200}. Name them alike."
        )
