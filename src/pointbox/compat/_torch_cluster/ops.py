"""torch_cluster's geometric functions. Rows have any width, and a `batch` numbers their clouds."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._shared import checks, graphs, planned
from .._shared.copies import offsets_from_batch
from .._shared.graphs import grid_cluster
from .._shared.pointnet import expect_integers, is_readable

__all__ = ["fps", "grid_cluster", "knn", "knn_graph", "nearest", "radius", "radius_graph"]

_FLOWS = ("source_to_target", "target_to_source")


def fps(
    src: Tensor,
    batch: Tensor | None = None,
    ratio: Tensor | float | None = None,
    random_start: bool = True,
    batch_size: int | None = None,
    ptr: Tensor | Sequence[int] | None = None,
) -> Tensor:
    """The furthest points of each cloud: `ratio` of them, by default half, rounded up."""
    if ptr is None:
        (ptr,) = _offsets(batch_size, batch=(batch, src))
    if not isinstance(ratio, Tensor):
        dtype = src.dtype if src.is_floating_point() else torch.float32
        ratio = torch.tensor(0.5 if ratio is None else ratio, dtype=dtype, device="cpu")
    edges = torch.as_tensor([0, len(src)] if ptr is None else ptr)
    return graphs.fps(src, edges, ratio.cpu(), random_start)


def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """``(2, E)``: rows of `y` above their `k` nearest in `x`. A `batch_size` saves a wait."""
    ptr_x, ptr_y = _offsets(batch_size, batch_x=(batch_x, x), batch_y=(batch_y, y))
    return graphs.knn(x, y, ptr_x, ptr_y, k, cosine)


def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """`knn` within `x`. Without `loop` it finds one more, and drops each row's own edge."""
    (ptr,) = _offsets(batch_size, batch=(batch, x))
    return _directed(graphs.knn(x, x, ptr, ptr, k if loop else k + 1, cosine, not loop), flow)


def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
    ignore_same_index: bool = False,
) -> Tensor:
    """``(2, E)``: rows of `y` above the first rows of `x` that are less than `r` away."""
    ptr_x, ptr_y = _offsets(batch_size, batch_x=(batch_x, x), batch_y=(batch_y, y))
    return graphs.radius(x, y, ptr_x, ptr_y, float(r), max_num_neighbors, ignore_same_index)


def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """`radius` within `x`. Without `loop`, a row does not count as its own neighbour."""
    (ptr,) = _offsets(batch_size, batch=(batch, x))
    return _directed(graphs.radius(x, x, ptr, ptr, float(r), max_num_neighbors, not loop), flow)


def nearest(
    x: Tensor, y: Tensor, batch_x: Tensor | None = None, batch_y: Tensor | None = None
) -> Tensor:
    """For each row of `x`, the nearest in `y`. The two must have the same clouds."""
    for name, batch in ("batch_x", batch_x), ("batch_y", batch_y):
        if batch is not None:  # the library waits for a GPU to check these too
            _check_sorted(name, batch)
    ptr_x, ptr_y = _offsets(None, batch_x=(batch_x, x), batch_y=(batch_y, y))
    if ptr_x is not None and ptr_y is not None and not (ptr_x.diff() > 0).equal(ptr_y.diff() > 0):
        raise ValueError("`batch_x` and `batch_y` must name the same clouds.")
    return graphs.nearest(x, y, ptr_x, ptr_y)


def _directed(edges: Tensor, flow: str) -> Tensor:
    return edges.flip(0) if checks.choice("flow", flow, _FLOWS) == _FLOWS[0] else edges


def _offsets(clouds: int | None, **sets: tuple[Tensor | None, Tensor]) -> Sequence[Tensor | None]:
    """The offsets of each batch vector and its rows, or None for each if there is none.

    On a GPU, the kernel that makes the offsets checks the vector.
    """
    given = {name: batch for name, (batch, _) in sets.items() if batch is not None}
    most = 0
    for name, batch in given.items():
        expect_integers(name, batch, len(sets[name][1]))
        if is_readable(batch):
            _check_sorted(name, batch)
        if len(batch) and (clouds is None or is_readable(batch)):
            most = max(most, checks.on_host("the number of clouds", batch[-1]) + 1)
    if clouds is not None and most > clouds:
        raise ValueError(f"`batch_size` must be at least {most}, got {clouds}.")
    clouds = max(most if clouds is None else int(clouds), 1)
    if clouds > 1 and 0 < len(given) < len(sets):
        raise ValueError("With several clouds, pass both `batch_x` and `batch_y`.")
    if len(given) < len(sets):
        return [None] * len(sets)
    return [_offsets_from_batch(batch, clouds) for batch in given.values()]


_offsets_from_batch = planned(offsets_from_batch)


def _check_sorted(name: str, batch: Tensor) -> None:
    clouds = batch.numpy() if is_readable(batch) else batch  # NumPy compares several times as fast
    if len(clouds) and (clouds[0] < 0 or (clouds[1:] < clouds[:-1]).any()):
        raise ValueError(f"`{name}` must be sorted and not negative, got {batch}.")
