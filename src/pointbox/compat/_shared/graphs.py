"""The geometric functions that torch_cluster and pyg-lib have in common.

A `ptr` is a flat batch's offsets, or None for one cloud. Points may have any number of columns.
Edges are ``(2, E)``: the rows of `y` above those of `x`.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

import pointbox

from . import search
from .copies import without_repeats
from .pointnet import constant, expect


def fps(src: Tensor, ptr: Tensor, ratio: Tensor, random_start: bool) -> Tensor:
    """The furthest points of each cloud: its size times `ratio`, in that type, rounded up."""
    points, edges = rows("src", src), ptr.cpu()
    sizes = edges.diff()
    if not len(edges) or edges[0] != 0 or edges[-1] != len(points) or (sizes < 0).any():
        raise ValueError(f"`ptr` must rise from 0 to the number of rows, {len(points)}, got {ptr}.")
    if not (ratio > 0).all():
        raise ValueError(f"`ratio` must be above 0, got {ratio.tolist()}.")
    wanted = (sizes.to(ratio.dtype) * ratio).ceil()
    counts = wanted.where(wanted.isfinite(), (sizes * ratio.float()).ceil()).long()  # for float16
    start = (torch.rand(len(sizes)) * sizes).long().numpy() if random_start else 0
    if points.shape[1] <= 3:
        offsets = ptr if ptr.device == points.device else edges.numpy()
        picks: Tensor = pointbox.furthest_point_sample(
            search.in_space(points), counts, offsets=offsets, start=start
        )
    else:
        picks = _sample_padded(points, edges, counts, start)
    if (counts > sizes).any():
        picks = picks.maximum(edges[:-1].repeat_interleave(counts).to(picks.device))
    return picks


def _sample_padded(points: Tensor, edges: Tensor, counts: Tensor, start: object) -> Tensor:
    """Sampling by features takes only padded batches. `edges` and `counts` are on the CPU."""
    sizes, most = edges.diff(), int(pad(counts, (0, 1)).max())
    firsts = edges[:-1, None].to(points.device, non_blocking=True)
    steps = torch.arange(max(most, int(pad(sizes, (0, 1)).max())), device=points.device)
    clouds = pointbox.gather_points(points, firsts + steps)
    picks = pointbox.furthest_feature_sample(clouds, most, lengths=sizes.numpy(), start=start)
    (kept,) = (torch.arange(most) < counts[:, None]).flatten().nonzero(as_tuple=True)
    return (picks + firsts).flatten()[kept.to(points.device, non_blocking=True)]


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
    return _edges(found, _others(found) if ignore_same_index else found >= 0)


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
    kept = _others(found) if ignore_same_index else found >= 0
    if k > max_num_neighbors:
        kept &= kept.cumsum(1) <= max_num_neighbors
    return _edges(found, kept if r else kept[:0])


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
    return (found >= 0) & (found != torch.arange(len(found), device=found.device)[:, None])


def _edges(found: Tensor, kept: Tensor) -> Tensor:
    query, slot = kept.nonzero(as_tuple=True)
    return torch.stack([query, found[query, slot]])
