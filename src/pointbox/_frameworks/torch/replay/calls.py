"""Finds the plan for a call on CUDA tensors, or records it. `recorder` explains plans."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, is_grad_enabled

from ...._core.backend import BACKEND
from ...._runtime.gpu.launches import RECORDER, current_device
from ..state import PLAIN_OPTIONS, PLAIN_TENSORS, is_traced, is_transformed
from .guards import guarded
from .recorder import Plan, Recorder


class Known:
    """A call that has a plan. `attempt` gives the result of one like it, and None for any other."""

    def __init__(self, attempt: Callable[[Sequence[Any], dict[str, Any]], Any]) -> None:
        self.attempt = attempt
        self.following = self  # what came next last time: a model repeats its calls in one order


LATEST: dict[Callable[..., Any], Known] = {}
"""Each function's latest call with a plan."""


# Scans differ in size on every frame. So a call is recorded only once the calls before it have lost
# as much time as recording takes, and the table is emptied when it is full.
_UNRECORDED_CALLS = 16
_MOST_PLANS = 2048
_PLANS: dict[tuple[Any, ...], tuple[Plan, Known] | int | None] = {}
"""A call's plan, or how often it has come so far, or None if it can have no plan."""


def forget() -> None:
    _PLANS.clear()
    LATEST.clear()


def replay(function: Callable[..., Any], arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    """The result of the call, if it is the one that is expected next. Otherwise None."""
    if (latest := LATEST.get(function)) is None:
        return None
    expected = latest.following
    result = expected.attempt(arguments, options)
    if result is not None:
        LATEST[function] = expected
    return result


def call(function: Callable[..., Any], arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    """``function(*arguments, **options)``, on a GPU, by its plan if it has one."""
    if (result := replay(function, arguments, options)) is not None:
        return result
    if is_transformed() or is_traced():
        return function(*arguments, **options)
    key: tuple[Any, ...] = (function, current_device(), BACKEND.get(), *options)
    addresses = []
    for value in (*arguments, *options.values()) if options else arguments:
        kind = type(value)
        if kind in PLAIN_TENSORS and not (value.requires_grad and is_grad_enabled()):
            layout = value.is_contiguous() or value.stride()
            key += value.dtype, value.shape, layout, value.get_device()
            addresses.append(value.data_ptr())
        elif kind in PLAIN_OPTIONS:
            key += kind, repr(value) if kind is tuple else value  # 1, 1.0 and True are equal
        else:
            return function(*arguments, **options)
    found = _PLANS.get(key, 0)
    if isinstance(found, tuple):
        repeat, known = found
        LATEST.get(function, known).following = LATEST[function] = known
        return repeat(*addresses)
    if found == _UNRECORDED_CALLS:
        result, plan = _record(function, arguments, options)
        _PLANS[key] = plan and (plan, Known(guarded(plan, arguments, options)))
        return result
    if found is None:
        return function(*arguments, **options)
    if len(_PLANS) >= _MOST_PLANS:
        forget()
    _PLANS[key] = found + 1
    token = RECORDER.set(False)  # its operators need no checks or plans of their own
    try:
        return function(*arguments, **options)
    finally:
        RECORDER.reset(token)


def _record(
    function: Callable[..., Any], arguments: Sequence[Any], options: dict[str, Any]
) -> tuple[Any, Plan | None]:
    # A tensor that is passed twice may be two tensors in a later call.
    values = [v.detach() if isinstance(v, Tensor) else v for v in (*arguments, *options.values())]
    inputs = [value for value in values if isinstance(value, Tensor)]
    named = dict(zip(options, values[len(arguments) :], strict=True))
    result, plan = Recorder(inputs).record(lambda: function(*values[: len(arguments)], **named))
    return result, plan if inputs[0].get_device() == current_device() else None
