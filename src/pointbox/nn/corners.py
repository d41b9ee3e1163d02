"""The weights of linear interpolation."""

import torch
from torch import Tensor


def corner_weights(above: Tensor) -> Tensor:
    """``(N, 2^D)`` linear weights, last axis fastest, for ``(N, D)`` positions in a unit cell."""
    weights = torch.ones_like(above[:, :1])
    for sides in torch.stack([1 - above, above], 2).unbind(1):
        weights = (weights[:, :, None] * sides[:, None]).flatten(1)
    return weights
