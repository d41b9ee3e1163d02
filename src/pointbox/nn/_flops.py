"""Tells PyTorch's FLOP counter the work of each convolution: two for each product it needs."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from .._frameworks.torch import adapter as _adapter  # noqa: F401  # it registers the operators

# Where each operator has its weight and its table.
_ARGUMENTS = {
    "convolve_rows": (1, 2),
    "convolve_rows_backward": (1, 2),
    "convolve_rows_weight_backward": (3, 2),
    "convolve_channels": (1, 2),
    "convolve_channels_backward": (1, 2),
    "convolve_channels_weight_backward": (3, 2),
}


def _formula(weight_at: int, table_at: int) -> Callable[..., int]:
    def count(*arguments: Any, **_: Any) -> int:
        weight, table = arguments[weight_at], arguments[table_at]
        if weight is None:  # a pool, which the counter leaves out for dense layers too
            return 0
        has_values = type(table) is Tensor and not table.is_meta
        pairs = int((table >= 0).sum()) if has_values else math.prod(table.shape)
        return 2 * pairs * weight.shape[0] * weight.shape[-1]  # type: ignore[no-any-return]

    return count


for _name, _places in _ARGUMENTS.items():
    register_flop_formula(getattr(torch.ops.pointbox, _name), get_raw=True)(_formula(*_places))
