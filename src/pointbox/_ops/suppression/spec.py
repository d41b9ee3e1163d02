"""Non-maximum suppression: the public functions and their operators."""

import math
from collections.abc import Sequence
from typing import Any

from ..._core import checks
from ..._core.call import Call, trimmed
from ..._core.dispatch import planned
from ..._core.operator import Array, Operator, Result, Trim
from ..._core.typing import ArrayT, Generic, Input, NamedTuple
from .thresholds import Thresholds, by_label, is_several

_ADVICE = "Use `pointbox.nms3d_padded` or `circle_nms_padded`, which have fixed shapes."
_IOUS = ("bev", "3d", "normal")
_ROOM_UNSEEN = 2**16  # the most indices to allocate for a scene whose size a tracer does not know


class Kept(NamedTuple, Generic[ArrayT]):
    """The kept boxes of each scene, padded with -1, and how many there are."""

    keep: ArrayT
    count: ArrayT  # type: ignore[assignment]  # it hides `tuple.count`


def nms3d(
    boxes: Input[ArrayT],
    scores: Array,
    iou_threshold: Thresholds,
    *,
    iou: str = "bev",
    labels: Array | None = None,
    max_keep: int | None = None,
    score_threshold: float | None = None,
) -> ArrayT:
    """Non-maximum suppression (NMS): drop the boxes of one scene that overlap a better box.

    Boxes are taken by falling score. Equal scores keep index order, and NaN scores come last. A
    box goes when its IoU with a kept box of its label is strictly above the threshold. Empty and
    non-finite boxes are kept, and suppress nothing.

    The result's length depends on the data, so this call waits for a GPU. `nms3d_padded` does not.

    Args:
        boxes: ``(N, 7)`` as x, y, z, dx, dy, dz, yaw. Further columns are ignored.
        scores: ``(N,)``.
        iou_threshold: From 0 to 1. With ``labels`` it may be one for each label: a list by
            number, or a dict by number or name. A label with no threshold is an error if ``labels``
            is a list or a NumPy array. In other arrays it is not checked, and its boxes suppress
            nothing.
        iou: ``"bev"`` (seen from above), ``"3d"``, or ``"normal"`` (from above, ignoring yaw).
        labels: ``(N,)`` integers or strings. Only boxes of one label suppress each other.
        max_keep: Stop after this many boxes.
        score_threshold: First drop the boxes whose score is not above this, NaN included.

    Returns:
        int64 indices of the kept boxes, best score first.

    Examples:
        >>> boxes = [[0, 0, 0, 4, 2, 2, 0], [0.2, 0, 0, 4, 2, 2, 0.1], [9, 0, 0, 4, 2, 2, 0]]
        >>> nms3d(boxes, [0.5, 0.9, 0.7], 0.5).tolist()
        [1, 2]
        >>> labels, each = ["car", "car", "bus"], {"car": 0.9, "bus": 0.1}
        >>> nms3d(boxes, [0.8, 0.9, 0.2], each, labels=labels, score_threshold=0.3).tolist()
        [1, 0]
    """
    iou = checks.choice("iou", iou, _IOUS)
    return _trimmed(boxes, scores, labels, iou_threshold, score_threshold, iou, max_keep)


def nms3d_normal(
    boxes: Input[ArrayT],
    scores: Array,
    iou_threshold: Thresholds,
    *,
    labels: Array | None = None,
    max_keep: int | None = None,
    score_threshold: float | None = None,
) -> ArrayT:
    """`nms3d` with ``iou="normal"``: IoU seen from above, as if every yaw were 0.

    Examples:
        >>> boxes = [[0, 0, 0, 4, 1, 1, 0], [0, 0, 0, 4, 1, 1, 1.57]]
        >>> nms3d_normal(boxes, [0.9, 0.8], 0.5).tolist()
        [0]
    """
    return _trimmed(boxes, scores, labels, iou_threshold, score_threshold, "normal", max_keep)


