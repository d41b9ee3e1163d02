"""Box overlap in array code. Every pair is clipped: picking out near ones would wait for them."""

from ...._core.operator import Array
from ...._geometry.portable.overlap import PAIR_COST, measure_pairs
from ...._primitives.portable.arrays import chunks, namespace
from .gradient import overlap_boxes_backward as overlap_boxes_backward
from .gradient import pairs_in
from .variants import overlap_variant as overlap_variant
from .variants import overlap_variant_backward as overlap_variant_backward


def overlap_boxes(a: Array, b: Array, measure: str, aligned: bool, result: Array) -> None:
    xp = namespace(a)
    for chunk in chunks(a, result.shape, PAIR_COST):
        result[chunk] = measure_pairs(xp, *pairs_in(chunk, a, b), measure)
