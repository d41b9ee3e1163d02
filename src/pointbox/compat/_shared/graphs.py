"""The geometric functions that torch_cluster and pyg-lib have in common.

A `ptr` is a flat batch's offsets, or None for one cloud. Points may have any number of columns.
Edges are ``(2, E)``: the rows of `y` above those of `x`.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

import pointbox

from . import Array, checks, search
from .copies import without_repeats
from .pointnet import constant, expect, is_readable


def fps(src: Tensor, ptr: Tensor, ratio: Tensor, random_start: bool) -> Tensor:
    """The furthest points of each cloud: its size times `ratio`, in that type, rounded up."""
    points, edges = rows("src", src), np.array(checks.on_host("`ptr`", ptr), np.int64)
    sizes = np.diff(edges)
    if not len(edges) or edges[0] != 0 or edges[-1] != len(points) or (sizes < 0).any():
        raise ValueError(f"`ptr` must rise from 0 to the number of rows, {len(points)}, got {ptr}.")
    counts = _counts(sizes, ratio)
    start = (
        (torch.rand(len(sizes), device="cpu").numpy() * sizes).astype(int) if random_start else 0
    )
    if points.shape[1] <= 3:
        offsets = ptr if ptr.device == points.device else edges
        picks = pointbox.furthest_point_sample(
            search.in_space(points), counts, offsets=offsets, start=start
        )
    else:
        picks = _sample_padded(points, edges, counts, start)
    if (counts > sizes).any():
        picks = picks.maximum(_beside(points, edges[:-1].repeat(counts)))
    return picks


def _counts(sizes: Array, ratio: Tensor) -> Array:
    if ratio.dtype == torch.float16 and sizes.max(initial=0) > torch.finfo(ratio.dtype).max:
        ratio = ratio.float()
    counts = (torch.from_numpy(sizes).to(ratio.dtype) * ratio).ceil_().long().numpy()
    if (counts[sizes > 0] <= 0).any():
        raise ValueError(f"`ratio` must be above 0, got {ratio.tolist()}.")
    return counts


def _sample_padded(points: Tensor, edges: Array, counts: Array, start: Array) -> Tensor:
    """Sampling by features takes only padded batches."""
    sizes, most, firsts = np.diff(edges), counts.max(initial=0), _beside(points, edges[:-1, None])
    steps = torch.arange(sizes.max(initial=most), device=points.device)
    clouds = pointbox.gather_points(points, firsts + steps)
    picks = pointbox.furthest_feature_sample(clouds, most, lengths=sizes, start=start)
    kept = np.flatnonzero(np.arange(most) < counts[:, None])
    return (picks + firsts).flatten()[_beside(points, kept)]


def _beside(points: Tensor, values: Array) -> Tensor:
    return torch.from_numpy(values).to(points.device, non_blocking=points.is_cuda)


def knn(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None,
    ptr_y: Tensor | None,
    k: int,
    cosine: bool,
    ignore_same_index: bool = False,
) -> Tensor:
    """The edges from each row of `y` to its nearest in `x`, nearest first."""
    x, y = rows("x", x), rows("y", y)
    if cosine:  # on a sphere, distance rises with the angle
        x, y = (normalize(each, eps=torch.finfo(each.dtype).tiny) for each in (x, y))
    found = search.nearest(x, y, k, offsets=ptr_x, query_offsets=ptr_y).indices
    return _edges(_others(found) if ignore_same_index else found)


def radius(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None,
    ptr_y: Tensor | None,
    r: float,
    max_num_neighbors: int,
    ignore_same_index: bool,
) -> Tensor:
    """The edges to the first rows of `x` that are less than `r` away."""
    x, y = rows("x", x), rows("y", y)
    k = max(min(max_num_neighbors + ignore_same_index, len(x)), 1)
    found = without_repeats(search.ball(x, y, r, k, offsets=ptr_x, query_offsets=ptr_y))
    found = _others(found) if ignore_same_index else found
    if k > max_num_neighbors:
        found = found.masked_fill((found >= 0).cumsum(1) > max_num_neighbors, -1)
    return _edges(found if r else found[:, :0])


def nearest(x: Tensor, y: Tensor, ptr_x: Tensor | None, ptr_y: Tensor | None) -> Tensor:
    """For each row of `x`, the nearest in `y`, or -1 if its cloud has none."""
    found = search.nearest(rows("y", y), rows("x", x), 1, offsets=ptr_y, query_offsets=ptr_x)
    return found.indices[:, 0]


def grid_cluster(
    pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Tensor:
    """The number of each point's cell in a dense grid, whose first axis runs quickest."""
    pos = rows("pos", pos)
    for name, given in ("size", size), ("start", start), ("end", end):
        if given is not None and given.numel() != pos.shape[1]:
            raise ValueError(
                f"`{name}` must have a number for each of the {pos.shape[1]} columns of `pos`, "
                f"got shape {tuple(given.shape)}."
            )
    if not len(pos):
        return pos.new_empty(0, dtype=torch.int64)
    low = pos.amin(0) if start is None else start
    extent = (pos.amax(0) if end is None else end) - low
    strides = pad(((extent / size).long() + 1).flatten().cumprod(0), (1, -1), value=1)
    return (((pos - low) / size).long() * strides).sum(1)


def rows(name: str, points: Tensor) -> Tensor:
    """``(N, C)``, cut off from autograd. Shape ``(N,)`` is one column."""
    points = points[:, None] if getattr(points, "ndim", 0) == 1 else points
    expect(name, points, "N", "C")
    return constant(points)


def _others(found: Tensor) -> Tensor:
    return found.masked_fill(found == torch.arange(len(found), device=found.device)[:, None], -1)


def _edges(found: Tensor) -> Tensor:
    """From ``(Q, k)`` indices, with -1 for no edge."""
    if not is_readable(found):
        query, slot = (found >= 0).nonzero(as_tuple=True)
        return torch.stack([query, found[query, slot]])
    neighbours = found.numpy().ravel()  # NumPy takes a third as long
    kept = np.flatnonzero(neighbours >= 0)
    edges = np.empty((2, len(kept)), np.int64)
    np.floor_divide(kept, max(found.shape[1], 1), out=edges[0])
    neighbours.take(kept, out=edges[1], mode="clip")
    return torch.from_numpy(edges)
