"""Points in boxes on a GPU.

For the first box, a warp takes 32 points and goes through the boxes, or through a share of them if
the points are few. For the full table, it fills one block of points by boxes.
"""

import triton.language as tl
from torch import Tensor

from ..._geometry.gpu.boxes import (
    TurnedBox,
    as_container,
    circles_meet,
    holds,
    load_box,
    load_container,
    take_lowest,
    words,
)
from ..._geometry.gpu.points import load_points
from ..._runtime.gpu.jit import Kernel, ceil_div, packed
from ..._runtime.gpu.lanes import INF, anywhere, nan_like, valid_rows

_WARPS, _SHARE = 8192, 512  # warps that fill a large GPU, and the fewest boxes worth one
_TABLE = (128, 32)  # points and boxes for each program of the full table


def first_box(
    points: Tensor, boxes: Tensor, lengths: Tensor | None, margin: float, out: Tensor
) -> None:
    (batch, size, width), (_, count, box_width) = points.shape, boxes.shape
    blocks = batch * ceil_div(size, 32)
    shares = max(min(count // _SHARE, _WARPS // blocks), 1)
    if shares > 1:
        _no_box(blocks, out, batch * size, num_warps=1)
    _first_box(
        *(blocks * shares, points.contiguous(), boxes.contiguous(), packed(lengths), out),
        *(size, count, shares, width, box_width, margin),
        num_warps=1,
    )


def all_boxes(
    points: Tensor, boxes: Tensor, lengths: Tensor | None, margin: float, out: Tensor
) -> None:
    (batch, size, width), (_, count, box_width) = points.shape, boxes.shape
    programs = batch * ceil_div(size, _TABLE[0]) * ceil_div(count, _TABLE[1])
    _all_boxes(
        *(programs, points.contiguous(), boxes.contiguous(), packed(lengths), out),
        *(size, count, width, box_width, margin, *_TABLE),
        num_warps=1,
    )


@Kernel
def _no_box(out, total: tl.int32):
    point = tl.program_id(0) * 32 + tl.arange(0, 32)
    tl.store(out + point, -1, point < total)


@Kernel
def _first_box(
    points,
    boxes,
    lengths,
    out,
    size: tl.int32,
    count: tl.int32,
    shares: tl.int32,
    width: tl.int64,
    box_width: tl.int64,
    margin: tl.float64,
):
    """A lane has a point. It tries the boxes whose circles hold it, in order, 32 at a time."""
    blocks, lane = tl.cdiv(size, 32), tl.arange(0, 32)
    block, share = tl.program_id(0) // shares, tl.program_id(0) % shares
    scene, point = (block // blocks).to(tl.int64), block % blocks * 32 + lane
    length = valid_rows(lengths, scene, size)
    mine = load_points(points + (scene * size + point) * width, point < length)
    x, y, z, seeking = mine
    low_x, high_x = tl.min(tl.where(seeking, x, INF), 0), tl.max(tl.where(seeking, x, -INF), 0)
    low_y, high_y = tl.min(tl.where(seeking, y, INF), 0), tl.max(tl.where(seeking, y, -INF), 0)

    owner = tl.full((32,), -1, tl.int32)
    done = 32 * share
    while (done < count) & anywhere(seeking):
        row = boxes + (scene * count + done + lane) * box_width
        box, reach, _ = load_box(row, done + lane < count, "3d")
        reach = 1.001 * reach + 1.42 * tl.maximum(tl.full((), margin, x.dtype), 0)
        around = (low_x - box.x <= reach) & (box.x - high_x <= reach)
        if anywhere(around & (low_y - box.y <= reach) & (box.y - high_y <= reach)):
            near = tl.where(seeking, words(circles_meet(box, reach, mine, tl.zeros_like(x))), 0)
            if anywhere(near != 0):
                containers = as_container(box, reach, margin)
                while anywhere(near != 0):
                    container, at = take_lowest(containers, near)
                    inside = (near != 0) & holds(container, x, y, z)
                    owner = tl.where(inside, done + at, owner)
                    near = tl.where(inside, 0, near & (near - 1))
                seeking &= owner < 0
        done += 32 * shares
    out += scene * size + point
    if shares == 1:
        tl.store(out, owner, point < size)
    else:  # without a sign, -1 is the highest number
        tl.atomic_min(out.to(tl.pointer_type(tl.uint64)), owner, owner >= 0, sem="relaxed")


@Kernel
def _all_boxes(
    points,
    boxes,
    lengths,
    out,
    size: tl.int32,
    count: tl.int32,
    width: tl.int64,
    box_width: tl.int64,
    margin: tl.float64,
    POINTS: tl.constexpr,
    BOXES: tl.constexpr,
):
    across, down = tl.cdiv(count, BOXES), tl.cdiv(size, POINTS)
    column = tl.program_id(0) % across * BOXES + tl.arange(0, BOXES)
    top = tl.program_id(0) // across % down * POINTS
    scene = (tl.program_id(0) // across // down).to(tl.int64)
    box = load_container(boxes + (scene * count + column) * box_width, column < count, margin)
    box = TurnedBox(
        box.x[None, :],
        box.y[None, :],
        box.z[None, :],
        box.half_x[None, :],
        box.half_y[None, :],
        box.half_z[None, :],
        box.cos[None, :],
        box.sin[None, :],
    )
    length = valid_rows(lengths, scene, size)
    for step in range(0, POINTS, 16):
        point = top + step + tl.arange(0, 16)
        x, y, z, _ = load_points(points + (scene * size + point) * width, point < length)
        x = tl.where(point < length, x, nan_like(x))
        tl.store(
            out + (scene * size + point)[:, None] * count + column[None, :],
            holds(box, x[:, None], y[:, None], z[:, None]),
            (point < size)[:, None] & (column < count)[None, :],
        )
