"""The cylinder query on a GPU. A warp for each query walks its cloud until its list is full."""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from ..._geometry.gpu.listing import finish_list, walk
from ..._runtime.gpu.jit import Kernel, packed
from ..._runtime.gpu.lanes import valid_rows


class Cylinder(NamedTuple):
    """Its origin and the axes of its frame, each as x, y, z. Then its squared radius and ends."""

    origin: Any
    axis: Any
    side: Any
    other_side: Any
    reach: Any
    low: Any
    high: Any


def search_cylinder(
    points: Tensor,
    queries: Tensor,
    rotations: Tensor,
    lengths: Tensor | None,
    radius: float,
    low: float,
    high: float,
    k: int,
    indices: Tensor,
    count: Tensor,
) -> None:
    arrays = (indices, count, *map(packed, (points, queries, rotations, lengths)))
    scalars = (*points.shape[1:], *queries.shape[1:], k, radius, low, high)
    _search(count.numel(), *arrays, *scalars, num_warps=1, enable_fp_fusion=False)


@Kernel
def _search(
    indices,
    counts,
    points,
    queries,
    rotations,
    lengths,
    size: tl.int32,
    width: tl.int64,
    count: tl.int32,
    query_width: tl.int64,
    k: tl.int32,
    radius: tl.float64,
    low: tl.float64,
    high: tl.float64,
):
    dtype: tl.constexpr = points.dtype.element_ty
    query = tl.program_id(0).to(tl.int64)
    scene, outer = query // count, tl.full((), radius, dtype)
    rotations += 9 * query
    cylinder = Cylinder(
        _load_three(queries + query * query_width, 1),
        _load_three(rotations, 3),
        _load_three(rotations + 1, 3),
        _load_three(rotations + 2, 3),
        outer * outer,
        tl.full((), low, dtype),
        tl.full((), high, dtype),
    )
    indices += query * k
    length = valid_rows(lengths, scene, size)
    found = walk(cylinder, points + scene * size * width, length, width, indices, k, _holds)
    finish_list(indices, counts, found, k)


@triton.jit
def _load_three(first, step):
    return tl.load(first), tl.load(first + step), tl.load(first + 2 * step)


@triton.jit
def _along(dx, dy, dz, axis):
    return (dx * axis[0] + dy * axis[1]) + dz * axis[2]


@triton.jit
def _holds(cylinder, x, y, z):
    dx, dy, dz = x - cylinder.origin[0], y - cylinder.origin[1], z - cylinder.origin[2]
    height = _along(dx, dy, dz, cylinder.axis)
    u, v = _along(dx, dy, dz, cylinder.side), _along(dx, dy, dz, cylinder.other_side)
    return (u * u + v * v < cylinder.reach) & (height > cylinder.low) & (height < cylinder.high)
