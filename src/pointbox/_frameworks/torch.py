"""PyTorch tensors, on any device."""

import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from .._core.backend import BACKEND
from .._core.memory import check_fits
from .._core.operator import Array, Flavour, Operator

NAME = "PyTorch"
xp = torch

_DTYPES = {name: value for name, value in vars(torch).items() if isinstance(value, torch.dtype)}
_NAMES = {value: str(value).removeprefix("torch.") for value in _DTYPES.values()}


def adopt(value: Tensor) -> Tensor:
    return value


def dtype(array: Tensor) -> str:
    return _NAMES[array.dtype]


def device(array: Tensor) -> torch.device:
    return array.device


def cast(array: Tensor, dtype: str) -> Tensor:
    return array.to(_DTYPES[dtype])


def upload(values: Array, like: Tensor) -> Tensor:
    return torch.tensor(values).to(like.device, non_blocking=True)


def flavour(array: Tensor) -> Flavour:
    if BACKEND.get() == "auto":
        if array.is_cuda and _triton_works():
            return "gpu"
        if array.is_cpu:
            return "cpu"
    return "portable"


@cache
def _triton_works() -> bool:
    try:
        from triton.runtime import driver

        driver.active.get_current_target()  # builds Triton's C helpers
    except Exception as error:
        warnings.warn(
            f"pointbox runs its slow portable code on this GPU, because Triton does not work: "
            f"{error!r}. Install Triton (`pip install triton`), a C compiler and Python's headers "
            f"(`apt install gcc python3-dev`).",
            RuntimeWarning,
            stacklevel=2,
        )
        return False
    return True


def run(operator: Operator, *arguments: Any) -> Sequence[Tensor]:
    if operator.gradient and torch.is_grad_enabled():
        for argument in arguments:
            if isinstance(argument, Tensor) and argument.requires_grad:
                return _Recorded.apply(operator, *arguments)  # type: ignore[no-any-return,no-untyped-call]
    return _compute(operator, arguments)


def _compute(operator: Operator, arguments: Sequence[Any]) -> Sequence[Tensor]:
    first = arguments[0]
    results, filled = [], False
    for shape, kind in operator.results(*arguments):
        kind = _DTYPES.get(kind, kind)
        if first.is_cpu:
            check_fits(operator.name, shape, kind.itemsize)
        results.append(first.new_empty(shape, dtype=kind))
        filled = filled or 0 not in shape
    if filled:
        fill(operator, arguments, results)
    return results


def fill(operator: Operator, arguments: Sequence[Any], results: Sequence[Tensor]) -> None:
    """Run an operator's kernel into contiguous `results`, which must not all be empty.

    It runs in PyTorch's current stream. Other frameworks' GPU arrays come here, as tensors.
    """
    chosen = flavour(arguments[0])
    if chosen == "gpu":
        operator.kernel(chosen)(*arguments, *results)
    else:
        convert = _for_numba if chosen == "cpu" else _detach
        operator.kernel(chosen)(*map(convert, (*arguments, *results)))


def _detach(value: Any) -> Any:
    return value.detach() if isinstance(value, Tensor) and value.requires_grad else value


def _for_numba(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return (value.view(torch.uint16) if value.dtype == torch.bfloat16 else value).numpy(force=True)


class _Recorded(torch.autograd.Function):
    """Any operator with a gradient."""

    @staticmethod
    def forward(ctx: Any, operator: Operator, *arguments: Any) -> tuple[Tensor, ...]:
        results = _compute(operator, arguments)
        ctx.operator = operator
        ctx.options = [a for a in arguments if a is not None and not isinstance(a, Tensor)]
        ctx.save_for_backward(*arguments[: len(arguments) - len(ctx.options)], *results)
        return tuple(results)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        arguments, results = (*saved[: -len(upstream)], *ctx.options), saved[-len(upstream) :]
        gradients = ctx.operator.gradient(run, upstream, arguments, results)
        return None, *gradients, *[None] * (len(arguments) - len(gradients))


def trim(array: Tensor, count: Tensor, advice: str) -> Tensor:
    return array[: count.item()]
