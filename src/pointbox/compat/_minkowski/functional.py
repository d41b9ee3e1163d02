"""``MinkowskiFunctional``: PyTorch's functions, on the features of a tensor or a field."""

from collections.abc import Callable
from typing import Any

import torch

from .rows import Rows

_ROW_BY_ROW = """
    alpha_dropout batch_norm celu dropout elu gelu glu gumbel_softmax hardshrink hardsigmoid
    hardswish hardtanh leaky_relu linear log_softmax logsigmoid normalize prelu relu relu6 rrelu
    selu sigmoid silu softmax softmin softplus softshrink softsign tanh tanhshrink threshold
"""
_LOSSES = """
    binary_cross_entropy binary_cross_entropy_with_logits cross_entropy hinge_embedding_loss kl_div
    l1_loss mse_loss multi_margin_loss multilabel_margin_loss multilabel_soft_margin_loss nll_loss
    poisson_nll_loss smooth_l1_loss soft_margin_loss
"""


def _on_features(name: str, keeps_rows: bool) -> Callable[..., Any]:
    def function(input: Rows, *arguments: Any, **options: Any) -> Any:
        result = getattr(torch.nn.functional, name)(input._F, *arguments, **options)
        return input.like(result) if keeps_rows else result

    function.__name__ = function.__qualname__ = name
    return function


globals().update({name: _on_features(name, True) for name in _ROW_BY_ROW.split()})
globals().update({name: _on_features(name, False) for name in _LOSSES.split()})
__all__ = (_ROW_BY_ROW + _LOSSES).split()
