"""Keeps the exporter's optimiser from dropping small constants.

ONNX Script removes ``x + 0``, ``x - 0``, ``x * 1`` and ``x / 1``, and takes 1e-8 for 0 and 1.00001
for 1. PointNet++'s ``1 / (distances + 1e-8)`` would then divide by zero. It has no public setting.
"""

from functools import cache

import numpy as np
import onnx_ir as ir
import onnxscript
from onnxscript import optimizer, rewriter

from ._graph import OPSET


@cache
def keep_small_constants() -> None:
    """Make its default rules match constants exactly, for the rest of the process."""
    for rule in getattr(rewriter, "_DEFAULT_REWRITE_RULES", ()):
        for node in getattr(rule, "_target_pattern", ()):
            for value in node.inputs:
                if hasattr(value, "_abs_tol"):
                    value._abs_tol = value._rel_tol = 0.0
    if _drops_epsilon():
        raise ImportError(
            f"onnxscript {onnxscript.__version__} would drop `+ 1e-8` from the model. "
            f"Install onnxscript 0.7, or upgrade pointbox."
        )


def _drops_epsilon() -> bool:
    x = ir.val("x", ir.DataType.FLOAT, [2])
    epsilon = ir.node("Constant", [], {"value": ir.tensor(np.array(1e-8, np.float32))})
    total = ir.node("Add", [x, *epsilon.outputs])
    graph = ir.Graph([x], total.outputs, nodes=[epsilon, total], opset_imports={"": OPSET})
    optimizer.optimize(ir.Model(graph, ir_version=10))
    return all(node.op_type != "Add" for node in graph)
