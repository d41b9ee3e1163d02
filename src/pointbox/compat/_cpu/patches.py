"""Gives the CPU to a program that asks PyTorch for CUDA."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_TYPES = ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")
_HISTOGRAMS = (torch.histc, torch.Tensor.histc)  # they take integers only on CUDA
_BEFORE_CUDA = 19  # among the ways to restore a saved tensor, CUDA's has priority 20


def redirect(module: ModuleType) -> None:
    """``torch.cuda.is_available()`` stays false, so that code which asks takes its CPU path."""
    torch.Tensor.cuda = _as_if_moved  # type: ignore[method-assign,assignment]
    torch.UntypedStorage.cuda = torch.TypedStorage.cuda = _stay  # type: ignore[method-assign,assignment]
    vars(torch.cuda).update(
        {f"{name}Tensor": _TensorType(f"{name}Tensor", (), {}) for name in _TYPES},
        current_device=lambda: 0,
        set_device=lambda device: None,
        synchronize=lambda device=None: None,
    )
    torch.serialization.register_package(
        _BEFORE_CUDA, lambda storage: None, lambda storage, at: storage if _is_cuda(at) else None
    )
    _DeviceArguments().__enter__()  # type: ignore[no-untyped-call]
    nodes = torch.autograd.function.BackwardCFunction
    nodes.apply = _redirected(nodes.apply)  # type: ignore[method-assign]


def _redirected(backward: Callable[..., Any]) -> Callable[..., Any]:
    """A mode is off during the calls that it handles, and so throughout a backward pass."""

    def apply(*arguments: Any) -> Any:
        with _DeviceArguments():
            return backward(*arguments)

    return apply


class _TensorType(type):
    """Acts as the CPU's type of the same name. mmengine needs the two to be distinct."""

    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        return getattr(torch, cls.__name__)(*arguments, **options | {"device": "cpu"})

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, getattr(torch, cls.__name__))


def _stay(storage: Any, *arguments: Any, **options: Any) -> Any:
    return storage


def _as_if_moved(tensor: torch.Tensor, *arguments: Any, **options: Any) -> torch.Tensor:
    """A move to a GPU closes the gaps in a slice, and programs then `view` it."""
    return tensor if tensor.layout != torch.strided or tensor.is_contiguous() else tensor.clone()


def _is_cuda(device: object) -> bool:
    """A bare number names a GPU too."""
    named = isinstance(device, str | torch.device) and str(device).startswith("cuda")
    return named or type(device) is int


class _DeviceArguments(TorchFunctionMode):
    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        arguments: Sequence[Any] = (),
        options: dict[str, Any] | None = None,
    ) -> Any:
        options = options or {}
        if function is torch.Tensor.get_device:  # programs pass it on as `device`, which -1 is not
            return 0
        if _is_cuda(options.get("device")):
            options = options | {"device": "cpu"}
        if function is torch.Tensor.to and len(arguments) > 1 and _is_cuda(arguments[1]):
            arguments = (_as_if_moved(arguments[0]), "cpu", *arguments[2:])
        if function is torch.Tensor.type and isinstance(arguments[-1], _TensorType):
            arguments = (arguments[0], f"torch.{arguments[-1].__name__}")
        if function in _HISTOGRAMS and arguments and not arguments[0].is_floating_point():
            counts = function(arguments[0].double(), *arguments[1:], **options)
            return counts.to(arguments[0].dtype)
        return function(*arguments, **options)