@planned
def nms3d_padded(
    boxes: Input[ArrayT],
    scores: Array,
    iou_threshold: Thresholds,
    max_keep: int,
    *,
    iou: str = "bev",
    labels: Array | None = None,
    lengths: Array | None = None,
    score_threshold: float | None = None,
) -> Kept[ArrayT]:
    """`nms3d` on several scenes at once, with fixed shapes, so it can be compiled and captured.

    Args:
        boxes: ``(B, N, 7)`` or ``(N, 7)``.
        scores: ``(B, N)``.
        iou_threshold: From 0 to 1, or one for each label.
        max_keep: The most boxes to keep in a scene.
        iou: ``"bev"``, ``"3d"`` or ``"normal"``.
        labels: ``(B, N)`` integers or strings. Only boxes of one label suppress each other.
        lengths: ``(B,)``. Scene b is its first ``lengths[b]`` boxes.
        score_threshold: First drop the boxes whose score is not above this, NaN included.

    Returns:
        A named tuple ``(keep, count)``. ``keep`` is ``(B, max_keep)`` int64 indices, best score
        first and padded with -1. ``count`` is ``(B,)``, the number of kept boxes.

    Examples:
        >>> boxes = [[0, 0, 0, 4, 2, 2, 0], [0.2, 0, 0, 4, 2, 2, 0.1], [9, 0, 0, 4, 2, 2, 0]]
        >>> keep, count = nms3d_padded([boxes], [[0.5, 0.9, 0.7]], 0.5, 4)
        >>> keep.tolist(), count.tolist()
        ([[1, 2, -1, -1]], [2])
    """
    iou = checks.choice("iou", iou, _IOUS)
    return _padded(boxes, scores, labels, lengths, iou_threshold, score_threshold, iou, max_keep)


def circle_nms(
    boxes: Input[ArrayT],
    scores: Array,
    radius: Thresholds,
    *,
    labels: Array | None = None,
    max_keep: int | None = None,
    score_threshold: float | None = None,
) -> ArrayT:
    """`nms3d` by the distance between centres on the ground, as CenterPoint does it.

    A box goes when a kept box of its label is strictly nearer than the radius. Only x and y count.
    A box in which either is not finite is kept, and suppresses nothing.

    Args:
        boxes: ``(N, 7)``.
        scores: ``(N,)``.
        radius: At least 0, or one for each label. It is a distance: the toolboxes' ``min_radius``
            is its square.
        labels: ``(N,)`` integers or strings. Only boxes of one label suppress each other.
        max_keep: Stop after this many boxes.
        score_threshold: First drop the boxes whose score is not above this, NaN included.

    Returns:
        int64 indices of the kept boxes, best score first.

    Examples:
        >>> boxes = [[0, 0, 0, 1, 1, 2, 0], [1.5, 0, 0, 1, 1, 2, 0], [9, 0, 0, 1, 1, 2, 0]]
        >>> circle_nms(boxes, [0.5, 0.9, 0.7], 2).tolist()
        [1, 2]
    """
    return _trimmed(boxes, scores, labels, radius, score_threshold, "circle", max_keep)


@planned
def circle_nms_padded(
    boxes: Input[ArrayT],
    scores: Array,
    radius: Thresholds,
    max_keep: int,
    *,
    labels: Array | None = None,
    lengths: Array | None = None,
    score_threshold: float | None = None,
) -> Kept[ArrayT]:
    """`circle_nms` on several scenes at once, with the arguments and results of `nms3d_padded`.

    Examples:
        >>> boxes = [[0, 0, 0, 1, 1, 2, 0], [1.5, 0, 0, 1, 1, 2, 0], [9, 0, 0, 1, 1, 2, 0]]
        >>> keep, count = circle_nms_padded([boxes], [[0.5, 0.9, 0.7]], 2, 4)
        >>> keep.tolist(), count.tolist()
        ([[1, 2, -1, -1]], [2])
    """
    return _padded(boxes, scores, labels, lengths, radius, score_threshold, "circle", max_keep)


