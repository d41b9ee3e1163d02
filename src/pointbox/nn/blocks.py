"""Containers, which declare the layers that may run as one kernel."""

from typing import Any

import torch

from ._layers import apply, finish
from .conv import Conv, Convolution, ConvTranspose, GenerativeConvTranspose, SubmanifoldConv, Target
from .fusion import is_norm, is_plain, is_relu, own_forwards
from .pool import Pool
from .tensor import SparseTensor

_CONVOLUTIONS = own_forwards(Conv, ConvTranspose, GenerativeConvTranspose, SubmanifoldConv)


class Sequential(torch.nn.Sequential):
    """Applies modules in turn: PyTorch's own to the features, and all others to the sparse tensor.

    A convolution, a batch norm and a ReLU that follow each other are fused, as in a `ConvBlock`.
    ``forward(x, target=None)`` gives the target to the first module.
    """

    def forward(self, input: Any, target: Target = None) -> Any:
        modules: list[Any] = [*self._modules.values(), None, None]
        at = 0
        while at < len(modules) - 2:
            module, norm, activation = modules[at : at + 3]
            if is_norm(norm) and is_plain(module, _CONVOLUTIONS):
                relu = is_relu(activation)
                input = module.convolve(input, target, norm, None, activation if relu else None)
                at += 3 if relu else 2
            else:
                input = apply(module, input) if target is None else module(input, target=target)
                at += 1
            target = None
        return input


class ConvBlock(torch.nn.Module):
    """``activation(norm(conv(x)) + residual)``, called as ``block(x, residual=None, target=None)``.

    With a batch norm and a ReLU it is one kernel in evaluation. In training the norm, the sum and
    the ReLU are one operator, forward and back.

    Args:
        conv: A sparse convolution, which is given the target.
        norm: A module or None. PyTorch's own modules are given the features.
        activation: Likewise.
    """

    def __init__(
        self,
        conv: torch.nn.Module,
        norm: torch.nn.Module | None = None,
        activation: torch.nn.Module | None = None,
    ) -> None:
        super().__init__()
        for name, module in {"conv": conv, "norm": norm, "activation": activation}.items():
            if not isinstance(module, torch.nn.Module | None):
                raise TypeError(f"`{name}` must be a module or None, got {type(module).__name__}.")
            self.add_module(name, module)

    def forward(
        self, x: SparseTensor, residual: SparseTensor | None = None, target: Target = None
    ) -> SparseTensor:
        children: Any = self._modules  # quicker than attributes
        conv, norm, activation = children["conv"], children["norm"], children["activation"]
        if is_plain(conv, _CONVOLUTIONS):
            return conv.convolve(x, target, norm, residual, activation)  # type: ignore[no-any-return]
        x = apply(conv, x) if target is None else conv(x, target=target)
        return finish(x, norm, residual, activation)


class ResidualBlock(torch.nn.Module):
    """``second(first(x), residual=shortcut(x))``: the sum comes before the last activation.

    Args:
        first: Any sparse module, usually a `ConvBlock`.
        second: A `ConvBlock`.
        shortcut: A module for the input, where its channels or cells differ from the output's. If
            `first` changes the cells, the shortcut is given them as its target.
    """

    def __init__(
        self,
        first: torch.nn.Module,
        second: torch.nn.Module,
        shortcut: torch.nn.Module | None = None,
    ) -> None:
        super().__init__()
        for name, module in {"first": first, "second": second, "shortcut": shortcut}.items():
            self.add_module(name, module)

    def forward(self, x: SparseTensor) -> SparseTensor:
        children: Any = self._modules  # quicker than attributes
        hidden, shortcut = children["first"](x), children["shortcut"]
        takes_target = isinstance(shortcut, (Convolution, ConvBlock, Pool, Sequential))
        if takes_target and hidden.cells is not x.cells:
            residual = shortcut(x, target=hidden)
        else:
            residual = apply(shortcut, x)
        return children["second"](hidden, residual=residual)  # type: ignore[no-any-return]
