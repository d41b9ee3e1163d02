"""Overlap and suppression. The portable code clips the pairs of boxes that are near each other."""

from collections.abc import Sequence

from .._core.operator import Array
from .._geometry.portable.overlap import PAIR_COST, measure_pairs, size_of
from .._ops.fusion.portable import means, weighted_offsets
from .._ops.overlap.portable.variants import measure_variant
from .._ops.suppression.portable import best_first, limits_of, reach_of
from . import _xp as xp
from ._loops import each_scene, in_blocks, loop
from ._rows import head, padded, reduce_rows

_BLOCK = 256


def overlap_boxes(a: Array, b: Array, measure: str, aligned: bool) -> Sequence[Array]:
    if aligned:
        return (measure_pairs(xp, a, b, measure),)

    def table(a: Array, b: Array) -> Sequence[Array]:
        # A box that is not finite reaches NaN far, and so counts as near to all.
        own, other = (reach_of(xp, each, 0) + 0 * size_of(xp, each, measure) for each in (a, b))
        count = b.shape[0]

        def block(rows: Array) -> list[Array]:
            reach = own[rows, None] + other
            i, j = xp.nonzero(~(_squared_gaps(a[rows], b) > reach * reach))
            values = measure_pairs(xp, a[rows[i]], b[j], measure)
            zeros = xp.full((rows.shape[0] * count,), 0, a.dtype)
            return [xp.reshape(xp.put(zeros, i * count + j, values), (rows.shape[0], count))]

        return in_blocks(a.shape[0], count, block)

    return each_scene(table, a, b)


def overlap_variant(
    a: Array, b: Array, measure: str, aligned: bool, variant: str
) -> Sequence[Array]:
    if aligned:
        return (measure_variant(xp, a, b, measure, variant),)

    def table(a: Array, b: Array) -> Sequence[Array]:
        def block(rows: Array) -> list[Array]:
            return [measure_variant(xp, a[rows, None], b, measure, variant)]

        return in_blocks(a.shape[0], PAIR_COST * b.shape[0], block)

    return each_scene(table, a, b)


def suppress_boxes(
    boxes: Array,
    scores: Array,
    labels: Array | None,
    lengths: Array | None,
    threshold: float,
    measure: str,
    max_keep: int,
    thresholds: Sequence[float],
    cut: bool,
    score_threshold: float,
) -> Sequence[Array]:
    room = boxes.shape[1] if isinstance(max_keep, int) and max_keep < 0 else max_keep
    if measure == "normal":
        boxes, measure = xp.concat([boxes[..., :6], xp.zeros_like(boxes[..., :1])], -1), "bev"

    def scene(boxes: Array, scores: Array, labels: Array, length: Array) -> list[Array]:
        order = best_first(xp, head(scores, length))
        if cut:
            order = order[xp.nonzero(scores[order] > score_threshold)[0]]
        limits = limits_of(xp, scores, labels, threshold, thresholds)
        kept = _suppress(boxes, labels, limits, measure, order, room)[0][:room]
        return [padded(kept, room, -1), kept.shape[0]]

    return each_scene(scene, boxes, scores, labels, lengths)


def fuse_groups(
    boxes: Array, scores: Array, labels: Array | None, threshold: float, iou: str
) -> Sequence[Array]:
    size = boxes.shape[1]

    def scene(boxes: Array, scores: Array, labels: Array) -> list[Array]:
        limits, order = limits_of(xp, scores, labels, threshold, ()), best_first(xp, scores)
        kept, group = _suppress(boxes, labels, limits, iou, order, size, xp.full((size,), size))
        terms = weighted_offsets(xp, boxes, scores, kept[group])
        fused = means(xp, boxes[kept], reduce_rows(terms, group, kept.shape[0], "sum")[0])
        rows = padded(fused, size, 0), padded(scores[kept], size, 0), padded(kept, size, -1)
        return [*rows, group, kept.shape[0]]

    return each_scene(scene, boxes, scores, labels)


def _suppress(
    boxes: Array,
    labels: Array | None,
    limits: Array,
    measure: str,
    order: Array,
    room: Array,
    *group: Array,
) -> list[Array]:
    """The kept boxes. Each block of the order meets those kept so far, and itself.

    A `group` is lowered to each box's row among the kept, or its best suppressor's, and follows.
    """
    reach = limits / 2 if measure == "circle" else reach_of(xp, boxes, limits)

    def step(_: Array, kept: Array, rest: Array, *group: Array) -> list[Array]:
        block, before = rest[:_BLOCK], kept.shape[0]
        rivals = xp.concat([kept, block])
        gaps, span = _squared_gaps(boxes[rivals], boxes[block]), reach[rivals, None] + reach[block]
        near = gaps < span * span if measure == "circle" else gaps <= span * span
        if labels is not None:
            near &= labels[rivals, None] == labels[block]
        i, j = xp.nonzero(near)
        i, j = _chosen(i < j + before, i, j + before)
        if measure != "circle":
            iou = measure_pairs(xp, boxes[rivals[i]], boxes[rivals[j]], measure)
            i, j = _chosen(iou > limits[rivals[i]], i, j)

        none = xp.zeros_like(rivals)

        def settle(_: Array, gone: Array, __: Array) -> list[Array]:  # at least one more box
            return [xp.put(none, j, 1 - gone[i], "max"), gone]

        gone, _ = loop(None, settle, none, none + 1, more=lambda now, was: xp.any(now != was))
        state = [*_chosen(gone == 0, rivals), rest[_BLOCK:]]
        if group:
            rows = xp.where(gone == 0, xp.cumulative_sum(1 - gone, exclusive=True), order.shape[0])
            state.append(xp.put(group[0], rivals, xp.put(rows, j, rows[i], "min"), "min"))
        return state

    def more(kept: Array, rest: Array, *_: Array) -> Array:
        return (kept.shape[0] < room) & (rest.shape[0] > 0)

    kept, _, *last = loop(None, step, xp.arange(0), order, *group, more=more)
    return [kept, *last]


def _squared_gaps(a: Array, b: Array) -> Array:
    """Between the centres of all pairs, seen from above."""
    x, y = a[:, :1] - b[:, 0], a[:, 1:2] - b[:, 1]
    return x * x + y * y


def _chosen(flags: Array, *arrays: Array) -> list[Array]:
    (rows,) = xp.nonzero(flags)
    return [array[rows] for array in arrays]
