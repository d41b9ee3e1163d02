"""Box overlap: the public functions and their operators."""

from collections.abc import Sequence

from ..._core import checks
from ..._core.call import Call
from ..._core.dispatch import planned
from ..._core.operator import Array, Backward, Operator, Result
from ..._core.typing import ArrayT, Input


@planned
def boxes_overlap_bev(a: Input[ArrayT], b: Array, *, aligned: bool = False) -> ArrayT:
    """Measure the areas in which boxes intersect, seen from above.

    Disjoint and empty boxes give exactly 0, and non-finite ones NaN. z and dz are ignored.

    Gradients reach ``a`` and ``b``. A pair that gives 0 or NaN adds nothing to them. Where edges
    coincide, they are the mean of the derivatives on either side.

    Args:
        a: ``(B, M, 7)`` or ``(M, 7)`` as x, y, z, dx, dy, dz, yaw. Further columns are ignored.
        b: ``(B, K, 7)`` likewise.
        aligned: Compare each box of ``a`` only with the box of ``b`` in the same row.

    Returns:
        ``(B, M, K)`` areas, or ``(B, M)`` with ``aligned``.

    Examples:
        >>> boxes_overlap_bev([[0, 0, 0, 4, 2, 1, 0]], [[1, 0, 5, 4, 2, 1, 0]]).tolist()
        [[6.0]]
    """
    return _measure(a, b, "area", aligned)


@planned
def boxes_iou_bev(
    a: Input[ArrayT], b: Array, *, aligned: bool = False, variant: str = "iou"
) -> ArrayT:
    """Measure intersection over union (IoU) in bird's-eye view (BEV), that is from above.

    Gradients reach ``a`` and ``b``, as in `boxes_overlap_bev`.

    Args:
        a: ``(B, M, 7)`` or ``(M, 7)`` as x, y, z, dx, dy, dz, yaw. z and dz are ignored.
        b: ``(B, K, 7)`` likewise.
        aligned: Compare each box of ``a`` only with the box of ``b`` in the same row.
        variant: ``"iou"``, or one of two that still tell disjoint boxes apart, for a loss or a
            tracker. ``"giou"`` subtracts the share of the footprints' convex hull that
            neither box fills. ``"diou"`` subtracts the squared distance between the centres, over
            the squared diagonal of the box with a yaw of 0 around both.

    Returns:
        ``(B, M, K)`` values from 0 to 1, or ``(B, M)`` with ``aligned``. Disjoint and empty boxes
        give exactly 0, and non-finite ones NaN. GIoU and DIoU are from -1 to 1, and -1 for an
        empty box.

    Examples:
        >>> boxes_iou_bev([[0, 0, 0, 3, 2, 1, 0]], [[1, 0, 5, 3, 2, 1, 0]]).tolist()
        [[0.5]]
        >>> boxes_iou_bev([[0, 0, 0, 2, 2, 1, 0]], [[6, 0, 0, 2, 2, 1, 0]], variant="giou").tolist()
        [[-0.5]]
    """
    return _measure(a, b, "bev", aligned, variant)


@planned
def boxes_iou3d(
    a: Input[ArrayT], b: Array, *, aligned: bool = False, variant: str = "iou"
) -> ArrayT:
    """Measure intersection over union of the boxes' volumes.

    Gradients reach ``a`` and ``b``, as in `boxes_overlap_bev`.

    Args:
        a: ``(B, M, 7)`` or ``(M, 7)`` as x, y, z, dx, dy, dz, yaw, with z at the centre.
        b: ``(B, K, 7)`` likewise.
        aligned: Compare each box of ``a`` only with the box of ``b`` in the same row.
        variant: ``"iou"``, ``"giou"`` or ``"diou"``, as in `boxes_iou_bev`. GIoU's hull is that of
            the footprints times the height that both span. DIoU's lengths are in 3D.

    Returns:
        ``(B, M, K)`` values from 0 to 1, or ``(B, M)`` with ``aligned``. Disjoint and empty boxes
        give exactly 0, and non-finite ones NaN. GIoU and DIoU are from -1 to 1, and -1 for an
        empty box.

    Examples:
        >>> boxes_iou3d([[0, 0, 0, 4, 2, 3, 0]], [[0, 0, 1, 4, 2, 3, 0]]).tolist()
        [[0.5]]
    """
    return _measure(a, b, "3d", aligned, variant)


def _measure(a: Array, b: Array, measure: str, aligned: bool, variant: str = "iou") -> Array:
    call = Call()
    a, b = call.boxes("a", a), call.boxes("b", b)
    aligned = checks.flag("aligned", aligned)
    if aligned:
        call.same_rows("b", b, "a", a)
    if checks.choice("variant", variant, ("iou", "giou", "diou")) == "iou":
        return call.run(overlap_boxes, *call.geometry(a, b), measure, aligned)[0]
    return call.run(overlap_variant, *call.geometry(a, b), measure, aligned, variant)[0]


@Operator
def overlap_boxes(a: Array, b: Array, measure: str, aligned: bool) -> tuple[Result]:
    """The intersection's ``"area"``, or the IoU in ``"bev"`` or ``"3d"``."""
    batch, count, _ = a.shape
    return (((batch, count) if aligned else (batch, count, b.shape[1]), a.dtype),)


@Operator
def overlap_boxes_backward(
    upstream: Array, a: Array, b: Array, measure: str, aligned: bool
) -> tuple[Result, Result]:
    """The gradients of `a` and `b`, from that of the measure."""
    return (a.shape, a.dtype), (b.shape, b.dtype)


@overlap_boxes.differentiate
def _gradient(backward: Backward) -> Sequence[Array]:
    return backward.run(overlap_boxes_backward, backward.upstream[0], *backward.arguments)


@Operator
def overlap_variant(a: Array, b: Array, measure: str, aligned: bool, variant: str) -> tuple[Result]:
    """The ``"giou"`` or ``"diou"``, in ``"bev"`` or ``"3d"``."""
    return (overlap_boxes.results(a, b, measure, aligned)[0],)


@Operator
def overlap_variant_backward(
    upstream: Array, a: Array, b: Array, measure: str, aligned: bool, variant: str
) -> tuple[Result, Result]:
    """The gradients of `a` and `b`, from that of the variant."""
    return (a.shape, a.dtype), (b.shape, b.dtype)


@overlap_variant.differentiate
def _variant_gradient(backward: Backward) -> Sequence[Array]:
    return backward.run(overlap_variant_backward, backward.upstream[0], *backward.arguments)
