"""Gives PyTorch's exporter each operator's translation: the function of its name in a family.

A translation takes the operator's arguments and returns its results. It sees halves as float32 and
int32 as int64, and its results are cast to the types that the operator declares.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import onnx_ir as ir
import torch
from onnxscript import evaluator, opset18

from .._core.operator import OPERATORS, Operator
from .._frameworks.torch import adapter as _adapter  # noqa: F401  # it registers the operators
from . import _boxes, _gathering, _kernel_maps, _neighbours, _pooling, _sampling, _sparse, _voxels
from . import _xp as xp
from ._graph import Value, recording
from ._optimizer import keep_small_constants

_FAMILIES = _boxes, _gathering, _kernel_maps, _neighbours, _pooling, _sampling, _sparse, _voxels
_WIDER = {"float16": xp.float32, "bfloat16": xp.float32, "int32": xp.int64}
_CURES = {
    "backward": "Gradients cannot be exported. Export the model's forward pass alone.",
    "pairs": "Use `pointbox.ball_query`, whose results have fixed shapes, for `radius_pairs`.",
}

TRANSLATIONS = {
    name: getattr(family, name)
    for name in OPERATORS
    for family in _FAMILIES
    if hasattr(family, name)
}


def table() -> dict[Any, Callable[..., Any]]:
    keep_small_constants()
    return {
        getattr(torch.ops.pointbox, name).default: _for_exporter(operator)
        for name, operator in OPERATORS.items()
    }


def _for_exporter(operator: Operator) -> Callable[..., Any]:
    def translate(*given: Any, **named: Any) -> Any:
        bound = operator.signature.bind(*given, **named)
        bound.apply_defaults()
        arguments = bound.args
        if operator.name not in TRANSLATIONS:
            cure = _CURES.get(operator.name.rpartition("_")[2], "Run it outside the model.")
            raise NotImplementedError(f"pointbox::{operator.name} has no ONNX translation. {cure}")
        with recording() as nodes:
            results = TRANSLATIONS[operator.name](*map(_adopt, arguments))
            declared = operator.results(*map(_example, arguments))
            results = [xp.astype(r, kind) for r, (_, kind) in zip(results, declared, strict=True)]
        # The exporter's own way to add a node cannot make a Loop with several results.
        evaluator.default().nodes.extend(nodes)  # type: ignore[attr-defined]
        outputs = [opset18.Identity(result.value) for result in results]
        return outputs[0] if len(outputs) == 1 else outputs

    translate.__name__ = translate.__qualname__ = operator.name
    return translate


def _adopt(argument: Any) -> Any:
    """An array or a dynamic size as a `Value`, and any other option as it is."""
    if isinstance(argument, (list, tuple)):
        return tuple(map(_adopt, argument))
    if not isinstance(argument, ir.Value):
        return argument
    assert argument.dtype is not None
    assert argument.shape is not None
    array = Value(argument, argument.dtype.numpy(), len(argument.shape))
    if array.dtype.name not in _WIDER:
        return array
    wide = xp.astype(array, _WIDER[array.dtype.name])
    wide.value.shape = argument.shape.copy()
    return wide


def _example(argument: Any) -> Any:
    """What stands for an argument when only the results' types matter."""
    if isinstance(argument, (list, tuple)):
        return tuple(map(_example, argument))
    if not isinstance(argument, ir.Value):
        return argument
    if not argument.shape or argument.dtype is None:
        return 1
    return SimpleNamespace(shape=(1,) * len(argument.shape), dtype=argument.dtype.numpy())
