"""A batch norm in array code."""

from typing import Any

from ..._core.operator import Array
from ..._primitives.portable.arrays import at_least, device_of, namespace
from ..._primitives.portable.rows import widened
from .spec import COUNT, INVERSE_DEVIATION, MEAN, VARIANCE


def normalize_rows(
    features: Array,
    gain: Array | None,
    shift: Array | None,
    skip: Array | None,
    cells: Array | None,
    epsilon: float,
    relu: bool,
    out: Array,
    statistics: Array,
) -> None:
    xp, values = namespace(out), widened(features)
    real = _real_rows(xp, features, cells)
    statistics[COUNT] = count = xp.astype(xp.count_nonzero(real), values.dtype)
    statistics[MEAN] = mean = xp.sum(xp.where(real, values, 0), axis=0) / at_least(xp, count, 1)
    squares = xp.sum(xp.where(real, values - mean, 0) ** 2, axis=0)
    statistics[INVERSE_DEVIATION] = 1 / xp.sqrt(squares / at_least(xp, count, 1) + epsilon)
    statistics[VARIANCE] = squares / at_least(xp, count - 1, 1)
    result = _affine(_standardized(values, statistics), gain, shift, skip)
    out[...] = xp.where(real, at_least(xp, result, 0) if relu else result, 0)


def normalize_rows_backward(
    upstream: Array,
    features: Array,
    gain: Array | None,
    shift: Array | None,
    skip: Array | None,
    cells: Array | None,
    statistics: Array,
    relu: bool,
    of_features: Array,
    of_gain: Array,
    of_shift: Array,
    of_skip: Array,
) -> None:
    xp = namespace(features)
    real = _real_rows(xp, features, cells)
    standard = xp.where(real, _standardized(widened(features), statistics), 0)
    passed = real & ~(_affine(standard, gain, shift, skip) <= 0) if relu else real
    above = xp.where(passed, widened(upstream), 0)
    total, product = xp.sum(above, axis=0), xp.sum(above * standard, axis=0)
    centred = above - (total + standard * product) / at_least(xp, statistics[COUNT], 1)
    scale = statistics[INVERSE_DEVIATION] * (1 if gain is None else gain)
    of_features[...], of_gain[...], of_shift[...] = (
        xp.where(real, centred * scale, 0),
        product,
        total,
    )
    if skip is not None:
        of_skip[...] = above


def _real_rows(xp: Any, features: Array, cells: Array | None) -> Array:
    if cells is None:
        return xp.ones((features.shape[0], 1), dtype=xp.bool, device=device_of(features))
    return cells[:, :1] >= 0


def _standardized(values: Array, statistics: Array) -> Array:
    return (values - statistics[MEAN]) * statistics[INVERSE_DEVIATION]


def _affine(standard: Array, gain: Array | None, shift: Array | None, skip: Array | None) -> Array:
    result = standard * (1 if gain is None else gain) + (0 if shift is None else shift)
    return result if skip is None else result + skip
