"""The Chamfer distance on a CPU. Nearly all its time is in the kernels of `knn` and gathering."""

from functools import partial
from typing import Any

import numpy as np

from ..gathering import cpu as gathering
from ..neighbours.cpu import search_nearest
from . import portable

_forward = partial(portable.match_clouds, search=search_nearest)
_backward = partial(portable.match_clouds_backward, kernels=gathering)


def match_clouds(*arguments: Any) -> None:
    with np.errstate(all="ignore"):  # non-finite input is valid
        _forward(*arguments)


def match_clouds_backward(*arguments: Any) -> None:
    with np.errstate(all="ignore"):
        _backward(*arguments)
