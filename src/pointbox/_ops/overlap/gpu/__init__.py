"""Box overlap on a GPU.

In a table, a warp takes 32 columns and a strip of rows. Aligned pairs get a thread each.
"""

import triton
import triton.language as tl
from torch import Tensor

from ...._geometry.gpu.boxes import circles_meet, load_box, measure, take, take_lowest, turn, words
from ...._runtime.gpu.jit import Kernel, ceil_div
from ...._runtime.gpu.lanes import anywhere, count_bits, drop_lowest, lowest_bit, nan_like, word
from .gradient import overlap_boxes_backward as overlap_boxes_backward
from .gradient import overlap_variant_backward as overlap_variant_backward
from .variants import both_solid, penalty

# Tall strips share the columns' trigonometry; short ones spread a small table over the chip. So
# many warps fill a large GPU many times, and once.
_WARPS, _FEW_WARPS = 16384, 1024
_ALIGNED_BLOCK = 128  # a pair for each thread


def overlap_boxes(a: Tensor, b: Tensor, measure: str, aligned: bool, out: Tensor) -> None:
    overlap_variant(a, b, measure, aligned, "iou", out)


def overlap_variant(
    a: Tensor, b: Tensor, measure: str, aligned: bool, variant: str, out: Tensor
) -> None:
    a, b = a.contiguous(), b.contiguous()
    (batch, rows, a_width), (_, columns, b_width) = a.shape, b.shape
    if aligned:
        pairs = batch * rows
        programs = ceil_div(pairs, _ALIGNED_BLOCK)
        _aligned(programs, a, b, out, pairs, a_width, b_width, measure, variant, _ALIGNED_BLOCK)
        return
    across = batch * ceil_div(columns, 32)
    lines = across * rows
    strip = 32 * ceil_div(lines, 32 * _WARPS) if lines > _WARPS else 1 + lines // _FEW_WARPS
    programs = across * ceil_div(rows, strip)
    sizes = rows, columns, a_width, b_width, strip
    _pairwise(programs, a, b, out, *sizes, measure, variant, num_warps=1)


@Kernel
def _pairwise(
    a,
    b,
    out,
    rows: tl.int32,
    columns: tl.int32,
    a_width: tl.int64,
    b_width: tl.int64,
    strip: tl.int32,
    MEASURE: tl.constexpr,
    VARIANT: tl.constexpr,
):
    """Fill 32 x 32 squares with the least value. Then measure their pairs that are near."""
    LEAST: tl.constexpr = 0 if VARIANT == "iou" else -1
    lane = tl.arange(0, 32)
    across, down = tl.cdiv(columns, 32), tl.cdiv(rows, strip)
    left = tl.program_id(0) % across * 32
    column = left + lane
    top = tl.program_id(0) // across % down * strip
    scene = (tl.program_id(0) // across // down).to(tl.int64)
    end = tl.minimum(top + strip, rows)

    mine, my_reach, my_broken = load_box(
        b + (scene * columns + column) * b_width, column < columns, MEASURE
    )
    turned = turn(mine)
    while top < end:
        present = top + lane < end
        theirs, reach, broken = load_box(
            a + (scene * rows + top + lane) * a_width, present, MEASURE
        )
        if VARIANT == "iou":
            near = words(circles_meet(theirs, reach, mine, my_reach))
        else:
            near = words(both_solid(reach, my_reach))
        corner = out + (scene * rows + top) * columns + left
        tl.store(
            corner + lane[None, :] + lane[:, None].to(tl.int64) * columns,
            tl.where(broken[:, None] | my_broken[None, :], nan_like(reach), LEAST),
            present[:, None] & (column < columns)[None, :],
        )
        tl.debug_barrier()
        if anywhere(near != 0):
            _measure_pairs(corner, columns, near, turn(theirs), turned, MEASURE, VARIANT)
        top += 32


@triton.jit
def _measure_pairs(
    corner, pitch, near, rows, columns, MEASURE: tl.constexpr, VARIANT: tl.constexpr
):
    """Lanes take equal runs of a square's pairs, since a few columns often have most of them."""
    counts = count_bits(near)
    ends = tl.cumsum(counts, 0)
    total = tl.max(ends, 0)
    run = tl.cdiv(total, 32)
    pair = tl.arange(0, 32) * run
    column = tl.zeros_like(pair)
    for level in tl.static_range(4, -1, -1):
        column += tl.where(tl.gather(ends, column + (1 << level) - 1, 0) <= pair, 1 << level, 0)
    left = drop_lowest(tl.gather(near, column, 0), pair - tl.gather(ends - counts, column, 0))

    occupied = word(near != 0)
    while run > 0:
        other, row = take_lowest(rows, left)
        value = _value(other, take(columns, column), MEASURE, VARIANT)
        tl.store(corner + row.to(tl.int64) * pitch + column, value, pair < total)
        left &= left - 1
        column = tl.where(left == 0, lowest_bit(occupied & (-2 << column)), column)
        left = tl.where(left == 0, tl.gather(near, column, 0), left)
        pair, run = pair + 1, run - 1


@Kernel
def _aligned(
    a,
    b,
    out,
    pairs: tl.int64,
    a_width: tl.int64,
    b_width: tl.int64,
    MEASURE: tl.constexpr,
    VARIANT: tl.constexpr,
    BLOCK: tl.constexpr,
):
    LEAST: tl.constexpr = 0 if VARIANT == "iou" else -1
    pair = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    box_a, reach_a, broken_a = load_box(a + pair * a_width, pair < pairs, MEASURE)
    box_b, reach_b, broken_b = load_box(b + pair * b_width, pair < pairs, MEASURE)
    value = tl.where(
        reach_a + reach_b >= 0, _value(turn(box_a), turn(box_b), MEASURE, VARIANT), LEAST
    )
    tl.store(out + pair, tl.where(broken_a | broken_b, nan_like(value), value), pair < pairs)


@triton.jit
def _value(a, b, MEASURE: tl.constexpr, VARIANT: tl.constexpr):
    value = measure(a, b, MEASURE)
    if VARIANT != "iou":
        value -= penalty(a, b, value, MEASURE, VARIANT)[0]
    return value
