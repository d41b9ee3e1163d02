"""A batch norm on a CPU. A job is a block of rows, and the blocks' sums are added in order."""

from collections.abc import Callable

import numpy as np

from ..._core.operator import Array
from ..._runtime.cpu import simd
from ..._runtime.cpu.halves import narrow_into, packed, widened
from ..._runtime.cpu.jit import inline, kernel, unsigned
from ..._runtime.cpu.threads import spread, threads_for
from .spec import COUNT, INVERSE_DEVIATION, MEAN, VARIANCE

_BLOCK = 1024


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
    values, real = packed(features), _real_rows(features, cells)
    count = np.count_nonzero(real)
    pivot = np.float64(values[real.argmax()] if count else np.zeros(values.shape[1]))
    pivot, parts = np.atleast_1d(pivot), _parts(values)
    _spread(_moments, values, real, pivot, parts)
    total, squares = parts.sum(0)
    squares = np.maximum(squares - total**2 / max(count, 1), 0)
    statistics[MEAN], statistics[COUNT] = pivot + total / max(count, 1), count
    statistics[INVERSE_DEVIATION] = 1 / np.sqrt(squares / max(count, 1) + epsilon)
    statistics[VARIANCE] = squares / max(count - 1, 1)
    terms, result = _terms(statistics, gain, shift), _wide(out, values)
    _spread(_apply, values, real, terms, _rows(skip, values), relu, result)
    narrow_into(out, result)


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
    values, real = packed(features), _real_rows(features, cells)
    terms, parts = _terms(statistics, gain, shift), _parts(values)
    result = _wide(of_features, values)
    _spread(
        _pass_back, values, real, terms, _rows(skip, values), relu, packed(upstream), result, parts
    )
    if skip is not None:
        narrow_into(of_skip, result)
    sums = parts.sum(0)
    means = (sums / np.maximum(statistics[COUNT], 1)).astype(values.dtype)
    _spread(_centre, values, real, terms, means, result)
    narrow_into(of_features, result)
    narrow_into(of_shift, sums[0])
    narrow_into(of_gain, sums[1])


def _real_rows(features: Array, cells: Array | None) -> Array:
    return np.ones(len(features), bool) if cells is None else cells[:, 0] >= 0


def _parts(values: Array) -> Array:
    return np.zeros((-(-len(values) // _BLOCK), 2, values.shape[1]))


def _wide(result: Array, values: Array) -> Array:
    return result if result.dtype == values.dtype else np.empty_like(values)


def _rows(skip: Array | None, values: Array) -> Array:
    return values[:0] if skip is None else packed(skip)


def _terms(statistics: Array, gain: Array | None, shift: Array | None) -> Array:
    """``(4, C)``: the mean, the inverse deviation, the gain and the shift."""
    terms = np.array(statistics)
    terms[2], terms[3] = (
        1 if gain is None else widened(gain),
        0 if shift is None else widened(shift),
    )
    return terms


def _spread(function: Callable[..., None], values: Array, *arguments: Array) -> None:
    threads = threads_for(-(-len(values) // _BLOCK), values.size / 4)
    spread(lambda counter: function(counter, values, *arguments), threads)


@inline
def _next_block(counter: Array, rows: int) -> tuple[int, int]:
    start = simd.next_job(counter) * _BLOCK
    return start, min(start + _BLOCK, rows)


@kernel
def _moments(counter: Array, values: Array, real: Array, pivot: Array, parts: Array) -> None:
    """Sums and squares of the differences from a `pivot`, which keeps them from cancelling."""
    while True:
        start, stop = _next_block(counter, len(values))
        if start >= stop:
            return
        totals, squares = parts[start // _BLOCK, 0], parts[start // _BLOCK, 1]
        for row in range(start, stop):
            line = values[row]
            for channel in range(unsigned(len(line) * real[row])):
                difference = line[channel] - pivot[channel]
                totals[channel] += difference
                squares[channel] += difference * difference


@kernel
def _apply(
    counter: Array, values: Array, real: Array, terms: Array, skip: Array, relu: bool, out: Array
) -> None:
    mean, inverse, gain, shift, zero = terms[0], terms[1], terms[2], terms[3], out.dtype.type(0)
    while True:
        start, stop = _next_block(counter, len(values))
        if start >= stop:
            return
        for row in range(start, stop):
            line, result, kept = values[row], out[row], real[row]
            for at in range(unsigned(len(line))):
                value = (line[at] - mean[at]) * inverse[at] * gain[at] + shift[at]
                if len(skip):
                    value += skip[unsigned(row), at]
                result[at] = zero if not kept or (relu and value < 0) else value


@kernel
def _pass_back(
    counter: Array,
    values: Array,
    real: Array,
    terms: Array,
    skip: Array,
    relu: bool,
    upstream: Array,
    passed: Array,
    parts: Array,
) -> None:
    """The gradient before the ReLU, with its sums and its products with the standardised rows."""
    mean, inverse, gain, shift, zero = terms[0], terms[1], terms[2], terms[3], passed.dtype.type(0)
    while True:
        start, stop = _next_block(counter, len(values))
        if start >= stop:
            return
        totals, products = parts[start // _BLOCK, 0], parts[start // _BLOCK, 1]
        for row in range(start, stop):
            line, above, result = values[row], upstream[row], passed[row]
            if not real[row]:
                result[:] = 0
                continue
            for at in range(unsigned(len(line))):
                standard = (line[at] - mean[at]) * inverse[at]
                value = standard * gain[at] + shift[at]
                if len(skip):
                    value += skip[unsigned(row), at]
                result[at] = own = zero if relu and value <= 0 else above[at]
                totals[at] += own
                products[at] += own * standard


@kernel
def _centre(
    counter: Array, values: Array, real: Array, terms: Array, means: Array, gradient: Array
) -> None:
    mean, inverse, gain = terms[0], terms[1], terms[2]
    while True:
        start, stop = _next_block(counter, len(values))
        if start >= stop:
            return
        for row in range(start, stop):
            line, result = values[row], gradient[row]
            for at in range(unsigned(len(line) * real[row])):
                standard = (line[at] - mean[at]) * inverse[at]
                centred = result[at] - means[0, at] - standard * means[1, at]
                result[at] = centred * inverse[at] * gain[at]
