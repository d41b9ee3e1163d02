"""``flex_gemm.ops``. Cells are ``(N, 4)`` with the batch first, and a `shape` is (B, C, W, H, D).

A cache is one or two `nn.Coordinates`, which keep their kernel maps.
"""

from collections.abc import Sequence
from enum import Enum

import torch
from torch import Tensor

import pointbox
from pointbox import nn

from .._shared import checks
from .._shared.pointnet import expect

__all__ = [
    "Algorithm",
    "set_algorithm",
    "set_hashmap_ratio",
    "sparse_conv3d",
    "sparse_submanifold_conv3d",
]


class Algorithm(str, Enum):
    """The library's kernels. They give one result, and pointbox chooses its own."""

    EXPLICIT_GEMM = "explicit_gemm"
    IMPLICIT_GEMM = "implicit_gemm"
    IMPLICIT_GEMM_SPLITK = "implicit_gemm_splitk"
    MASKED_IMPLICIT_GEMM = "masked_implicit_gemm"
    MASKED_IMPLICIT_GEMM_SPLITK = "masked_implicit_gemm_splitk"


def set_algorithm(algorithm: str) -> None:
    """Has no effect: it only tunes the library's speed."""


def set_hashmap_ratio(ratio: float) -> None:
    """Has no effect: it only tunes the library's speed."""


def sparse_submanifold_conv3d(
    feats: Tensor,
    coords: Tensor,
    shape: Sequence[int],
    weight: Tensor,
    bias: Tensor | None = None,
    neighbor_cache: nn.Coordinates | None = None,
    dilation: Sequence[int] = (1, 1, 1),
) -> tuple[Tensor, nn.Coordinates]:
    """The features at the same cells, and a cache for further calls on them.

    `weight` is ``(Cout, kW, kH, kD, Cin)``, and tap ``k // 2`` of each axis lies on the cell.
    """
    expect("weight", weight, "Cout", "kW", "kH", "kD", "Cin")
    cells = _coordinates(coords, shape) if neighbor_cache is None else neighbor_cache
    dilation = tuple(checks.several("dilation", dilation, 3, repeat=True))
    padding = tuple([k // 2 * step for k, step in zip(weight.shape[1:4], dilation, strict=True)])
    x = nn.SparseTensor(feats, cells)
    out = nn.functional.conv(x, weight, bias, target=cells, padding=padding, dilation=dilation)
    return out.features, cells


def sparse_conv3d(
    feats: Tensor,
    coords: Tensor,
    shape: Sequence[int],
    weight: Tensor,
    bias: Tensor | None = None,
    neighbor_cache: tuple[nn.Coordinates, nn.Coordinates] | None = None,
    out_coords: Tensor | None = None,
    stride: Sequence[int] = (1, 1, 1),
    padding: Sequence[int] = (0, 0, 0),
    dilation: Sequence[int] = (1, 1, 1),
) -> tuple[Tensor, Tensor, tuple[nn.Coordinates, nn.Coordinates]]:
    """The features at `out_coords` or at every cell that is reached, those cells, and a cache."""
    source, target = neighbor_cache or (_coordinates(coords, shape), None)
    if target is None and out_coords is not None:
        expect("out_coords", out_coords, "M", 4)
        target = nn.Coordinates(out_coords, batch_size=source.batch_size)
    x = nn.SparseTensor(feats, source)
    out = nn.functional.conv(
        x, weight, bias, target=target, stride=stride, padding=padding, dilation=dilation
    )
    return out.features, out.cells, (source, out.coordinates)


def grid_sample_3d(
    feats: Tensor, coords: Tensor, shape: Sequence[int], grid: Tensor, mode: str = "trilinear"
) -> Tensor:
    """``(B, L, C)`` at ``(B, L, 3)`` positions in cells, whose centres lie at an integer plus 0.5.

    Only occupied cells count, and a position with none gives zeros. `feats` get the gradient.
    """
    expect("grid", grid, "B", "L", 3)
    batch, count, _ = grid.shape
    x = nn.SparseTensor(feats, _coordinates(coords, (max(batch, *shape[:-4], 1), *shape[-4:])))
    samples = torch.arange(batch, device=grid.device)[:, None, None].expand(batch, count, 1)
    if checks.choice("mode", mode, ("trilinear", "nearest")) == "nearest":
        rows = x.coordinates.find(torch.cat([samples, grid.long()], 2).flatten(0, 1))
        return pointbox.gather_points(feats, rows.view(batch, count))
    points = torch.cat([samples, grid.detach().float() - 0.5], 2).flatten(0, 1)
    return nn.functional.interpolate(x, points, normalize=True).view(batch, count, feats.shape[1])


def _coordinates(coords: Tensor, shape: Sequence[int]) -> nn.Coordinates:
    """The library does not wait for a GPU here. So there a cell off the grid gives NaN."""
    expect("coords", coords, "N", 4)
    batch_size, _, *grid = checks.several("shape", shape, 5)
    return nn.Coordinates(coords, batch_size=batch_size, shape=grid, wait=coords.is_cpu)
