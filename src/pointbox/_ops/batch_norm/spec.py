"""The operators of a batch norm in training, and their gradient. `pointbox.nn` calls them."""

from collections.abc import Sequence

from ..._core.operator import Array, Backward, Int32, Operator, Result

MEAN, INVERSE_DEVIATION, VARIANCE, COUNT = range(4)
"""The rows of the statistics. The variance is the unbiased one, which running averages take."""


def _wide(features: Array) -> str:
    return "float64" if str(features.dtype).endswith("float64") else "float32"


# These are not planned: their launches depend on alignment.
@Operator.having(flat=True, planned=False, saves=(1,))
def normalize_rows(
    features: Array,
    gain: Array | None,
    shift: Array | None,
    skip: Array | None,
    cells: Int32 | None,
    epsilon: float,
    relu: bool,
) -> tuple[Result, Result]:
    """The normalised rows plus `skip`, perhaps through a ReLU, and the ``(4, C)`` statistics.

    `skip` is an array like `features`. A row whose batch index in `cells` is negative is left out
    of the statistics, and gives zeros. The statistics have no gradient.
    """
    return (tuple(features.shape), features.dtype), ((4, features.shape[1]), _wide(features))


@Operator.having(flat=True, planned=False)
def normalize_rows_backward(
    upstream: Array,
    features: Array,
    gain: Array | None,
    shift: Array | None,
    skip: Array | None,
    cells: Int32 | None,
    statistics: Array,
    relu: bool,
) -> tuple[Result, Result, Result, Result]:
    """The gradients of the features, the gain, the shift and `skip`: no rows, if there is none.

    It computes the result again to know where the ReLU passed it, so that need not be kept.
    """
    rows, channels = features.shape
    return (
        ((rows, channels), features.dtype),
        ((channels,), (statistics if gain is None else gain).dtype),
        ((channels,), (statistics if shift is None else shift).dtype),
        ((0 if skip is None else rows, channels), features.dtype),
    )


@normalize_rows.differentiate
def _gradient(backward: Backward) -> Sequence[Array | None]:
    *arrays, _, relu = backward.arguments
    upstream, statistics = backward.upstream[0], backward.results[1]
    gradients = backward.run(normalize_rows_backward, upstream, *arrays, statistics, relu)
    return [None if array is None else own for array, own in zip(arrays, gradients, strict=False)]
