"""The gradient of box overlap on a GPU, with no atomics. portable/gradient.py has the method.

A lane owns a box, and sums over one strip of the other set. The strips' sums are then added. Of
aligned pairs, each box gets a thread.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...._geometry.gpu.boxes import circles_meet, load_box, measure, take_lowest, turn, words
from ...._runtime.gpu.jit import Kernel, ceil_div
from ...._runtime.gpu.lanes import anywhere, clamp
from .variants import both_solid, penalty, share_inside, tie_of

# The other set is cut into strips until there are this many warps. More fill the chip better, and
# leave more partial sums to add up.
_WARPS = 4096
_ALIGNED_BLOCK = 128  # a box for each thread


def overlap_boxes_backward(
    upstream: Tensor, a: Tensor, b: Tensor, measure: str, aligned: bool, *results: Tensor
) -> None:
    overlap_variant_backward(upstream, a, b, measure, aligned, "iou", *results)


def overlap_variant_backward(
    upstream: Tensor,
    a: Tensor,
    b: Tensor,
    measure: str,
    aligned: bool,
    variant: str,
    a_gradient: Tensor,
    b_gradient: Tensor,
) -> None:
    # `upstream` is read through its strides: that of a sum or a mean is one expanded number.
    a, b = a.contiguous(), b.contiguous()
    if aligned:
        batch, rows, a_width = a.shape
        _aligned(
            *(2 * ceil_div(batch * rows, _ALIGNED_BLOCK), upstream, a, b, a_gradient, b_gradient),
            *(batch * rows, rows, a_width, b.shape[2], *upstream.stride()),
            *(measure, variant, _ALIGNED_BLOCK),
        )
    else:
        _sum_over_others(upstream, a, b, measure, variant, a_gradient)
        _sum_over_others(upstream.mT, b, a, measure, variant, b_gradient)


def _sum_over_others(
    upstream: Tensor, boxes: Tensor, others: Tensor, measure: str, variant: str, gradient: Tensor
) -> None:
    (batch, rows, width), (_, columns, other_width) = boxes.shape, others.shape
    if rows == 0 or columns == 0:
        gradient.zero_()
        return
    down = batch * ceil_div(rows, 32)
    strip = 32 * ceil_div(columns, 32 * ceil_div(_WARPS, down))
    strips = ceil_div(columns, strip)
    sums = gradient if strips == 1 else gradient.new_empty((strips, *gradient.shape))
    _pairwise(
        *(strips * down, upstream, boxes, others, sums),
        *(batch, rows, columns, strip, width, other_width, *upstream.stride(), measure, variant),
        num_warps=1,
    )
    if strips > 1:
        torch.sum(sums, 0, out=gradient)


@Kernel
def _pairwise(
    upstream,
    boxes,
    others,
    sums,
    batch: tl.int32,
    rows: tl.int32,
    columns: tl.int32,
    strip: tl.int32,
    width: tl.int64,
    other_width: tl.int64,
    scene_stride: tl.int64,
    row_stride: tl.int64,
    column_stride: tl.int64,
    MEASURE: tl.constexpr,
    VARIANT: tl.constexpr,
):
    """Each lane owns a box, and sums over the boxes near it in one strip of the others."""
    lane = tl.arange(0, 32)
    down = tl.cdiv(rows, 32)
    row = tl.program_id(0) % down * 32 + lane
    scene = (tl.program_id(0) // down % batch).to(tl.int64)
    first = tl.program_id(0) // down // batch * strip
    end = tl.minimum(first + strip, columns)
    upstream += scene * scene_stride + row.to(tl.int64) * row_stride

    mine, my_reach, _ = load_box(boxes + (scene * rows + row) * width, row < rows, MEASURE)
    turned = turn(mine)
    zero = tl.zeros_like(my_reach)
    total = (zero, zero, zero, zero, zero, zero, zero)
    while first < end:
        theirs, reach, _broken = load_box(
            others + (scene * columns + first + lane) * other_width, first + lane < end, MEASURE
        )
        if VARIANT == "iou":
            near = words(circles_meet(theirs, reach, mine, my_reach))
        else:
            near = words(both_solid(reach, my_reach))
        if anywhere(near != 0):
            candidates = turn(theirs)
            while anywhere(near != 0):
                other, column = take_lowest(candidates, near)
                weight = tl.load(
                    upstream + (first + column).to(tl.int64) * column_stride, near != 0
                )
                total = _add(total, _gradient(weight, turned, other, near != 0, MEASURE, VARIANT))
                near &= near - 1
        first += 32
    sums += ((tl.program_id(0) // down).to(tl.int64) * rows + row) * width
    _store(sums, total, width, row < rows)


@Kernel
def _aligned(
    upstream,
    a,
    b,
    a_gradient,
    b_gradient,
    pairs: tl.int64,
    rows: tl.int64,
    a_width: tl.int64,
    b_width: tl.int64,
    scene_stride: tl.int64,
    row_stride: tl.int64,
    MEASURE: tl.constexpr,
    VARIANT: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Even programs serve `a`, and odd ones `b`."""
    if tl.program_id(0) % 2 == 0:
        boxes, others, gradient, width, other_width = a, b, a_gradient, a_width, b_width
    else:
        boxes, others, gradient, width, other_width = b, a, b_gradient, b_width, a_width
    pair = (tl.program_id(0) // 2).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    present = pair < pairs
    box, reach, _ = load_box(boxes + pair * width, present, MEASURE)
    other, other_reach, _ = load_box(others + pair * other_width, present, MEASURE)
    weight = tl.load(upstream + pair // rows * scene_stride + pair % rows * row_stride, present)
    values = _gradient(weight, turn(box), turn(other), reach + other_reach >= 0, MEASURE, VARIANT)
    _store(gradient + pair * width, values, width, present)


@triton.jit
def _add(a, b):
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3], a[4] + b[4], a[5] + b[5], a[6] + b[6]


@triton.jit
def _store(row, values, width, present):
    """Write seven columns, and zeros in any further ones."""
    for column in tl.static_range(7):
        tl.store(row + column, values[column], present)
    further = 7
    while further < width:
        tl.store(row + further, 0, present)
        further += 1


@triton.jit
def _gradient(weight, box, other, solid, MEASURE: tl.constexpr, VARIANT: tl.constexpr):
    """`weight` times the value's derivatives by the columns of `box`. Both boxes are turned."""
    if VARIANT == "iou":
        return _of_overlap(weight, box, other, solid, MEASURE)
    else:
        _, by_iou, slopes = penalty(box, other, measure(box, other, MEASURE), MEASURE, VARIANT)
        through_iou = _of_overlap(weight * (1 - by_iou), box, other, solid, MEASURE)
        return _add(through_iou, _scaled(slopes, -weight, solid))


@triton.jit
def _scaled(slopes, scale, chosen):
    return (
        tl.where(chosen, scale * slopes[0], 0),
        tl.where(chosen, scale * slopes[1], 0),
        tl.where(chosen, scale * slopes[2], 0),
        tl.where(chosen, scale * slopes[3], 0),
        tl.where(chosen, scale * slopes[4], 0),
        tl.where(chosen, scale * slopes[5], 0),
        tl.where(chosen, scale * slopes[6], 0),
    )


@triton.jit
def _of_overlap(weight, box, other, solid, MEASURE: tl.constexpr):
    dtype = box.x.dtype
    tie = tie_of(box.x)
    w, h, p, q = box.half_x, box.half_y, other.half_x, other.half_y

    # The centre and heading of `box` in the frame of `other`, which is [-p, p] x [-q, q] there.
    dx = box.x.to(tl.float64) - other.x.to(tl.float64)
    dy = box.y.to(tl.float64) - other.y.to(tl.float64)
    x, y = (dx * other.cos + dy * other.sin).to(dtype), (dy * other.cos - dx * other.sin).to(dtype)
    c = (box.cos * other.cos + box.sin * other.sin).to(dtype)
    s = (box.sin * other.cos - box.cos * other.sin).to(dtype)
    frame = (x, y, p, q, tie, tie * ((w + h) + (p + q)))
    front, front_swept = _edge(c, s, w, h, frame)
    left, left_swept = _edge(-s, c, h, w, frame)
    rear, rear_swept = _edge(-c, -s, w, h, frame)
    right, right_swept = _edge(s, -c, h, w, frame)

    area = measure(box, other, "area")
    height, tall, other_tall = 1.0, 1.0, 1.0
    by_z = tl.zeros_like(area)
    by_dz = by_z
    if MEASURE == "3d":
        tall, other_tall, rise = 2 * box.half_z, 2 * other.half_z, box.z - other.z
        height = tl.minimum(box.half_z + other.half_z - tl.abs(rise), tl.minimum(tall, other_tall))
        room, slack = other.half_z - box.half_z, tie * (tall + other_tall)
        top, bottom = share_inside(room - rise, slack), share_inside(room + rise, slack)
        by_z, by_dz = area * (top - bottom), area * (top + bottom) * 0.5
    by_dx, by_dy = (front + rear) * 0.5 * height, (left + right) * 0.5 * height
    shared = area * height
    scale = weight
    if MEASURE != "area":
        union = 4 * w * h * tall + 4 * p * q * other_tall - shared
        iou = shared / union
        scale, own = weight * (1 + iou) / union, iou / (1 + iou)
        by_dx -= own * (2 * h * tall)
        by_dy -= own * (2 * w * tall)
        if MEASURE == "3d":
            by_dz -= own * (4 * w * h)

    along, across = (front - rear) * height, (left - right) * height
    cos, sin = box.cos.to(dtype), box.sin.to(dtype)
    by_yaw = ((front_swept + left_swept) + (rear_swept + right_swept)) * height
    by_x, by_y = along * cos - across * sin, along * sin + across * cos
    return _scaled((by_x, by_y, by_z, by_dx, by_dy, by_dz, by_yaw), scale, solid & (shared > 0))


@triton.jit
def _edge(normal_x, normal_y, distance, half, frame):
    """The length of an edge that is inside the other box, and the area it sweeps in turning."""
    x, y, p, q, tie, slack = frame
    x0, x1, x_share = _slab(x + distance * normal_x, -normal_y, p, tie, slack)
    y0, y1, y_share = _slab(y + distance * normal_y, normal_x, q, tie, slack)
    start = clamp(tl.maximum(x0, y0), -half, half)
    end = clamp(tl.minimum(x1, y1), start, half)
    length = (end - start) * x_share * y_share
    return length, length * (start + end) * -0.5


@triton.jit
def _slab(middle, speed, half, tie, slack):
    """From which t to which ``middle + t * speed`` is within ±`half`, and how much that counts."""
    parallel = tl.abs(speed) < tie
    share = tl.where(parallel, share_inside(half - tl.abs(middle), slack), 1)
    middle = tl.where(parallel, 0, tl.where(speed < 0, -middle, middle))
    pace = tl.where(parallel, 1e30, 1 / tl.abs(speed))
    return (-half - middle) * pace, (half - middle) * pace, share
