"""PyTorch's layers that work row by row, under the library's names."""

from typing import Any

import torch

from .._shared.fusion import RELUS, Done, declared
from .conv import MinkowskiModuleBase
from .rows import Rows, RowsT


class MinkowskiNonlinearityBase(MinkowskiModuleBase):
    """It takes the arguments of ``MODULE``, and holds one as ``module``."""

    MODULE: type[torch.nn.Module]

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__()
        self.module = self.MODULE(*arguments, **options)

    def forward(self, input: RowsT) -> RowsT:
        return input.like(self.module(input._F))


@declared(RELUS)
class MinkowskiReLU(MinkowskiNonlinearityBase):
    MODULE = torch.nn.ReLU

    def forward(self, input: Rows | Done) -> Any:
        return input.result if isinstance(input, Done) else super().forward(input)


class MinkowskiLinear(torch.nn.Module):
    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(in_features, out_features, bias)

    def forward(self, input: RowsT) -> RowsT:
        return input.like(self.linear(input._F))


_OTHERS = """
    AlphaDropout CELU Dropout ELU GELU Hardshrink Hardsigmoid Hardswish Hardtanh LeakyReLU
    LogSigmoid LogSoftmax PReLU RReLU ReLU6 SELU SiLU Sigmoid Softmax Softmin Softplus Softshrink
    Softsign Tanh Tanhshrink Threshold
"""

__all__ = ["MinkowskiLinear", "MinkowskiNonlinearityBase", "MinkowskiReLU"]

for _kind in _OTHERS.split():
    _name, _members = f"Minkowski{_kind}", {"MODULE": getattr(torch.nn, _kind)}
    globals()[_name] = type(_name, (MinkowskiNonlinearityBase,), _members)
    __all__.append(_name)
