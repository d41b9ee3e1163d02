"""Lets mmdetection3d's H3DNet train on today's PyTorch.

Its head adds to a ReLU's output in place. That ReLU's gradient reads the output, so the backward
pass refuses to run. With a copy in between, the values are the same.
"""

from functools import wraps
from types import ModuleType
from typing import Any

from torch import Tensor, nn


def copy_before_adding(module: ModuleType) -> None:
    """Patch `H3DBboxHead`."""
    initialize = module.H3DBboxHead.__init__

    @wraps(initialize)
    def with_copy(self: Any, *arguments: Any, **options: Any) -> None:
        initialize(self, *arguments, **options)
        self.bbox_pred[0].register_forward_hook(_copied)

    module.H3DBboxHead.__init__ = with_copy


def _copied(layer: nn.Module, inputs: Any, output: Tensor) -> Tensor:
    return output.clone()
