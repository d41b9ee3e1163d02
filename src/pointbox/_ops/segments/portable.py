"""Reducing runs of rows in array code, around a scatter that any back end may supply."""

from collections.abc import Callable

import numpy as np

from ..._core.operator import Array
from ..._primitives.portable.arrays import device_of, namespace
from ..._primitives.portable.flat import edges_of
from ..scatter.portable import scatter_rows


def reduce_runs(
    features: Array,
    offsets: Array,
    reduce: str,
    reduced: Array,
    winners: Array,
    counts: Array,
    runs: Array,
    scatter: Callable[..., None] = scatter_rows,
) -> None:
    xp, (height, _), size = namespace(features), features.shape, counts.shape[0]
    sizes = np.diff(edges_of(offsets, height), prepend=0, append=height)
    numbers = np.repeat(np.concatenate([[-1], np.arange(size), [-1]]), sizes)
    runs[...] = xp.asarray(numbers, device=device_of(features))
    if size:
        scatter(
            features[None], runs[None], size, reduce, reduced[None], winners[None], counts[None]
        )
