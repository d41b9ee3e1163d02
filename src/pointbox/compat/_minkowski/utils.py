"""``MinkowskiEngine.utils``: quantizing, collating and initializing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import pointbox
from pointbox import nn

from .._shared import checks
from .._shared.sparse import ravel_hash
from .manager import first_appearances, floored

__all__ = [
    "SparseCollation",
    "batch_sparse_collate",
    "batched_coordinates",
    "fnv_hash_vec",
    "kaiming_normal_",
    "ravel_hash_vec",
    "sparse_collate",
    "sparse_quantize",
]


def sparse_quantize(
    coordinates: Any,
    features: Any = None,
    labels: Any = None,
    ignore_label: int = -100,
    return_index: bool = False,
    return_inverse: bool = False,
    return_maps_only: bool = False,
    quantization_size: Any = None,
    device: Any = "cpu",
) -> Any:
    """The distinct floored rows, then what is asked of their features, labels, index and inverse.

    Cells come as they first appear, and one whose labels differ gets `ignore_label`. Without
    labels, the cells and the maps are tensors, even for NumPy input.
    """
    points = _as_tensor(coordinates)
    if points.ndim != 2 or not 1 <= points.shape[1] <= 5:
        raise ValueError(f"`coordinates` must have 1 to 5 columns, got {tuple(points.shape)}.")
    for name, values in {"features": features, "labels": labels}.items():
        if values is not None and len(values) != len(points):
            raise ValueError(f"`{name}` must have {len(points)} rows, got {len(values)}.")
    if quantization_size is not None:
        points = _divided(coordinates, quantization_size)
    cells = floored(points).int().to(device if labels is None else points.device)
    index, inverse = first_appearances(_as_set(cells))
    if return_maps_only:
        return (index, inverse) if return_inverse else index

    def given_back(values: Tensor) -> Any:
        return values if labels is None or isinstance(coordinates, Tensor) else values.numpy()

    found = [given_back(cells[index])]
    if features is not None:
        place = isinstance(features, Tensor)
        found.append(features[index.to(features.device) if place else index.cpu().numpy()])
    if labels is not None:
        every = _as_tensor(labels).to(cells.device)
        kept = every[index]
        differs = (every != kept[inverse]).reshape(len(every), kept[:1].numel() or 1)
        mixed = pointbox.scatter_points(differs.int(), inverse, len(index)).view(kept.shape) > 0
        signed = torch.promote_types(kept.dtype, torch.int32)
        found.append(given_back(kept.to(signed).masked_fill(mixed, ignore_label)))
    found += [given_back(index)] * return_index + [given_back(inverse)] * return_inverse
    return found[0] if len(found) == 1 else tuple(found)


def _divided(coordinates: Any, size: Any) -> Tensor:
    """In the caller's framework, whose rounding decides the cell of a point on a face."""
    sizes = np.asarray(size.cpu() if isinstance(size, Tensor) else size)
    if sizes.shape not in ((), coordinates.shape[1:]) or not (sizes > 0).all():
        raise ValueError(
            f"`quantization_size` must be one positive number, or one for each of the "
            f"{coordinates.shape[1]} columns, got {size}."
        )
    if not sizes.ndim:
        return _as_tensor(coordinates if size == 1 else coordinates / size)
    if isinstance(coordinates, Tensor):
        return coordinates / torch.tensor(sizes, dtype=torch.float32, device=coordinates.device)
    return _as_tensor(coordinates / sizes)


def _as_set(cells: Tensor) -> nn.Coordinates:
    """Rows with or without a batch index. Five columns need the first one in its place."""
    if cells.shape[1] < 5:
        return nn.Coordinates(torch.nn.functional.pad(cells, (1, 0)))
    return nn.Coordinates(torch.cat([cells[:, :1].unique(return_inverse=True)[1], cells[:, 1:]], 1))  # type: ignore[no-untyped-call]


