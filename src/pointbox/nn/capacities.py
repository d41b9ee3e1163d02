"""Fixed numbers of rows, with which a model never waits for the GPU, and their overflow."""

import math
from typing import Any

import torch
from torch import Tensor

from .._core import checks
from .state import is_capturing, is_compiling

_NO_GRADIENT = (
    "A sparse layer had more cells than its `max_cells`, or a cell was off the grid, so there is "
    "no gradient. Train without fixed capacities, or raise their `margin`."
)


def fix_capacities(model: torch.nn.Module, *inputs: Any, margin: float = 1.5) -> None:
    """Give a model's sparse layers fixed numbers of rows, so that it never waits for the GPU.

    It can then be captured as a CUDA graph. Spare rows are padding. If a layer runs out of rows,
    the result's ``overflow`` is true and its features are NaN. A layer in training mode ignores its
    capacity. Setting every layer's ``max_cells`` to None undoes this.

    Args:
        model: It is called once, as ``model(*inputs)``, in evaluation mode and without gradients.
        inputs: A large example.
        margin: Each layer's ``max_cells`` becomes this many times the cells that it made.
    """
    margin = checks.number("margin", margin, 1, 1000)
    modes = {module: module.training for module in model.modules()}
    layers: list[Any] = [each for each in modes if "max_cells" in vars(each)]
    before = {layer: layer.max_cells for layer in layers}
    most: dict[Any, int] = {}

    def record(layer: torch.nn.Module, _: Any, output: Any) -> None:
        most[layer] = max(most.get(layer, 1), output.features.shape[0])

    hooks = [layer.register_forward_hook(record) for layer in before]
    try:
        for layer in before:
            layer.max_cells = None
        with torch.no_grad():
            model.eval()(*inputs)
    finally:
        for hook, (layer, max_cells) in zip(hooks, before.items(), strict=True):
            hook.remove()
            layer.max_cells = max_cells
        for module, training in modes.items():
            module.training = training
    for layer, cells in most.items():
        layer.max_cells = math.ceil(cells * margin)


def capacity_of(layer: Any, cells: Tensor) -> int | None:
    """The ``max_cells`` that applies. A CUDA graph cannot do without it, even in training."""
    if layer.max_cells is None or (layer.training and not is_capturing(cells)):
        return None
    return layer.max_cells  # type: ignore[no-any-return]


def either(flag: Tensor | None, other: Tensor | None) -> Tensor | None:
    """Whether one of two overflows happened."""
    if flag is None or flag is other:
        return other
    return flag if other is None else flag | other


def spoil(values: Tensor, overflow: Tensor | None) -> Tensor:
    """The values, or after an overflow NaN, whose backward pass is an error."""
    if overflow is None:
        return values
    if torch.is_grad_enabled() and values.requires_grad:
        return _Spoil.apply(values, overflow)  # type: ignore[no-any-return,no-untyped-call]
    return values.masked_fill(overflow, math.nan)


class _Spoil(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, overflow: Tensor) -> Tensor:
        ctx.overflow = overflow
        return values.masked_fill(overflow, math.nan)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        if is_compiling() or is_capturing(upstream):
            torch._assert_async(~ctx.overflow, _NO_GRADIENT)
        elif ctx.overflow:
            raise RuntimeError(_NO_GRADIENT)
        return upstream, None
