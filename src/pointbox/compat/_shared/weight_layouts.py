"""Lets mmdetection3d load a sparse model's weights whichever library's layers trained them.

mmcv's weights are ``(*kernel, Cin, Cout)``, and spconv's ``(Cout, *kernel, Cin)``. mmdetection3d
converts only towards spconv, and only by a version number that a rewritten checkpoint has lost.
Otherwise it logs a mismatch and keeps the random weights.
"""

from importlib import import_module
from types import ModuleType
from typing import Any

from torch import Tensor, nn

_SPCONV = 2  # the version that mmdetection3d gives spconv's layers


def load_either_layout(module: ModuleType) -> None:
    """Patch the layers that ``mmdet3d.models.layers.spconv`` has chosen."""
    layers = import_module("spconv.pytorch" if module.IS_SPCONV2_AVAILABLE else "mmcv.ops")
    layers.SparseModule._load_from_state_dict = _load


def _load(
    layer: Any, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *reports: Any
) -> None:
    key = f"{prefix}weight"
    if key in state and hasattr(layer, "subm") and hasattr(layer, "weight"):
        state[key] = _in_layout_of(layer, state[key], metadata.get("version", layer._version))
    nn.Module._load_from_state_dict(layer, state, prefix, metadata, *reports)


def _in_layout_of(layer: Any, weight: Tensor, version: int) -> Tensor:
    """The shape tells the layouts apart. The saved `version` does where all its sizes are equal."""
    shape = layer.weight.shape
    moved = weight.movedim(-1, 0) if layer._version == _SPCONV else weight.movedim(0, -1)
    if moved.shape != shape or (weight.shape == shape and version == layer._version):
        return weight
    # Both libraries read a pointwise layer's memory as (Cin, Cout), whatever its shape says.
    pointwise = max(layer.kernel_size) == 1 and (layer.subm or max(layer.stride) == 1)
    return weight.reshape(shape) if pointwise else moved
