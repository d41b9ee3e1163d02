"""Weighted box fusion: the public function and its operator."""

from collections.abc import Sequence

from ..._core import checks
from ..._core.call import Call, trimmed
from ..._core.dispatch import planned
from ..._core.operator import Array, Operator, Result, Trim
from ..._core.typing import ArrayT, Generic, Input, NamedTuple

_ADVICE = "Call `pointbox.fuse_boxes` outside the traced function, on its results."


class Fused(NamedTuple, Generic[ArrayT]):
    """The fused boxes, the score and index of the best box in each, and each input's group."""

    boxes: ArrayT
    scores: ArrayT
    keep: ArrayT
    group: ArrayT


def fuse_boxes(
    boxes: Input[ArrayT],
    scores: Array,
    iou_threshold: float,
    *,
    labels: Array | None = None,
    iou: str = "bev",
) -> Fused[ArrayT]:
    """Merge the overlapping boxes of one scene, as for test-time augmentation and ensembles.

    It keeps the boxes that `nms3d` keeps. Every other box joins the best kept box that suppresses
    it, and each group becomes its mean, weighted by score. A heading is first turned by a multiple
    of pi to within pi / 2 of the kept box's, so a box that faces backwards does not skew it.

    A score that is not positive and finite has no weight, so pass probabilities and not logits.
    The number of results depends on the data, so this call waits for a GPU. It has no gradient.

    Args:
        boxes: ``(N, 7)`` as x, y, z, dx, dy, dz, yaw. Further columns, such as velocities, are
            averaged too.
        scores: ``(N,)``.
        iou_threshold: From 0 to 1.
        labels: ``(N,)`` integers or strings. Only boxes of one label merge.
        iou: ``"bev"`` (seen from above) or ``"3d"``.

    Returns:
        A named tuple ``(boxes, scores, keep, group)``. The first three have a row for each group,
        best score first. ``keep`` has the indices that `nms3d` gives, and ``scores`` their scores.
        ``group`` is ``(N,)``: each input's row in those three.

    Examples:
        >>> boxes = [[0, 0, 0, 4, 2, 2, 0], [1, 0, 0, 4, 2, 2, 0], [9, 0, 0, 4, 2, 2, 0]]
        >>> fused = fuse_boxes(boxes, [0.25, 0.75, 0.5], 0.5)
        >>> fused.boxes[:, 0].tolist(), fused.keep.tolist(), fused.group.tolist()
        ([0.75, 9.0], [1, 2], [0, 0, 1])
    """
    return Fused(*trimmed(fuse_groups, _untrimmed(boxes, scores, labels, iou_threshold, iou))[:4])


@planned
def _untrimmed(
    boxes: Array, scores: Array, labels: Array | None, threshold: float, iou: str
) -> Sequence[Array]:
    call = Call()
    boxes = call.boxes("boxes", boxes)
    if call.batched:
        raise ValueError(
            f"`boxes` must be one scene of shape (N, 7), got {call.shape(boxes)}. Concatenate the "
            f"boxes of all augmentations or models."
        )
    scores = call.array("scores", scores, "N")
    call.same_rows("scores", scores, "boxes", boxes)
    if labels is not None:
        labels = call.labels("labels", labels)
        call.same_rows("labels", labels, "boxes", boxes)
    threshold = checks.number("iou_threshold", threshold, 0, 1)
    iou = checks.choice("iou", iou, ("bev", "3d"))
    return call.run(fuse_groups, *call.geometry(boxes, scores), labels, threshold, iou)


@Operator.having(trim=Trim(results=(0, 1, 2), count=4, advice=_ADVICE))
def fuse_groups(
    boxes: Array, scores: Array, labels: Array | None, threshold: float, iou: str
) -> tuple[Result, Result, Result, Result, Result]:
    """The fields of `Fused` and the number of groups. Spare rows are 0, and -1 in `keep`."""
    batch, size, _ = boxes.shape
    return (
        (tuple(boxes.shape), boxes.dtype),
        ((batch, size), scores.dtype),
        ((batch, size), "int64"),
        ((batch, size), "int64"),
        ((batch,), "int64"),
    )
