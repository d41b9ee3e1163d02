"""What PyTorch is doing around a call, as far as sparse layers must know."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache, wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from .._core.operator import Operator
from .._frameworks.torch.adapter import run
from .._frameworks.torch.state import PLAIN_TENSORS, is_transformed

_Function = TypeVar("_Function", bound=Callable[..., Any])

is_compiling = torch.compiler.is_compiling


def memoized(function: _Function) -> _Function:
    """A decorator for arithmetic on sizes, which a layer would otherwise repeat on every call."""
    cached = lru_cache(1024)(function)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        return function(*arguments) if is_compiling() else cached(*arguments)

    return cast(_Function, call)


def is_capturing(tensor: Tensor) -> bool:
    """Whether work on this tensor goes into a CUDA graph."""
    return not is_compiling() and tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def is_readable(tensor: Tensor) -> bool:
    """Whether the host may read a tensor's values, and nothing would keep them as constants."""
    if is_compiling() or type(tensor) not in PLAIN_TENSORS or tensor.is_meta:
        return False
    return not (torch.jit.is_tracing() or is_capturing(tensor))  # type: ignore[attr-defined,no-untyped-call]


def needs_gradient(*tensors: Tensor | None) -> bool:
    """Whether a result of these tensors will be differentiated, backward or forward."""
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    return not is_compiling() and is_transformed()


def keeping() -> AbstractContextManager[Any]:
    """A block that makes tensors for a cache, which a later training step must be able to save."""
    if is_compiling() or not torch.is_inference_mode_enabled():
        return nullcontext()
    return torch.inference_mode(False)


def run_to_keep(operator: Operator, *arguments: Any) -> Sequence[Tensor]:
    with keeping():
        return run(operator, *arguments)
