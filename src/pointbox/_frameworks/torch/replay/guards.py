"""Tells quickly whether a call is like one that has a plan.

Reading each tensor's type, shape and device takes longer in Python than allocating the result does.
PyTorch has a check that compares all that in C++. It overlooks some dispatch modes, so those are
asked for apart. Its name is private: without it, no call is recognised here.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ...._core.backend import BACKEND
from ...._runtime.gpu.launches import current_device
from ...._runtime.gpu.memory import DYNAMO_HELPERS
from ..state import is_traced, is_transformed
from .recorder import Plan

TensorGuards = getattr(DYNAMO_HELPERS, "TensorGuards", None)

Attempt: TypeAlias = Callable[[Sequence[Any], dict[str, Any]], Any]
"""Takes a call's arguments and options. Gives its result, or None if the plan is not for it."""


def guarded(plan: Plan, arguments: Sequence[Any], options: dict[str, Any]) -> Attempt:
    """A plan for calls like this one, which is on plain tensors and is not being traced."""
    if TensorGuards is None:
        return lambda arguments, options: None
    values = {f"value{at}": value for at, value in enumerate((*arguments, *options.values()))}
    tensors = {name: value for name, value in values.items() if isinstance(value, Tensor)}
    guards = TensorGuards(*tensors.values(), dynamic_dims_sizes=None, dynamic_dims_strides=None)
    names: dict[str, Any] = {"plan": plan, "match": guards.check, "backend": BACKEND.get}
    names |= {"is_traced": is_traced, "is_transformed": is_transformed}
    conditions = ["not is_traced()", "not is_transformed()", f"backend() == {BACKEND.get()!r}"]
    conditions += [f"match({', '.join(tensors)})"]
    if any(tensor.requires_grad for tensor in tensors.values()):
        names["has_gradients"] = torch.is_grad_enabled
        conditions += ["not has_gradients()"]
    if torch.cuda.device_count() > 1:
        names["device"] = current_device
        conditions += [f"device() == {current_device()}"]
    for name in values.keys() - tensors.keys():  # 1, 1.0 and True are equal
        kind = type(values[name])
        names[f"type_of_{name}"] = kind
        names[f"old_{name}"] = repr(values[name]) if kind is tuple else values[name]
        new = f"repr({name})" if kind is tuple else name
        conditions += [f"type({name}) is type_of_{name} and {new} == old_{name}"]
    named = f"[*options] == {[*options]}" if options else "not options"
    given = "*arguments, *options.values()" if options else "arguments"
    addresses = ", ".join(f"{name}.data_ptr()" for name in tensors)
    source = f"""def attempt(arguments, options):
        if len(arguments) == {len(arguments)} and {named}:
            {", ".join(values)}, = {given}
            if {" and ".join(conditions)}:
                return plan({addresses})"""
    exec(source, names)
    return names["attempt"]  # type: ignore[no-any-return]
