"""Joins frames in the layout of the toolboxes' KITTI scorers, and measures their overlaps."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .. import boxes_overlap_bev
from .._core.operator import Array
from ..io import read_kitti
from ._pairs import footprints, frame_of, near_pairs, offsets_of

Frame: TypeAlias = Mapping[str, Any] | str | os.PathLike[str]

NAMES = ("car", "van", "pedestrian", "person_sitting", "cyclist", "dontcare")
"""The classes that the rules name. Any other is numbered -1."""
_IN_VIEW = 0.2  # the tangent of an angle from the axis that is within any camera's image
_VISIBLE = 0.01  # a height over a distance that makes several pixels
_WIDTHS = {"bbox": 4, "dimensions": 3, "location": 3}


class Objects(NamedTuple):
    """The labels or the detections of all frames."""

    offsets: Array
    kind: Array
    """The place in `NAMES`."""
    boxes: Array
    """pointbox's layout, with the camera's x and z as the ground."""
    columns: dict[str, Array]


def join(side: str, given: Sequence[Frame], keys: Sequence[str]) -> Objects:
    """The frames of the argument `side`, with the further columns `keys`."""
    frames = [_as_mapping(side, frame) for frame in given]

    def where(at: int) -> str:
        return f"`{side}[{at}]`" if frames[at] is given[at] else str(given[at])

    names = [frame.get("name") for frame in frames]
    if lacking := [at for at, some in enumerate(names) if some is None]:
        raise ValueError(f"{where(lacking[0])} has no 'name'.")
    offsets = offsets_of(names)  # type: ignore[arg-type]
    sizes = np.diff(offsets)
    filled = np.flatnonzero(sizes).tolist()

    def column(key: str) -> Array:
        row = (_WIDTHS[key],) if key in _WIDTHS else ()
        parts = [np.asarray(frames[at].get(key)) for at in filled]
        for at, size, part in zip(filled, sizes[filled].tolist(), parts, strict=True):
            if part.shape != (size, *row):
                if frames[at].get(key) is None:
                    hint = " Detections come first, and labels second." * (key == "score")
                    raise ValueError(f"{where(at)} has no {key!r}.{hint}")
                raise ValueError(
                    f"{where(at)}: {key!r} must have shape {(size, *row)}, got {part.shape}."
                )
        values = np.concatenate([np.empty((0, *row)), *parts], dtype=np.float64)
        if not np.isfinite(values).all():
            at = frame_of(np.argwhere(~np.isfinite(values))[0, 0], offsets)
            raise ValueError(f"{where(at)}: {key!r} has a value that is not finite.")
        return values

    words = [word for at in filled for word in np.asarray(names[at]).tolist()]
    if odd := [word for word in set(words) if not isinstance(word, str)]:
        raise TypeError(f"The names in `{side}` must be strings such as 'Car', got {odd[0]!r}.")
    kinds = {w: NAMES.index(w.lower()) if w.lower() in NAMES else -1 for w in set(words)}
    (length, height, width), (x, y, z) = column("dimensions").T, column("location").T
    boxes = np.stack([x, z, height / 2 - y, length, width, height, -column("rotation_y")], axis=1)
    kind = np.fromiter(map(kinds.__getitem__, words), np.int8, len(words))
    objects = Objects(offsets, kind, boxes, {key: column(key) for key in ("bbox", "alpha", *keys)})
    if (lacking_box := _lacks_image_box(objects)).any():
        raise ValueError(
            f"{where(frame_of(lacking_box.argmax(), offsets))} has a 3D box with an empty image "
            f"box. KITTI's rules ignore what is under 25 pixels tall in the image, so it would not "
            f"count. Write the boxes with `write_boxes` or `to_kitti`, which compute their image "
            f"boxes, or score them in 3D alone with --protocol iou (`average_precision` in Python)."
        )
    return objects


def _lacks_image_box(objects: Objects) -> Array:
    """The boxes with none that any camera would see, or all if none has one."""
    x, ahead, up = objects.boxes[:, :3].T
    top, bottom = objects.columns["bbox"][:, 1::2].T
    scored = (objects.kind >= 0) & (objects.kind != NAMES.index("dontcare"))
    empty = scored & (abs(bottom - top) <= 1)  # or in shares of the image
    in_view = (np.hypot(x, up) < _IN_VIEW * ahead) & (objects.boxes[:, 5] > _VISIBLE * ahead)
    return empty & (ahead > 0) & (in_view | (empty == scored).all())


def _as_mapping(side: str, frame: Frame) -> Mapping[str, Any]:
    if isinstance(frame, (dict, Mapping)):
        return frame
    if isinstance(frame, (str, os.PathLike)):
        return read_kitti(frame)
    raise TypeError(
        f"A frame of `{side}` must be a KITTI file's path or a dict, got {type(frame).__name__}. "
        f"`pointbox.io.to_kitti` makes one of boxes in the lidar's frame."
    )


def image_overlaps(labels: Objects, detections: Objects) -> tuple[Array, Array, Array, Array]:
    """Pairs of a label and a detection, their IoU, and the covered share of the detection."""
    a, b = labels.columns["bbox"], detections.columns["bbox"]
    i, j = near_pairs(a, labels.offsets, b, detections.offsets)
    a, b = a.take(i, 0).T, b.take(j, 0).T
    width, height = (np.minimum(a[k + 2], b[k + 2]) - np.maximum(a[k], b[k]) for k in (0, 1))
    shared = np.where((width > 0) & (height > 0), width * height, 0)
    area_a, area_b = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    return i, j, _ratio(shared, area_a + area_b - shared), _ratio(shared, area_b)


def box_overlaps(labels: Objects, detections: Objects) -> tuple[Array, Array, Array, Array]:
    """Pairs of a label and a detection, and their IoU from above and in 3D."""
    a, b = labels.boxes, detections.boxes
    i, j = near_pairs(footprints(a), labels.offsets, footprints(b), detections.offsets)
    a, b = a.take(i, 0), b.take(j, 0)
    area, area_a, area_b = (
        boxes_overlap_bev(a, b, aligned=True),
        a[:, 3] * a[:, 4],
        b[:, 3] * b[:, 4],
    )
    height = (a[:, 5] + b[:, 5]) / 2 - abs(a[:, 2] - b[:, 2])
    volume = area * np.minimum(height, np.minimum(a[:, 5], b[:, 5]))
    volumes = area_a * a[:, 5] + area_b * b[:, 5]
    return i, j, _ratio(area, area_a + area_b - area), _ratio(volume, volumes - volume)


def _ratio(part: Array, whole: Array) -> Array:
    return np.divide(part, whole, out=np.zeros_like(part), where=part > 0)
