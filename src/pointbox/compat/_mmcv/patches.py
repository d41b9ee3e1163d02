"""Lets two of mmdetection3d's heads train where their own code fails. No value changes."""

from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any

from torch import Tensor, nn


def copy_before_adding(module: ModuleType) -> None:
    """Patch `H3DBboxHead`, which adds to a ReLU's output in place.

    That ReLU's gradient reads the output, so today's PyTorch refuses to run the backward pass.
    """
    _after_init(module.H3DBboxHead, lambda head: head.bbox_pred[0].register_forward_hook(_copied))


def _copied(layer: nn.Module, inputs: Any, output: Tensor) -> Tensor:
    return output.clone()


def number_the_background(module: ModuleType) -> None:
    """Patch `FCAF3DHead`, whose background is the class -1.

    mmcv's focal loss takes that. But on a CPU mmdetection computes its own, whose background must
    be the class after the last.
    """

    def add_hook(head: Any) -> None:
        if type(head.cls_loss).__name__ == "FocalLoss":
            head.cls_loss.register_forward_pre_hook(_background_last)

    _after_init(module.FCAF3DHead, add_hook)


def _background_last(loss: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    if len(inputs) < 2 or inputs[0].is_cuda:
        return inputs
    logits, classes, *others = inputs
    return logits, classes.where(classes >= 0, logits.shape[1]), *others


def _after_init(kind: Any, finish: Callable[[Any], object]) -> None:
    """Have each new instance of a class passed to `finish`."""
    initialize = kind.__init__

    @wraps(initialize)
    def patched(self: Any, *arguments: Any, **options: Any) -> None:
        initialize(self, *arguments, **options)
        finish(self)

    kind.__init__ = patched
