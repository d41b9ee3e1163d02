"""Non-maximum suppression: the public functions and their operator."""

from typing import Any

from ..._core import checks
from ..._core.call import Call
from ..._core.dispatch import planned
from ..._core.operator import Array, Operator, Result, Trim
from ..._core.typing import ArrayT, Generic, Input, NamedTuple

_ADVICE = "Use `pointbox.nms3d_padded`, whose results have fixed shapes."
_ROOM_UNSEEN = 2**16  # the most indices to allocate for a scene whose size a tracer does not know


class Kept(NamedTuple, Generic[ArrayT]):
    """The kept boxes of each scene, padded with -1, and how many there are."""

    keep: ArrayT
    count: ArrayT  # type: ignore[assignment]  # it hides `tuple.count`


def nms3d(
    boxes: Input[ArrayT],
    scores: Array,
    iou_threshold: float,
    *,
    iou: str = "bev",
    labels: Array | None = None,
    max_keep: int | None = None,
) -> ArrayT:
    """Drop the boxes of one scene that overlap a better box.

    Boxes are taken by falling score. Equal scores keep index order, and NaN scores come last. A
    box goes when its IoU with a kept box of its label is strictly above the threshold. Empty and
    non-finite boxes are kept, and suppress nothing.

    The result's length depends on the data, so this call waits for a GPU. `nms3d_padded` does not.

    Args:
        boxes: ``(N, 7)`` as x, y, z, dx, dy, dz, yaw. Further columns are ignored.
        scores: ``(N,)``.
        iou_threshold: From 0 to 1.
        iou: ``"bev"`` (seen from above), ``"3d"``, or ``"normal"`` (from above, ignoring yaw).
        labels: ``(N,)`` integers or strings. Only boxes of one label suppress each other.
        max_keep: Stop after this many boxes.

    Returns:
        int64 indices of the kept boxes, best score first.

    Example:
        >>> boxes = [[0, 0, 0, 4, 2, 2, 0], [0.2, 0, 0, 4, 2, 2, 0.1], [9, 0, 0, 4, 2, 2, 0]]
        >>> nms3d(boxes, [0.5, 0.9, 0.7], 0.5).tolist()
        [1, 2]
    """
    call = Call()
    boxes = call.boxes("boxes", boxes)
    if call.batched:
        raise ValueError(
            f"`boxes` must be one scene of shape (N, 7), got {call.shape(boxes)}. "
            f"For a batch use `pointbox.nms3d_padded`."
        )
    size = boxes.shape[1]
    width = -1 if max_keep is None else checks.integer("max_keep", max_keep)
    limit = width
    if checks.known(width > (_ROOM_UNSEEN if size is None else size)):
        width = -1
    arguments = _arguments(call, boxes, scores, labels, None, iou_threshold, iou)
    keep, _ = call.run_trimmed(suppress_boxes, *arguments, width)
    return keep[: min(limit, 2**31 - 1)] if size is None and limit != width else keep


def nms3d_normal(
    boxes: Input[ArrayT],
    scores: Array,
    iou_threshold: float,
    *,
    labels: Array | None = None,
    max_keep: int | None = None,
) -> ArrayT:
    """`nms3d` with ``iou="normal"``: IoU seen from above, as if every yaw were 0.

    Example:
        >>> boxes = [[0, 0, 0, 4, 1, 1, 0], [0, 0, 0, 4, 1, 1, 1.57]]
        >>> nms3d_normal(boxes, [0.9, 0.8], 0.5).tolist()
        [0]
    """
    return nms3d(boxes, scores, iou_threshold, iou="normal", labels=labels, max_keep=max_keep)


@planned
def nms3d_padded(
    boxes: Input[ArrayT],
    scores: Array,
    iou_threshold: float,
    max_keep: int,
    *,
    iou: str = "bev",
    labels: Array | None = None,
    lengths: Array | None = None,
) -> Kept[ArrayT]:
    """`nms3d` on several scenes at once, with fixed shapes, so it can be compiled and captured.

    Args:
        boxes: ``(B, N, 7)`` or ``(N, 7)``.
        scores: ``(B, N)``.
        iou_threshold: From 0 to 1.
        max_keep: The most boxes to keep in a scene.
        iou: ``"bev"``, ``"3d"`` or ``"normal"``.
        labels: ``(B, N)`` integers or strings. Only boxes of one label suppress each other.
        lengths: ``(B,)``. Scene b is its first ``lengths[b]`` boxes.

    Returns:
        A named tuple ``(keep, count)``: ``(B, max_keep)`` int64 indices, best score first and
        padded with -1, and the ``(B,)`` numbers of kept boxes.

    Example:
        >>> boxes = [[0, 0, 0, 4, 2, 2, 0], [0.2, 0, 0, 4, 2, 2, 0.1], [9, 0, 0, 4, 2, 2, 0]]
        >>> keep, count = nms3d_padded([boxes], [[0.5, 0.9, 0.7]], 0.5, 4)
        >>> keep.tolist(), count.tolist()
        ([[1, 2, -1, -1]], [2])
    """
    call = Call()
    boxes = call.boxes("boxes", boxes)
    max_keep = checks.integer("max_keep", max_keep)
    arguments = _arguments(call, boxes, scores, labels, lengths, iou_threshold, iou)
    return Kept(*call.run(suppress_boxes, *arguments, max_keep))


def _arguments(
    call: Call,
    boxes: Array,
    scores: Array,
    labels: Array | None,
    lengths: Array | None,
    threshold: float,
    iou: str,
) -> tuple[Any, ...]:
    scores = call.array("scores", scores, "N")
    call.same_rows("scores", scores, "boxes", boxes)
    if labels is not None:
        labels = call.labels("labels", labels)
        call.same_rows("labels", labels, "boxes", boxes)
    lengths = call.lengths("lengths", lengths)
    threshold = checks.number("iou_threshold", threshold, 0, 1)
    iou = checks.choice("iou", iou, ("bev", "3d", "normal"))
    return *call.geometry(boxes, scores), labels, lengths, threshold, iou


@Operator.having(trim=Trim(results=(0,), count=1, advice=_ADVICE))
def suppress_boxes(
    boxes: Array,
    scores: Array,
    labels: Array | None,
    lengths: Array | None,
    threshold: float,
    iou: str,
    max_keep: int,
) -> tuple[Result, Result]:
    """Kept indices padded with -1, and their counts. A `max_keep` of -1 leaves room for all."""
    batch, size, _ = boxes.shape
    return ((batch, size if max_keep < 0 else max_keep), "int64"), ((batch,), "int64")
