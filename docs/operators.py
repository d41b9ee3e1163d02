"""Rewrites the table in reference/operators.md, by calling each function and watching it.

It needs the tests' environment, and uses their calls.
"""

import inspect
import re
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch

import pointbox
from pointbox._core.operator import Operator
from pointbox._frameworks.torch import adapter
from pointbox.onnx._table import TRANSLATIONS

PAGE = Path(__file__).with_name("reference") / "operators.md"
GENERATED = r"(?s)(?<=<!-- generated from the operators -->\n).*(?=<!-- end of generated)"
BACKENDS = {"gpu": "Triton", "cpu": "Numba", "portable": "portable"}
HEADS = ("Function", "Gradients reach", "Back ends", "ONNX", "Fixed shapes")


class Seen(NamedTuple):
    """What one call did."""

    operators: set[Operator]
    reached: set[str]
    """The arguments that got a gradient."""
    waited: bool


def calls():
    """Each function's name, with the arguments of one or more calls."""
    sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
    from every_function import CALLS, inputs

    arrays = inputs("float32")
    for name, leading, options in CALLS:
        yield name, [arrays[each] for each in leading.split()], options
    cells, features = torch.tensor([[0, 0], [0, 1]]), np.ones((2, 1), np.float32)
    halved = pointbox.kernel_map(cells, (2,), 2, stride=2)
    yield "kernel_map", [cells, (2,), 2], {}
    yield "sparse_conv", [features, features[None], halved], {"bias": features[0]}
    yield "sparse_max_pool", [features, halved], {}
    yield "sparse_avg_pool", [features, halved], {}


def observe(function, leading, options):
    given, leaves = inspect.signature(function).bind(*leading, **options).arguments, {}
    for name, value in given.items():
        if isinstance(value, np.ndarray):
            given[name] = torch.tensor(value, requires_grad=value.dtype.kind == "f")
            leaves[name] = given[name]
    with (
        mock.patch.object(Operator, "kernel", autospec=True, side_effect=Operator.kernel) as spy,
        mock.patch.object(adapter, "length", side_effect=adapter.length) as read_length,
    ):
        results = function(**given)
    for result in results if isinstance(results, tuple) else [results]:
        if getattr(result, "requires_grad", False):
            result.sum().backward(retain_graph=True)
    reached = {name for name, leaf in leaves.items() if leaf.grad is not None}
    return Seen({call.args[0] for call in spy.call_args_list}, reached, read_length.called)


def row(name, seen):
    operators = set().union(*(call.operators for call in seen))
    reached = set().union(*(call.reached for call in seen))
    parameters = inspect.signature(getattr(pointbox, name)).parameters
    packages = {operator.results.__module__.rpartition(".")[0] for operator in operators}
    backends = [
        label
        for module, label in BACKENDS.items()
        if all(find_spec(f"{package}.{module}") for package in packages)
    ]
    return (
        f"[`{name}`](api.md#pointbox.{name})",
        ", ".join(f"`{each}`" for each in parameters if each in reached),
        ", ".join(backends) if operators else "The framework's arithmetic",
        "Yes" if all(operator.name in TRANSLATIONS for operator in operators) else "No",
        "No" if any(call.waited for call in seen) else "Yes",
    )


def page():
    found = {}
    with pointbox.backend("portable"):
        for name, leading, options in calls():
            found.setdefault(name, []).append(observe(getattr(pointbox, name), leading, options))
    rows = [HEADS, ["---"] * len(HEADS), *(row(name, found[name]) for name in sorted(found))]
    table = "".join(f"| {' | '.join(cells)} |\n" for cells in rows)
    return re.sub(GENERATED, f"\n{table}\n", PAGE.read_text("utf-8"))


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
