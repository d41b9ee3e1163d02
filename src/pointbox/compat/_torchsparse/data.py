"""``torchsparse.utils``: quantizing and collating."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._shared.sparse import Sizes, as_sizes, ravel_hash
from .tensor import BaseTensor, TensorT


def make_ntuple(x: Any, ndim: int) -> Sizes:
    return as_sizes("x", x, ndim, -(2**31))


def make_tensor(x: Sequence[int], dtype: torch.dtype, device: Any) -> Tensor:
    return torch.tensor(x, dtype=dtype, device=device)


def make_divisible(x: int, divisor: int) -> int:
    return x + -x % divisor


def quantize(
    coords: Any, voxel_size: Any, from_zero: bool, return_index: bool, return_inverse: bool
) -> Any:
    """The distinct floored rows, sorted, and what is asked of their first rows and the inverse."""
    sizes = np.asarray(voxel_size, np.float64)
    if sizes.shape not in ((), (3,)) or not (sizes > 0).all():
        raise ValueError(f"`voxel_size` must be one positive number or three, got {voxel_size}.")
    places = np.floor(np.asarray(coords) / np.broadcast_to(sizes, 3))
    if not (np.abs(places) < 2**31).all():
        raise ValueError("`coords` must be finite, and within 2^31 voxels of zero.")
    cells = places.astype(np.int32)
    if from_zero and len(cells):
        cells -= cells.min(0)
    _, index, inverse = np.unique(ravel_hash(cells), return_index=True, return_inverse=True)
    found = [cells[index], *[index] * return_index, *[inverse] * return_inverse]
    return found[0] if len(found) == 1 else found


def collate(kind: Callable[..., TensorT], inputs: Sequence[TensorT]) -> TensorT:
    """One tensor of a `kind`, from samples whose coordinates have no batch index."""
    if len(strides := {x.stride for x in inputs}) != 1:
        raise ValueError(f"Samples to collate must have one stride, got {sorted(strides)}.")
    side = (1, 0) if inputs[0].axes.start else (0, 1)
    coords = [
        torch.nn.functional.pad(torch.as_tensor(x.coords), side, value=batch_index)
        for batch_index, x in enumerate(inputs)
    ]
    feats = torch.cat([torch.as_tensor(x.feats) for x in inputs])
    return kind(feats, torch.cat(coords), inputs[0].stride)


def collate_fields(kind: Callable[..., BaseTensor], inputs: Sequence[Any]) -> Any:
    """Dictionaries are collated key by key. Arrays are stacked, and other values listed."""

    def field(values: list[Any]) -> Any:
        if isinstance(values[0], (np.ndarray, Tensor)):
            return torch.stack([torch.as_tensor(value) for value in values])
        if isinstance(values[0], BaseTensor):
            return collate(kind, values)
        return collate_fields(kind, values)

    if not isinstance(inputs[0], dict):
        return inputs
    return {name: field([sample[name] for sample in inputs]) for name in inputs[0]}
