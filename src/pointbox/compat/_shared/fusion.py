"""Runs a convolution, its batch norm and a ReLU as one kernel, where nothing can come between them.

That is so in a library's own blocks, and in a ``torch.nn.Sequential``. Only layers of exactly the
types declared here qualify. One that is subclassed, patched or hooked is called as it is.

A declared convolution has ``convolve(x, norm, residual, relu)``. A declared norm or ReLU is
PyTorch's own module or holds one, and its ``forward`` unwraps a `Done`.
"""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple, TypeVar

import torch
from torch.nn import Module, Sequential

from pointbox.nn.fusion import is_norm, is_plain, is_relu, own_forwards

_Kind = TypeVar("_Kind", bound=type[Module])

CONVOLUTIONS: dict[type, Any] = {}
NORMS: dict[type, Any] = {}
RELUS: dict[type, Any] = {}
SEQUENCES = own_forwards(Sequential)

_LOOP = SEQUENCES[Sequential].__code__ if SEQUENCES else None
_CALLS = ("_call_impl", "_wrapped_call_impl")  # between a module's caller and its `forward`


class Done(NamedTuple):
    """Tells the next layer of a ``Sequential`` that its work is done, and what to hand on."""

    result: Any


def declared(role: dict[type, Any]) -> Callable[[_Kind], _Kind]:
    """A decorator that enters a class in `CONVOLUTIONS`, `NORMS` or `RELUS`."""

    def declare(kind: _Kind) -> _Kind:
        role.update(own_forwards(kind))
        return kind

    return declare


def run_unit(conv: Any, norm: Any, x: Any, relu: Any = None, residual: Any = None) -> Any:
    """``relu(norm(conv(x)) + residual)``."""
    if (plain := _batch_norm(norm)) is not None and is_plain(conv, CONVOLUTIONS):
        out = conv.convolve(x, plain, residual, fused := _is_relu(relu))
        return out if fused or relu is None else relu(out)
    out = norm(conv(x))
    if residual is not None:
        out += residual
    return out if relu is None else relu(out)


def run_ahead(conv: Any, x: Any) -> Any:
    """A convolution's ``forward``, which does the work of the layers after it in a ``Sequential``.

    These libraries have no container of their own to do it, so the layer looks at its caller.
    """
    if not torch.compiler.is_compiling():
        norm, relu = _next_layers(conv, sys._getframe(1).f_back)
        if (plain := _batch_norm(norm)) is not None and is_plain(conv, CONVOLUTIONS):
            result = Done(conv.convolve(x, plain, None, fused := _is_relu(relu)))
            return Done(result) if fused else result
    return conv.convolve(x)


def _next_layers(layer: Module, caller: FrameType | None) -> list[Any]:
    """The two that are certain to be called next, each on the result of the one before, or None."""
    while caller is not None and caller.f_code.co_name in _CALLS:
        caller = caller.f_back
    if caller is None or caller.f_code is not _LOOP:
        return [None, None]
    names = caller.f_locals
    container = names["self"]
    layers = [*container._modules.values(), None, None]
    in_order = type(container).__iter__ is Sequential.__iter__
    if not (in_order and names.get("module") is layer and layers.count(layer) == 1):
        return [None, None]
    at = layers.index(layer)
    return layers[at + 1 : at + 3]


def _batch_norm(layer: Any) -> Any:
    if not is_plain(layer, NORMS):
        return None
    held = layer._modules.get("bn")
    return layer if held is None else held if is_norm(held) else None


def _is_relu(layer: Any) -> bool:
    if not is_plain(layer, RELUS):
        return False
    held = layer._modules.get("module")
    return held is None or is_relu(held)