def _as_tensor(values: Any) -> Tensor:
    return values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))


def batched_coordinates(
    coords: Sequence[Any], dtype: torch.dtype = torch.int32, device: Any = None
) -> Tensor:
    """The samples' rows, with the batch index in front. Floats are floored for an integer type."""
    samples = [*map(_as_tensor, coords)]
    if len({sample.shape[1:] for sample in samples}) != 1 or samples[0].ndim != 2:
        shapes = [tuple(sample.shape) for sample in samples]
        raise ValueError(f"`coords` must be a list of (N, D) arrays with one D, got {shapes}.")
    parts = []
    for batch_index, rows in enumerate(samples):
        rows = (rows if dtype.is_floating_point else floored(rows)).to(dtype)
        parts.append(torch.nn.functional.pad(rows, (1, 0), value=batch_index))
    return torch.cat(parts).to(device)


def sparse_collate(
    coords: Sequence[Any],
    feats: Sequence[Any],
    labels: Sequence[Any] | None = None,
    dtype: torch.dtype = torch.int32,
    device: Any = None,
) -> tuple[Any, ...]:
    """`device` is only the coordinates'. Labels that are not arrays stay a list."""
    counts = [[len(sample) for sample in samples] for samples in (coords, feats)]
    if counts[0] != counts[1]:
        raise ValueError(f"`feats` must have {counts[0]} rows like `coords`, got {counts[1]}.")
    batch = batched_coordinates(coords, dtype, device), torch.cat([*map(_as_tensor, feats)])
    if labels is None:
        return batch
    joins = isinstance(labels[0], (Tensor, np.ndarray))
    return *batch, torch.cat([*map(_as_tensor, labels)]) if joins else [*labels]


def batch_sparse_collate(
    data: Sequence[Sequence[Any]], dtype: torch.dtype = torch.int32, device: Any = None
) -> tuple[Any, ...]:
    """`sparse_collate` for a list of samples, each its coordinates, features and perhaps labels."""
    coords, feats, *labels = zip(*data, strict=True)
    return sparse_collate(coords, feats, labels[0] if labels else None, dtype, device)


class SparseCollation:
    """A data loader's ``collate_fn``, which leaves out the samples past `limit_numpoints`."""

    def __init__(
        self, limit_numpoints: int = -1, dtype: torch.dtype = torch.int32, device: Any = None
    ) -> None:
        self.limit_numpoints, self.dtype, self.device = limit_numpoints, dtype, device

    def __call__(self, list_data: Sequence[Sequence[Any]]) -> tuple[Any, ...]:
        if self.limit_numpoints > 0:
            totals = np.cumsum([len(sample[0]) for sample in list_data])
            list_data = list_data[: max(1, int((totals <= self.limit_numpoints).sum()))]
        return batch_sparse_collate(list_data, self.dtype, self.device)


def fnv_hash_vec(arr: NDArray[Any]) -> NDArray[np.uint64]:
    """64-bit FNV-1 of each row, a column at a time."""
    hashes = np.full(len(arr), 0xCBF29CE484222325, np.uint64)
    for column in arr.astype(np.int64).astype(np.uint64).T:
        hashes = hashes * np.uint64(0x100000001B3) ^ column
    return hashes


ravel_hash_vec = ravel_hash


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: Any = "leaky_relu"
) -> Tensor:
    """A matrix kernel is read as PyTorch's ``(out, in)``, although it is stored the other way."""
    checks.choice("mode", mode.lower(), ("fan_in", "fan_out"))
    if tensor.ndim == 2:
        fan = tensor.shape[mode.lower() == "fan_in"]
    else:
        fan = tensor.shape[0] * tensor.shape[1 if mode.lower() == "fan_in" else 2]
    gain = torch.nn.init.calculate_gain(nonlinearity, a)
    return torch.nn.init.normal_(tensor, std=gain * fan**-0.5)
