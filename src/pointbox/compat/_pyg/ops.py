"""The operators in ``torch.ops.pyg`` that PyG's point-cloud functions and layers call.

A `ptr` is a flat batch's offsets, or None for one cloud. Points may have any number of columns.
Edges are ``(2, E)``: the rows of `y` above those of `x`.
"""

from functools import cache
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

import pointbox

from .._shared.pointnet import expect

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
    """The furthest points of each cloud, of which `ratio` times its size is rounded up."""
    if not 0 < ratio <= 1:
        raise ValueError(f"`ratio` must be above 0 and at most 1, got {ratio}.")
    points, sizes = _rows("src", src), ptr.diff().cpu()
    counts = (sizes.float() * ratio).ceil().long().tolist()
    starts = (torch.rand(len(sizes)) * sizes).long() if random_start else torch.zeros_like(sizes)
    if points.shape[1] == 3:
        return pointbox.furthest_point_sample(points, counts, offsets=ptr, start=starts.numpy())
    picks = [
        top + pointbox.furthest_feature_sample(points[top:end], count, start=start)
        for (top, end), count, start in zip(
            pairwise(ptr.tolist()), counts, starts.tolist(), strict=True
        )
    ]
    return torch.cat([ptr[:0], *picks])


def knn(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    k: int = 1,
    cosine: bool = False,
    num_workers: int = 1,
) -> Tensor:
    """The edges from each row of `y` to its nearest in `x`, nearest first."""
    x, y = _rows("x", x), _rows("y", y)
    if cosine:  # on a sphere, distance rises with the angle
        x, y = (
            normalize(x, eps=torch.finfo(x.dtype).tiny),
            normalize(y, eps=torch.finfo(y.dtype).tiny),
        )
    found = _search(x, y, ptr_x, ptr_y, k).indices
    return _edges(found, found >= 0)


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
    """The edges to the first rows of `x` within `r`. Above three columns, to the nearest."""
    x, y, k = (
        _rows("x", x),
        _rows("y", y),
        max(min(max_num_neighbors + ignore_same_index, len(x)), 1),
    )
    if x.shape[1] == y.shape[1] == 3:
        found, count = pointbox.ball_query(x, y, r, k, offsets=ptr_x, query_offsets=ptr_y)
        kept = torch.arange(k, device=x.device) < count[:, None]
    else:
        found, distances = _search(x, y, ptr_x, ptr_y, k)
        kept = distances < r
    if ignore_same_index:
        kept &= found != torch.arange(len(y), device=y.device)[:, None]
    if k > max_num_neighbors:
        kept &= kept.cumsum(1) <= max_num_neighbors
    return _edges(found, kept)


def nearest(
    x: Tensor, y: Tensor, ptr_x: Tensor | None = None, ptr_y: Tensor | None = None
) -> Tensor:
    """For each row of `x`, the nearest in `y`, or -1 if its cloud has none."""
    return _search(_rows("y", y), _rows("x", x), ptr_y, ptr_x, 1).indices[:, 0]


def grid_cluster(
    pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Tensor:
    """The number of each point's cell in a dense grid, whose first axis runs quickest."""
    if not len(pos):
        return pos.new_empty(0, dtype=torch.int64)
    low = pos.amin(0) if start is None else start
    extent = (pos.amax(0) if end is None else end) - low
    strides = pad(((extent / size).long() + 1).cumprod(0), (1, -1), value=1)
    return (((pos - low) / size).long() * strides).sum(1)


def _rows(name: str, points: Tensor) -> Tensor:
    """``(N, C)`` with at least three columns."""
    points = points.detach()[:, None] if points.ndim == 1 else points.detach()
    expect(name, points, "N", "C")
    return pad(points, (0, 3 - points.shape[1])) if points.shape[1] < 3 else points


def _search(
    x: Tensor, y: Tensor, ptr_x: Tensor | None, ptr_y: Tensor | None, k: int
) -> pointbox.Nearest[Tensor]:
    search = pointbox.knn if x.shape[1] == y.shape[1] == 3 else pointbox.feature_knn
    return search(x, y, k, offsets=ptr_x, query_offsets=ptr_y)


def _edges(found: Tensor, kept: Tensor) -> Tensor:
    query, slot = kept.nonzero(as_tuple=True)
    return torch.stack([query, found[query, slot]])
