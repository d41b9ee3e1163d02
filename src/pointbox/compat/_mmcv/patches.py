"""Lets two of mmdetection3d's heads train where their own code fails. No value changes."""

from functools import wraps
from types import ModuleType
from typing import Any

from torch import Tensor, nn


def copy_before_adding(module: ModuleType) -> None:
    """Patch `H3DBboxHead`, which adds to a ReLU's output in place.

    That ReLU's gradient reads the output, so today's PyTorch refuses to run the backward pass.
    """
    initialize = module.H3DBboxHead.__init__

    @wraps(initialize)
    def with_copy(self: Any, *arguments: Any, **options: Any) -> None:
        initialize(self, *arguments, **options)
        self.bbox_pred[0].register_forward_hook(_copied)

    module.H3DBboxHead.__init__ = with_copy


def _copied(layer: nn.Module, inputs: Any, output: Tensor) -> Tensor:
    return output.clone()


def number_the_background(module: ModuleType) -> None:
    """Patch `FCAF3DHead`, whose background is the class -1.

    mmcv's focal loss takes that. But on a CPU mmdetection computes its own, whose background must
    be the class after the last.
    """
    initialize = module.FCAF3DHead.__init__

    @wraps(initialize)
    def with_hook(self: Any, *arguments: Any, **options: Any) -> None:
        initialize(self, *arguments, **options)
        if type(self.cls_loss).__name__ == "FocalLoss":
            self.cls_loss.register_forward_pre_hook(_background_last)

    module.FCAF3DHead.__init__ = with_hook


def _background_last(loss: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    if len(inputs) < 2 or inputs[0].is_cuda:
        return inputs
    logits, classes, *others = inputs
    return logits, classes.where(classes >= 0, logits.shape[1]), *others
