"""Allocates an operator's results, and runs the kernel that suits its tensors."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from ..._core.backend import BACKEND
from ..._core.memory import check_fits
from ..._core.operator import Backend, Operator
from ..._runtime.gpu import obstacles
from .replay import calls
from .state import without_autocast

DTYPES: dict[Any, Any] = {k: v for k, v in vars(torch).items() if isinstance(v, torch.dtype)}


def backend_of(array: Tensor) -> Backend:
    if BACKEND.get() == "auto":
        if array.is_cuda and _triton_works(array.get_device()):
            return "gpu"
        if array.is_cpu:
            return "cpu"
    return "portable"


@cache
def _triton_works(gpu: int) -> bool:
    card = torch.cuda.get_device_capability(gpu)
    if cause := obstacles.in_card(card) or obstacles.in_triton() or obstacles.in_driver():
        message = f"pointbox runs its slow portable code on this GPU. {cause}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return not cause


def allocate(operator: Operator, arguments: Sequence[Any]) -> Sequence[Tensor]:
    return [
        arguments[0].new_empty(shape, dtype=DTYPES.get(kind, kind))
        for shape, kind in operator.results(*arguments)
    ]


def compute(operator: Operator, arguments: Sequence[Any]) -> Sequence[Tensor]:
    if arguments[0].is_cuda and operator.planned:
        return calls.call(direct(operator), arguments, {})  # type: ignore[no-any-return]
    return allocate_and_fill(operator, *arguments)


@cache
def direct(operator: Operator) -> Callable[..., Sequence[Tensor]]:
    """The one function under which an operator's plans are kept."""
    return partial(allocate_and_fill, operator)


def allocate_and_fill(operator: Operator, *arguments: Any) -> Sequence[Tensor]:
    on_host, place = arguments[0].is_cpu, arguments[0].device
    results, filled = [], False
    for shape, kind in operator.results(*arguments):
        if type(kind) is str:
            kind = DTYPES[kind]
        if on_host:
            check_fits(operator.name, shape, kind.itemsize)
        results.append(torch.empty(*shape, dtype=kind, device=place))
        filled = filled or 0 not in shape
    if filled:
        fill(operator, arguments, results)
    return results


def fill(operator: Operator, arguments: Sequence[Any], results: Sequence[Tensor]) -> None:
    """Run an operator's kernel into contiguous `results`, which must not all be empty.

    It runs in PyTorch's current stream. Other frameworks' GPU arrays come here, as tensors.
    """
    chosen = backend_of(arguments[0])
    if chosen == "gpu":
        operator.kernel(chosen)(*arguments, *results)
    elif chosen == "cpu":
        operator.kernel(chosen)(*map(_for_numba, (*arguments, *results)))
    else:
        with without_autocast():
            operator.kernel(chosen)(*map(detach, (*arguments, *results)))


def detach(value: Any) -> Any:
    return value.detach() if isinstance(value, Tensor) else value


def _for_numba(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return (value.view(torch.uint16) if value.dtype == torch.bfloat16 else value).numpy(force=True)
