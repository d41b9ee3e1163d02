"""Gives mmdetection3d's PV-RCNN its rows in no spatial order, as spconv does on a GPU.

That model takes the first rows in each ball. spconv's come out of a hash table, so trained weights
expect a random sample of the ball. Sorted rows would give them its lowest layer of cells.
"""

from functools import wraps
from importlib import import_module
from types import ModuleType
from typing import Any

import torch

from .tensor import SparseConvTensor

_LEVELS = "multi_scale_3d_feats"


def shuffle_levels(module: ModuleType) -> None:
    """Patch `VoxelSetAbstraction`. Its first level has passed through no strided layer."""
    forward = module.VoxelSetAbstraction.forward

    @wraps(forward)
    def on_shuffled(self: Any, batch_inputs_dict: Any, feats_dict: Any, *a: Any, **k: Any) -> Any:
        first, *strided = feats_dict.get(_LEVELS) or [None]
        if isinstance(first, SparseConvTensor) and _uses_hash_table():
            levels = [first, *(shuffled(level, self.training) for level in strided)]
            feats_dict = {**feats_dict, _LEVELS: levels}
        return forward(self, batch_inputs_dict, feats_dict, *a, **k)

    module.VoxelSetAbstraction.forward = on_shuffled


def shuffled(x: SparseConvTensor, random: bool) -> SparseConvTensor:
    """With each batch entry's rows together: at `random`, or by a hash of their cells."""
    bits = x.keys() % x.spatial_size
    if random:
        bits = torch.randint_like(bits, 2**31)
    for factor in (0x2C1B3C6D, 0x297A2D39):
        bits = (bits ^ (bits >> 15)) * factor & 0xFFFFFFFF
    entries = x.indices[:, 0].long() & 0x7FFFFFFF  # padding stays last
    return x.select_by_index((entries << 32 | bits).argsort(stable=True))


def _uses_hash_table() -> bool:
    """With this setting off, as OpenPCDet has it, spconv sorts too."""
    return bool(import_module("spconv.constants").SPCONV_USE_DIRECT_TABLE)