def _trimmed(
    boxes: Array,
    scores: Array,
    labels: Array | None,
    threshold: Thresholds,
    score_threshold: float | None,
    measure: str,
    max_keep: int | None,
) -> Array:
    untrimmed = _one_scene(boxes, scores, labels, threshold, score_threshold, measure, max_keep)
    keep, _ = trimmed(suppress_boxes, untrimmed)
    uncapped = max_keep is not None and untrimmed[0].shape[0] is None
    return keep[: min(max_keep, 2**31 - 1)] if uncapped else keep  # type: ignore[type-var]


@planned
def _one_scene(
    boxes: Array,
    scores: Array,
    labels: Array | None,
    threshold: Thresholds,
    score_threshold: float | None,
    measure: str,
    max_keep: int | None,
) -> Sequence[Array]:
    call = Call()
    boxes = call.boxes("boxes", boxes)
    if call.batched:
        raise ValueError(
            f"`boxes` must be one scene of shape (N, 7), got {call.shape(boxes)}. "
            f"For a batch use `pointbox.{'circle_nms' if measure == 'circle' else 'nms3d'}_padded`."
        )
    size = boxes.shape[1]
    room = -1 if max_keep is None else checks.integer("max_keep", max_keep)
    if checks.known(room > (_ROOM_UNSEEN if size is None else size)):
        room = -1
    return _suppress(call, boxes, scores, labels, None, threshold, score_threshold, measure, room)


def _padded(
    boxes: Array,
    scores: Array,
    labels: Array | None,
    lengths: Array | None,
    threshold: Thresholds,
    score_threshold: float | None,
    measure: str,
    max_keep: int,
) -> Kept[Any]:
    call = Call()
    boxes = call.boxes("boxes", boxes)
    room = checks.integer("max_keep", max_keep)
    return Kept(
        *_suppress(call, boxes, scores, labels, lengths, threshold, score_threshold, measure, room)
    )


def _suppress(
    call: Call,
    boxes: Array,
    scores: Array,
    labels: Array | None,
    lengths: Array | None,
    threshold: Thresholds,
    score_threshold: float | None,
    measure: str,
    room: int,
) -> Sequence[Array]:
    scores, numbers = call.array("scores", scores, "N"), None
    call.same_rows("scores", scores, "boxes", boxes)
    if labels is not None:
        numbers = call.labels("labels", labels)
        call.same_rows("labels", numbers, "boxes", boxes)
    arrays = *call.geometry(boxes, scores), numbers, call.lengths("lengths", lengths)

    circle = measure == "circle"
    name, most, harmless = ("radius", math.inf, 0.0) if circle else ("iou_threshold", 1, 1.0)
    if is_several(threshold):
        common, each = harmless, by_label(name, threshold, labels, most, harmless)
    else:
        common, each = checks.number(name, threshold, 0, most), ()
    cut = score_threshold is not None
    least = checks.number("score_threshold", score_threshold) if cut else 0.0
    return call.run(suppress_boxes, *arrays, common, measure, room, each, cut, least)


@Operator.having(trim=Trim(results=(0,), count=1, advice=_ADVICE))
def suppress_boxes(
    boxes: Array,
    scores: Array,
    labels: Array | None,
    lengths: Array | None,
    threshold: float,
    iou: str,
    max_keep: int,
    thresholds: tuple[float, ...] = (),
    cut: bool = False,
    score_threshold: float = 0.0,
) -> tuple[Result, Result]:
    """Kept indices padded with -1, and their counts. A `max_keep` of -1 leaves room for all.

    The first labels have their own `thresholds`. With `cut`, only scores above `score_threshold`
    take part. If `iou` is ``"circle"``, the thresholds are radii.
    """
    batch, size, _ = boxes.shape
    return ((batch, size if max_keep < 0 else max_keep), "int64"), ((batch,), "int64")
