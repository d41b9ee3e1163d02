"""Points in boxes on a GPU."""

import triton.language as tl
from torch import Tensor

from ..._core.triton_jit import Kernel, ceil_div
from ..._geometry.boxes_gpu import holds, load_container
from ..._geometry.lanes_gpu import INF, finite, first, only
from ..._geometry.points_gpu import load_points

_POINTS = 64  # for each warp: more share the boxes' set-up, fewer lie closer together
_TABLE = (128, 32)  # points and boxes for each program of the full table


def first_box(points: Tensor, boxes: Tensor, out: Tensor) -> None:
    (batch, size, width), (_, count, box_width) = points.shape, boxes.shape
    _first_box(
        *(batch * ceil_div(size, _POINTS), points.contiguous(), boxes.contiguous(), out),
        *(size, count, width, box_width, _POINTS),
        num_warps=1,
    )


def all_boxes(points: Tensor, boxes: Tensor, out: Tensor) -> None:
    (batch, size, width), (_, count, box_width) = points.shape, boxes.shape
    programs = batch * ceil_div(size, _TABLE[0]) * ceil_div(count, _TABLE[1])
    _all_boxes(
        *(programs, points.contiguous(), boxes.contiguous(), out),
        *(size, count, width, box_width, *_TABLE),
        num_warps=1,
    )


@Kernel
def _first_box(
    points,
    boxes,
    out,
    size: tl.int32,
    count: tl.int32,
    width: tl.int64,
    box_width: tl.int64,
    POINTS: tl.constexpr,
):
    """Take boxes 32 at a time, and test those that reach the bounds of this warp's points."""
    blocks = tl.cdiv(size, POINTS)
    scene = (tl.program_id(0) // blocks).to(tl.int64)
    point = tl.program_id(0) % blocks * POINTS + tl.arange(0, POINTS)
    x, y, z, real = load_points(points + (scene * size + point) * width, point < size)
    low_x, high_x = tl.min(tl.where(real, x, INF), 0), tl.max(tl.where(real, x, -INF), 0)
    low_y, high_y = tl.min(tl.where(real, y, INF), 0), tl.max(tl.where(real, y, -INF), 0)

    owner = tl.full((POINTS,), -1, tl.int32)
    lane = tl.arange(0, 32)
    done = 0
    while done < count:
        row = boxes + (scene * count + done + lane) * box_width
        box = load_container(row, done + lane < count, 0)
        reach = (box[3] + box[4]) * 1.001
        near = finite(box[0]) & (low_x - box[0] <= reach) & (box[0] - high_x <= reach)
        near &= (low_y - box[1] <= reach) & (box[1] - high_y <= reach)
        at = first(lane, near, 32)
        while at < 32:
            inside = holds([only(field, lane == at) for field in box], x, y, z)
            owner = tl.where(inside & (owner < 0), done + at, owner)
            at = first(lane, near & (lane > at), 32)
        done += 32
    tl.store(out + scene * size + point, owner, point < size)


@Kernel
def _all_boxes(
    points,
    boxes,
    out,
    size: tl.int32,
    count: tl.int32,
    width: tl.int64,
    box_width: tl.int64,
    POINTS: tl.constexpr,
    BOXES: tl.constexpr,
):
    across, down = tl.cdiv(count, BOXES), tl.cdiv(size, POINTS)
    column = tl.program_id(0) % across * BOXES + tl.arange(0, BOXES)
    top = tl.program_id(0) // across % down * POINTS
    scene = (tl.program_id(0) // across // down).to(tl.int64)
    box = load_container(boxes + (scene * count + column) * box_width, column < count, 0)
    for step in range(0, POINTS, 16):
        point = top + step + tl.arange(0, 16)
        x, y, z, _ = load_points(points + (scene * size + point) * width, point < size)
        tl.store(
            out + (scene * size + point)[:, None] * count + column[None, :],
            holds([field[None, :] for field in box], x[:, None], y[:, None], z[:, None]),
            (point < size)[:, None] & (column < count)[None, :],
        )
