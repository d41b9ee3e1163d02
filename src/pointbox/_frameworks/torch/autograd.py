"""Runs an operator so that autograd and PyTorch's tracers see it.

Plain tensors go straight to their kernel, since the dispatcher would cost more than many kernels
do. Whatever traces or transforms a call gets the registered operator instead.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._core.backend import BACKEND
from ..._core.operator import Backward, Operator, Run
from ..._runtime.gpu.launches import RECORDER
from . import library
from .execution import allocate_and_fill, compute, detach
from .state import (
    PLAIN_OPTIONS,
    PLAIN_TENSORS,
    is_dynamo_compiling,
    is_legacy_batched,
    is_traced,
    is_transformed,
)


def run(operator: Operator, *arguments: Any) -> Sequence[Tensor]:
    if is_dynamo_compiling():
        return library.call(operator, *arguments)
    if RECORDER.get() is not None:
        return allocate_and_fill(operator, *arguments)
    if is_transformed():
        if operator.gradient:
            return _Transformed.apply(operator, *arguments)  # type: ignore[no-any-return,no-untyped-call]
        return library.call(operator, *map(detach, arguments))
    if is_traced() or arguments[0].is_meta:
        return library.call(operator, *arguments)
    wanted = False
    for argument in arguments:
        kind = type(argument)
        if kind in PLAIN_TENSORS:
            wanted = wanted or argument.requires_grad
        elif kind not in PLAIN_OPTIONS:
            return library.call(operator, *arguments)
    if wanted and operator.gradient and torch.is_grad_enabled():
        return _record(operator, *arguments)
    return compute(operator, arguments)


def save(ctx: Any, operator: Operator, arguments: Sequence[Any], results: Sequence[Tensor]) -> None:
    """Keep what a gradient may read. Callers may overwrite the other float results."""
    arrays, options = operator.split(arguments)
    kept = [
        result if at in operator.saves or not result.is_floating_point() else None
        for at, result in enumerate(results)
    ]
    ctx.save_for_backward(*arrays, *kept)
    ctx.set_materialize_grads(False)
    ctx.call = operator, library.tuples(options), BACKEND.get()


def backward(
    ctx: Any, *upstream: Any, run: Run = library.call, first: int = 0
) -> tuple[Tensor | None, ...]:
    """The gradients of the inputs from `first` on, which are the arguments that were passed."""
    operator, options, backend = ctx.call
    if not operator.gradient:
        raise NotImplementedError("pointbox's operators have no second derivatives.")
    saved = ctx.saved_tensors
    arguments, results = operator.join(saved, options), saved[-len(upstream) :]
    if torch.is_grad_enabled():  # a second derivative must then fail, rather than count as zero
        run = _Transformed.apply
    gradients = ()
    passed = ctx.needs_input_grad[first:]
    wanted = *passed, *[False] * (len(arguments) - len(passed))
    if any(gradient is not None for gradient in upstream):
        token = BACKEND.set(backend)  # a device's backward pass runs in another thread
        try:
            gradients = operator.gradient(Backward(run, upstream, arguments, results, wanted))
        finally:
            BACKEND.reset(token)
    return (*gradients, *[None] * len(passed))[: len(passed)]


class _Recorded(torch.autograd.Function):
    """Any operator with a gradient, on plain tensors."""

    @staticmethod
    def forward(ctx: Any, operator: Operator, *arguments: Any) -> tuple[Tensor, ...]:
        results = compute(operator, arguments)
        save(ctx, operator, arguments, results)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> tuple[Tensor | None, ...]:
        # `is_grads_batched` uses an older vmap, which `run` does not look for.
        batched = upstream[0] is not None and is_legacy_batched(upstream[0])
        return None, *backward(ctx, *upstream, run=library.call if batched else run, first=1)


# `Function.apply` first spends microseconds on the transforms that `run` has ruled out.
_record: Run = super(torch.autograd.Function, _Recorded).apply


class _Transformed(torch.autograd.Function):
    """The same in the slower form that ``torch.func`` needs, and registered gradients lack."""

    generate_vmap_rule = True

    @staticmethod
    def forward(operator: Operator, *arguments: Any) -> tuple[Tensor, ...]:
        return library.call(operator, *arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        save(ctx, inputs[0], inputs[1:], output)

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> tuple[Tensor | None, ...]:
        return None, *backward(ctx, *upstream, first=1)
