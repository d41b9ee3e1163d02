"""Finds the points in each box on a GPU, in one of two ways.

`mark` tests every pair once, with a lane for each of 32 boxes, and stores a bit for each. Many
boxes in a large cloud instead go through its tiles, with a warp for each box.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...._geometry.gpu.boxes import holds, load_container, meets, words
from ...._geometry.gpu.listing import list_first
from ...._geometry.gpu.tiles import make_tiles, tree_of
from ...._runtime.gpu.jit import Kernel, ceil_div, processors
from ...._runtime.gpu.lanes import count_bits, lowest_bit, valid_rows

# A warp takes more words of 32 points once each multiprocessor has this many warps, up to a limit.
_WARPS, _MOST_WORDS = 16, 16
_BLOCK = tl.constexpr(512)  # words that are listed at once


def mark(points: Tensor, boxes: Tensor, lengths: Tensor | None, margin: float) -> Tensor:
    """For each box, the set of its points as words of 32 bits."""
    (batch, size, width), (_, count, box_width) = points.shape, boxes.shape
    total, groups = ceil_div(size, 32), batch * ceil_div(count, 32)
    bits = points.new_empty(batch * count * total, dtype=torch.int32)
    if each := min(ceil_div(groups * total, _WARPS * processors(points) or 1), _MOST_WORDS):
        _mark(
            *(groups * ceil_div(total, each), points, boxes, lengths, bits),
            *(size, count, width, box_width, each, margin),
            num_warps=1,
        )
    return bits


@Kernel
def _mark(
    points,
    boxes,
    lengths,
    bits,
    size: tl.int32,
    count: tl.int32,
    width: tl.int64,
    box_width: tl.int64,
    each: tl.int32,
    margin: tl.float64,
):
    """A warp tests 32 boxes against `each` words of points."""
    total = tl.cdiv(size, 32)
    across, down = tl.cdiv(total, each), tl.cdiv(count, 32)
    word = tl.program_id(0) % across * each
    end = tl.minimum(word + each, total)
    roi = tl.program_id(0) // across % down * 32 + tl.arange(0, 32)
    scene = (tl.program_id(0) // across // down).to(tl.int64)
    points += scene * size * width
    length = valid_rows(lengths, scene, size)
    x, y, z = _load_word(points, width, word, length)
    box = load_container(boxes + (scene * count + roi) * box_width, roi < count, margin)
    bits += (scene * count + roi) * total
    while word < end:
        ahead = _load_word(points, width, word + 1, length)  # arrives during the tests
        inside = words(holds(box, x[:, None], y[:, None], z[:, None]))
        tl.store(bits + word, inside, roi < count)
        x, y, z = ahead
        word += 1


@triton.jit
def _load_word(points, width, word, length):
    """32 points. Those past the cloud's length are NaN."""
    point = 32 * word + tl.arange(0, 32)
    row, present = points + point * width, point < length
    x = tl.load(row, present, float("nan"))
    return x, tl.load(row + 1, present, 0), tl.load(row + 2, present, 0)


@triton.jit
def list_marked(bits, roi, size, indices, samples):
    """Write the indices of a box's first points. Gives their number, which may pass `samples`."""
    total = tl.cdiv(size, 32)
    bits += roi * total
    found, done = 0, 0
    while (done < total) & (found < samples):
        word = done + tl.arange(0, _BLOCK)
        left = tl.load(bits + word, word < total, 0)
        hits = count_bits(left)
        slot = found + tl.cumsum(hits, 0) - hits
        rounds = tl.max(hits, 0)
        while rounds > 0:
            tl.store(indices + slot, 32 * word + lowest_bit(left), (left != 0) & (slot < samples))
            left &= left - 1
            slot += 1
            rounds -= 1
        found += tl.sum(hits, 0)
        done += _BLOCK
    return found


def list_by_tiles(
    points: Tensor, boxes: Tensor, lengths: Tensor | None, margin: float, indices: Tensor
) -> Tensor:
    """Write the indices of each box's first points, and give their numbers."""
    (batch, size, width), (_, count, box_width) = points.shape, boxes.shape
    counts = indices.new_empty(batch * count, dtype=torch.int32)
    _find(
        *(batch * count, points, boxes, lengths, *make_tiles(points, lengths, 32)[2:]),
        *(indices, counts, size, count, indices.shape[2], width, box_width, margin),
        num_warps=1,
    )
    return counts


@Kernel
def _find(
    points,
    boxes,
    lengths,
    xyz,
    rows,
    bounds,
    earliest,
    indices,
    counts,
    size: tl.int32,
    count: tl.int32,
    samples: tl.int32,
    width: tl.int64,
    box_width: tl.int64,
    margin: tl.float64,
):
    roi = tl.program_id(0).to(tl.int64)
    scene = roi // count
    box = load_container(boxes + roi * box_width, True, margin)
    tree = tree_of(xyz, rows, bounds, earliest, None, scene, size, 32)
    points += scene * size * width
    indices += roi * samples
    length = valid_rows(lengths, scene, size)
    tl.store(
        counts + roi, list_first(box, points, length, width, tree, indices, samples, holds, meets)
    )
