"""Box overlap: the public functions and their operator."""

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

    Example:
        >>> boxes_overlap_bev([[0, 0, 0, 4, 2, 1, 0]], [[1, 0, 5, 4, 2, 1, 0]]).tolist()
        [[6.0]]
    """
    return _measure(a, b, "area", aligned)


@planned
def boxes_iou_bev(a: Input[ArrayT], b: Array, *, aligned: bool = False) -> ArrayT:
    """Measure intersection over union, seen from above.

    Gradients reach ``a`` and ``b``, as in `boxes_overlap_bev`.

    Args:
        a: ``(B, M, 7)`` or ``(M, 7)`` as x, y, z, dx, dy, dz, yaw. z and dz are ignored.
        b: ``(B, K, 7)`` likewise.
        aligned: Compare each box of ``a`` only with the box of ``b`` in the same row.

    Returns:
        ``(B, M, K)`` values from 0 to 1, or ``(B, M)`` with ``aligned``. Disjoint and empty boxes
        give exactly 0, and non-finite ones NaN.

    Example:
        >>> boxes_iou_bev([[0, 0, 0, 3, 2, 1, 0]], [[1, 0, 5, 3, 2, 1, 0]]).tolist()
        [[0.5]]
    """
    return _measure(a, b, "bev", aligned)


@planned
def boxes_iou3d(a: Input[ArrayT], b: Array, *, aligned: bool = False) -> ArrayT:
    """Measure intersection over union of the boxes' volumes.

    Gradients reach ``a`` and ``b``, as in `boxes_overlap_bev`.

    Args:
        a: ``(B, M, 7)`` or ``(M, 7)`` as x, y, z, dx, dy, dz, yaw, with z at the centre.
        b: ``(B, K, 7)`` likewise.
        aligned: Compare each box of ``a`` only with the box of ``b`` in the same row.

    Returns:
        ``(B, M, K)`` values from 0 to 1, or ``(B, M)`` with ``aligned``. Disjoint and empty boxes
        give exactly 0, and non-finite ones NaN.

    Example:
        >>> boxes_iou3d([[0, 0, 0, 4, 2, 3, 0]], [[0, 0, 1, 4, 2, 3, 0]]).tolist()
        [[0.5]]
    """
    return _measure(a, b, "3d", aligned)


def _measure(a: Array, b: Array, measure: str, aligned: bool) -> Array:
    call = Call()
    a, b = call.boxes("a", a), call.boxes("b", b)
    aligned = checks.flag("aligned", aligned)
    if aligned:
        call.same_rows("b", b, "a", a)
    return call.run(overlap_boxes, *call.geometry(a, b), measure, aligned)[0]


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
