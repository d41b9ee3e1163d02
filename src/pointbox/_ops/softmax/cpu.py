"""The softmax by index on a CPU: the kernels of scattering and gathering, and NumPy's `exp`."""

import numpy as np

from ..._core.operator import Array
from ..gathering.cpu import gather_rows
from ..scatter.cpu import scatter_rows
from . import portable


def softmax_rows(features: Array, indices: Array, size: int, weights: Array) -> None:
    with np.errstate(all="ignore"):  # non-finite input is valid
        portable.softmax_rows(features, indices, size, weights, scatter_rows, gather_rows)
