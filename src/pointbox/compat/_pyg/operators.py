"""The operators in ``torch.ops.pyg`` that PyG's point-cloud functions and layers call."""

from functools import cache

import torch
from torch import Tensor

from .._shared import graphs

_CLOUDS = "Tensor x, Tensor y, Tensor? ptr_x=None, Tensor? ptr_y=None"
SCHEMAS = {
    "fps": "Tensor src, Tensor ptr, float ratio=0.5, bool random_start=True",
    "knn": f"{_CLOUDS}, int k=1, bool cosine=False, int num_workers=1",
    "radius": f"{_CLOUDS}, float r=1.0, int max_num_neighbors=32, int num_workers=1, "
    f"bool ignore_same_index=False",
    "nearest": _CLOUDS,
    "grid_cluster": "Tensor pos, Tensor size, Tensor? start=None, Tensor? end=None",
}
_LIBRARY = torch.library.Library("pyg", "FRAGMENT")  # type: ignore[no-untyped-call]


@cache
def register(name: str) -> None:
    """Define one operator, or replace the kernels of pyg-lib's."""
    devices = ["CPU", "CUDA"]
    if not hasattr(torch.ops.pyg, name):
        _LIBRARY.define(f"{name}({SCHEMAS[name]}) -> Tensor")  # type: ignore[no-untyped-call]
        devices = ["CompositeExplicitAutograd"]
    for device in devices:
        _LIBRARY.impl(name, globals()[name], device)  # type: ignore[no-untyped-call]


def fps(src: Tensor, ptr: Tensor, ratio: float = 0.5, random_start: bool = True) -> Tensor:
    if not 0 < ratio <= 1:
        raise ValueError(f"`ratio` must be above 0 and at most 1, got {ratio}.")
    return graphs.fps(src, ptr, torch.tensor(ratio, dtype=torch.float32), random_start)


def knn(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    k: int = 1,
    cosine: bool = False,
    num_workers: int = 1,
) -> Tensor:
    return graphs.knn(x, y, ptr_x, ptr_y, k, cosine)


def radius(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    r: float = 1.0,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    ignore_same_index: bool = False,
) -> Tensor:
    return graphs.radius(x, y, ptr_x, ptr_y, r, max_num_neighbors, ignore_same_index)


def nearest(
    x: Tensor, y: Tensor, ptr_x: Tensor | None = None, ptr_y: Tensor | None = None
) -> Tensor:
    return graphs.nearest(x, y, ptr_x, ptr_y)


grid_cluster = graphs.grid_cluster
