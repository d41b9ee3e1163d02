"""Points in boxes on a CPU: each job sorts a run of points into tiles, which each box searches."""

import numpy as np

from ..._core.operator import Array
from ..._geometry.cpu import tiles as tiles_cpu
from ..._geometry.cpu.boxes import VOLUME, bounds_of, holds, is_solid, region_of
from ..._geometry.cpu.tiles import TILE, Tiles
from ..._runtime.cpu import simd
from ..._runtime.cpu.jit import Strided, kernel, length_of, optional, signed
from ..._runtime.cpu.simd import LANES
from ..._runtime.cpu.threads import spread, threads_for

# Points in one job. Few sort within the cache and balance the threads; many share each box's
# search.
_CHUNK = 4096
# The sort costs about as much as testing every point against this many boxes.
_BOXES_WORTH_A_SORT = 32


def first_box(
    points: Array, boxes: Array, lengths: Array | None, margin: float, first: Array
) -> None:
    _launch(points, boxes, optional(lengths), margin, first, np.empty((0, 0, 0), bool))


def all_boxes(
    points: Array, boxes: Array, lengths: Array | None, margin: float, inside: Array
) -> None:
    _launch(points, boxes, optional(lengths), margin, np.empty((0, 0), np.int64), inside)


def _launch(
    points: Array, boxes: Array, lengths: Array, margin: float, first: Array, inside: Array
) -> None:
    batch, size, _ = points.shape

    def work(counter: Array) -> None:
        tiles = tiles_cpu.allocate(min(size, _CHUNK), points.dtype)
        near, wanted = np.empty(_CHUNK // TILE, np.int32), np.empty(_CHUNK // TILE, np.int64)
        _find_members(counter, tiles, near, wanted, points, boxes, lengths, margin, first, inside)

    cost = batch * size * (10 + boxes.shape[1] / 20)
    spread(work, threads_for(batch * -(-size // _CHUNK), cost))


@kernel
def _find_members(
    counter: Array,
    tiles: Tiles,
    near: Array,
    wanted: Array,
    points: Strided,
    boxes: Strided,
    lengths: Strided,
    margin: float,
    first: Array,
    inside: Array,
) -> None:
    """Fill whichever of `first` and `inside` is not empty."""
    (batch, size, _), box_count = points.shape, boxes.shape[1]
    chunks = -(-size // _CHUNK)
    while True:
        job = simd.next_job(counter)
        if job >= batch * chunks:
            return
        b, start = job // chunks, job % chunks * _CHUNK
        stop = min(start + _CHUNK, size)
        if len(first):
            for i in range(start, stop):
                first[b, i] = -1
        else:
            simd.clear(inside, (b, start, 0), (stop - start) * box_count)
        count = tiles_cpu.fill(tiles, points[b], start, min(stop, length_of(lengths, b, size)))
        if not count:
            continue
        if box_count >= _BOXES_WORTH_A_SORT:
            tiles_cpu.sort(tiles, signed(0), count, signed(tiles_cpu.CROWD))
        tiles_cpu.bound(tiles, count)
        for tile in range(len(wanted)):
            wanted[tile] = -1  # a bit for each point that may take another box

        for box in range(box_count):
            if not is_solid(boxes[b, box], VOLUME):
                continue
            region = region_of(boxes[b, box], margin)
            low, high = bounds_of(region)
            for hit in range(tiles_cpu.search(tiles, count, low, high, near)):
                tile = near[hit]
                if not wanted[tile]:
                    continue
                mask = 0
                for step in range(TILE // LANES):
                    mask |= holds(region, tiles.xyz, tile * TILE + step * LANES) << (step * LANES)
                mask &= wanted[tile]
                if len(first):
                    wanted[tile] &= ~mask
                while mask:
                    point = np.uint32(tiles.index[0, tile * TILE + simd.lowest_bit(mask)])
                    mask &= mask - 1
                    if len(first):
                        first[b, point] = box
                    else:
                        inside[b, point, box] = True
