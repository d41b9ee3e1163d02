"""Operators that saved programs name, and that have since been merged into others.

Each keeps its released schema, and decomposes into a call of the merged operator. So it has that
operator's gradient, and compiles and exports to ONNX as that one does.
"""

from collections.abc import Callable
from typing import Any

import torch

_ops = torch.ops.pointbox

RETIRED: dict[str, Callable[..., Any]] = {
    "first_grown_box(Tensor points, Tensor boxes, Tensor? lengths, float margin) -> Tensor": (
        lambda points, boxes, lengths, margin: _ops.first_box(points, boxes, lengths, margin)
    ),
    "all_grown_boxes(Tensor points, Tensor boxes, Tensor? lengths, float margin) -> Tensor": (
        lambda points, boxes, lengths, margin: _ops.all_boxes(points, boxes, lengths, margin)
    ),
    "suppress_by_rules(Tensor boxes, Tensor scores, Tensor? labels, Tensor? lengths, "
    "float threshold, float[] thresholds, bool cut, float score_threshold, str measure, "
    "SymInt max_keep) -> (Tensor, Tensor)": (
        lambda boxes, scores, labels, lengths, threshold, each, cut, least, measure, max_keep: (
            _ops.suppress_boxes(
                boxes, scores, labels, lengths, threshold, measure, max_keep, each, cut, least
            )
        )
    ),
    "convolve_rows_normalized(Tensor features, Tensor weight, Tensor table, Tensor? bias, "
    "Tensor mean, Tensor variance, Tensor? gain, Tensor? shift, float epsilon, bool relu) "
    "-> Tensor": (
        lambda features, weight, table, bias, mean, variance, gain, shift, epsilon, relu: (
            _ops.convolve_rows(
                features,
                weight,
                table,
                bias,
                False,
                mean,
                variance,
                gain,
                shift,
                None,
                epsilon,
                relu,
            )
        )
    ),
    "convolve_rows_residual(Tensor skip, Tensor features, Tensor weight, Tensor table, "
    "Tensor? bias, Tensor mean, Tensor variance, Tensor? gain, Tensor? shift, float epsilon, "
    "bool relu) -> Tensor": (
        lambda skip, features, weight, table, bias, mean, variance, gain, shift, epsilon, relu: (
            _ops.convolve_rows(
                features,
                weight,
                table,
                bias,
                False,
                mean,
                variance,
                gain,
                shift,
                skip,
                epsilon,
                relu,
            )
        )
    ),
}
"""Each released schema, and a function of its arguments that gives its results."""
