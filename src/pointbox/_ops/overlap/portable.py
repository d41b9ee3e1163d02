"""Box overlap in array code. Every pair is clipped: picking out near ones would wait for them."""

from ..._core.operator import Array
from ..._geometry.portable.overlap import PAIR_COST, measure_pairs
from ..._primitives.portable.arrays import chunks, namespace
from .gradient_portable import overlap_boxes_backward as overlap_boxes_backward


def overlap_boxes(a: Array, b: Array, measure: str, aligned: bool, result: Array) -> None:
    xp = namespace(a)
    for chunk in chunks(a, result.shape, PAIR_COST):
        if aligned:
            pairs = a[chunk], b[chunk]
        else:
            scenes, rows, columns = chunk
            pairs = a[scenes, rows, None], b[scenes, None, columns]
        result[chunk] = measure_pairs(xp, *pairs, measure)
