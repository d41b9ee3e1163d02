"""Registers an operator with PyTorch's dispatcher, from its declaration alone.

Saved programs name these operators, so a released schema may only gain last arguments that have
defaults. The dispatcher leaves out the last arguments of a call if they equal their defaults.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from inspect import Parameter
from typing import Any, get_args

import torch
from torch import Tensor

from ..._core.operator import Array, Int32, Operator
from .execution import allocate, compute, direct
from .onnx import name_the_cure
from .replay.calls import replay
from .state import PLAIN_OPTIONS, PLAIN_TENSORS, is_legacy_batched, is_traced, is_transformed

_LIBRARY = torch.library.Library("pointbox", "DEF")  # type: ignore[no-untyped-call]
_TYPES = {
    Array: "Tensor",
    Array | None: "Tensor?",
    Int32: "Tensor",
    Int32 | None: "Tensor?",
    int: "SymInt",
    float: "float",
    bool: "bool",
    str: "str",
    tuple[int, ...]: "SymInt[]",
    tuple[float, ...]: "float[]",
}
_OPTIONS = PLAIN_OPTIONS | {list}
_OVERLOADS: dict[str, Any] = {}


def register(
    operator: Operator,
    save: Callable[[Any, Operator, Sequence[Any], Sequence[Tensor]], None],
    backward: Callable[..., tuple[Tensor | None, ...]],
) -> None:
    """Define ``torch.ops.pointbox.<name>`` on every device, with its fake, gradient and vmap."""
    _LIBRARY.define(_schema(operator), tags=[torch.Tag.pt2_compliant_tag])  # type: ignore[no-untyped-call]
    overload = _OVERLOADS[operator.name] = getattr(torch.ops.pointbox, operator.name).default

    def kernel(*arguments: Any) -> Any:
        return _pack(compute(operator, operator.complete(tuples(arguments))))

    def fake(*arguments: Any) -> Any:
        name_the_cure()
        return _pack(allocate(operator, operator.complete(tuples(arguments))))

    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        results = _unpack(output)
        if operator.gradient:
            save(ctx, operator, inputs, results)
        else:
            ctx.mark_non_differentiable(*results)

    _LIBRARY.impl(overload, kernel, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    torch.library.register_fake(overload, fake, lib=_LIBRARY)
    torch.library.register_autograd(overload, backward, setup_context=setup_context, lib=_LIBRARY)
    if hasattr(torch.library, "register_vmap"):  # PyTorch 2.4 loops over the mapped axis instead
        torch.library.register_vmap(overload, partial(_vmap, operator), lib=_LIBRARY)
    if hasattr(overload, "_op"):
        _skip_dispatcher(overload, kernel, operator)


def register_retired(schema: str, function: Callable[..., Any]) -> None:
    """Define an operator that only saved programs name, as a decomposition into others."""
    name = _LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])  # type: ignore[no-untyped-call]
    _LIBRARY.impl(name, function, "CompositeImplicitAutograd")  # type: ignore[no-untyped-call]


def _skip_dispatcher(overload: Any, kernel: Callable[..., Any], operator: Operator) -> None:
    """Let compiled code, which calls with gradients off, take the shortcut that eager calls take.

    The dispatcher would go between C++ and Python four times, which takes longer than many kernels.
    """
    dispatch, key = overload._op, direct(operator)
    required = operator.defaults.count(Parameter.empty)

    def shortcut(*arguments: Any, **named: Any) -> Any:
        if len(arguments) >= required and not named:
            if (results := replay(key, operator.complete(arguments), named)) is not None:
                return _pack(results)
            if _is_plain_on_gpu(arguments):
                return kernel(*arguments)
        return dispatch(*arguments, **named)

    overload._op = shortcut


def _is_plain_on_gpu(arguments: Sequence[Any]) -> bool:
    if torch.is_grad_enabled() or is_transformed() or is_traced():
        return False
    for argument in arguments:
        kind = type(argument)
        if kind not in PLAIN_TENSORS:
            if kind not in _OPTIONS:
                return False
        elif not argument.is_cuda or is_legacy_batched(argument):  # as in `is_grads_batched`
            return False
    return True


def call(operator: Operator, *arguments: Any) -> tuple[Tensor, ...]:
    """Run an operator through the dispatcher."""
    return _unpack(_OVERLOADS[operator.name](*arguments))


def tuples(arguments: Iterable[Any]) -> list[Any]:
    """The arguments with their tuples, which the dispatcher turns into lists."""
    return [tuple(value) if type(value) is list else value for value in arguments]


def _schema(operator: Operator) -> str:
    signature = operator.signature
    parameters = map(_declaration, signature.parameters.values())
    results = ["Tensor"] * len(get_args(signature.return_annotation))
    return f"{operator.name}({', '.join(parameters)}) -> ({', '.join(results)})"


def _declaration(parameter: Parameter) -> str:
    declared, default = f"{_TYPES[parameter.annotation]} {parameter.name}", parameter.default
    if default is Parameter.empty:
        return declared
    return f"{declared}={json.dumps(default) if isinstance(default, str | tuple) else default}"


def _vmap(operator: Operator, info: Any, axes: Sequence[int | None], *arguments: Any) -> Any:
    """Fold the mapped axis into the batch, or loop over it if there is none."""
    size = info.batch_size
    stacked = [
        (a.expand(size, *a.shape) if axis is None else a.movedim(axis, 0))
        if isinstance(a, Tensor)
        else a
        for a, axis in zip(arguments, axes, strict=True)
    ]
    if operator.flat:
        entries = [[a[at] if isinstance(a, Tensor) else a for a in stacked] for at in range(size)]
        each = zip(*[call(operator, *entry) for entry in entries], strict=True)
        whole = [*map(torch.stack, each)]
        return _pack(whole), _pack([0] * len(whole))
    results = call(operator, *[a.flatten(0, 1) if isinstance(a, Tensor) else a for a in stacked])
    unfolded = [torch.unflatten(result, 0, stacked[0].shape[:2]) for result in results]
    return _pack(unfolded), _pack([0] * len(results))


def _pack(results: Sequence[Any]) -> Any:
    """The dispatcher takes and gives a lone result bare."""
    return results[0] if len(results) == 1 else tuple(results)


def _unpack(output: Any) -> tuple[Tensor, ...]:
    return tuple(output) if isinstance(output, (tuple, list)) else (output,)
