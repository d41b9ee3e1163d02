"""Voxelisation on a CPU.

A job numbers one cloud's voxels, by passing its points in order through a hash table. Then each
job writes a run of a cloud's voxels, which for hard voxels is most of the work.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._core.operator import Array
from ..._primitives.cpu.hash import home, table_bits
from ..._runtime.cpu import simd
from ..._runtime.cpu.halves import as_bits, widen
from ..._runtime.cpu.jit import Strided, inline, kernel, scratch, unsigned
from ..._runtime.cpu.threads import spread, threads_for
from .portable import sort_voxels

# Points whose cells are computed in one vectorised pass, and whose slots are then fetched ahead.
_CHUNK = 256
_INT32 = np.dtype(np.int32)
# The columns of a cloud's record: where its points begin and end, where its voxels begin in the
# scratch memory and in the results, and how many they are.
_START, _END, _FOUND, _FIRST_ROW, _VOXELS = range(5)
# The rows of a chunk, after x, y and z: being in the grid, the first slot, and those in it.
_INSIDE, _SLOT, _LIST = 3, 4, 5


class _Numbered(NamedTuple):
    points: Array
    """``(B * N, F)``."""
    clouds: Array
    found: Array
    """Each cloud's cells."""
    numbers: Array
    """Each point's voxel within its cloud, or -1."""


def find_voxels(points: Array, *arguments: Any) -> None:
    *options, max_voxels, padded, sort, cells, counts, voxel, count = arguments
    numbered = _number_voxels(points, *options, max_voxels, padded, cells, counts, count)
    if count.sum() < 0:
        return
    voxel[...] = -1
    spread(
        lambda counter: _tally(counter, *numbered[1:], cells, counts, voxel.reshape(-1)),
        threads_for(len(numbered.clouds), 3 * voxel.size),
    )
    if sort:
        rows = slice(None if padded else count[0])
        sort_voxels(cells[rows], counts[rows], voxel, count, max_voxels if padded else None)


def fill_voxels(points: Array, *arguments: Any) -> None:
    *options, padded, _, voxels, cells, counts, count = arguments
    points, clouds, *rest = _number_voxels(points, *options, padded, cells, counts, count)
    if not len(voxels):
        return
    written = len(voxels) if padded else count[0]
    writing = written * voxels[0].nbytes / 20
    parts = -(-threads_for(written, writing) // len(clouds))  # each reads all the cloud's numbers
    threads = threads_for(parts * len(clouds), len(points) + writing)
    bits = f"u{points.itemsize}"  # one kernel serves all types of a size
    layout = (parts, len(voxels) // len(clouds) if padded else 0)
    arrays = (points.view(bits), clouds, *rest, voxels.view(bits), cells, counts)
    spread(lambda counter: _fill(counter, *layout, *arrays), threads)


def _number_voxels(points: Array, *arguments: Any) -> _Numbered:
    """Also writes `count`, and the spare rows of padded `cells` and `counts`."""
    lengths, offsets, _, low, size, shape, max_voxels, padded, cells, counts, count = arguments
    batch, height, width = points.shape
    clouds = np.empty((batch if offsets is None else len(offsets) - 1, 5), np.int64)
    if offsets is None:
        clouds[:, _START] = np.arange(batch) * height
        taken = height if lengths is None else lengths.clip(0, height)
        clouds[:, _END] = clouds[:, _START] + taken
    else:
        edges = np.maximum.accumulate(offsets.clip(0, height))
        clouds[:, _START], clouds[:, _END] = edges[:-1], edges[1:]
    points = points.reshape(batch * height, width)
    room = np.minimum(clouds[:, _END] - clouds[:, _START], max_voxels)
    clouds[:, _FOUND] = room.cumsum() - room
    found, numbers = scratch(((int(room.sum()), 3), _INT32), ((len(points),), _INT32))
    slots = 2 << (int(room.max(initial=1)) - 1).bit_length()
    with np.errstate(over="ignore"):
        grid = np.array([low, size], np.float64 if points.itemsize == 8 else np.float32)
    limits = np.array([(0, n - 1) for n in shape] or [(-(2**31), 2**31 - 1)] * 3, np.int32)
    lost = np.zeros(1, np.int64)

    def work(counter: Array) -> None:
        own = scratch(
            ((slots,), _INT32),
            ((3, _CHUNK), grid.dtype),
            ((6, _CHUNK), _INT32),
        )
        job = (as_bits(points), grid, limits, max_voxels, clouds, found, numbers, lost)
        _number(counter, *job, *own)

    spread(work, threads_for(len(clouds), 8 * len(points)))
    sizes = clouds[:, _VOXELS]
    if padded:
        clouds[:, _FIRST_ROW] = np.arange(len(clouds)) * max_voxels
        cells[...], counts[...], count[...] = -1, 0, sizes
    else:
        clouds[:, _FIRST_ROW] = sizes.cumsum() - sizes
        count[0] = -1 if lost[0] and not shape else sizes.sum()
    return _Numbered(points, clouds, found, numbers)


@kernel
def _number(
    counter: Array,
    points: Strided,
    grid: Array,
    limits: Array,
    max_voxels: int,
    clouds: Array,
    found: Array,
    numbers: Array,
    lost: Array,
    table: Array,
    xyz: Array,
    chunk: Array,
) -> None:
    """A slot of `table` holds a voxel's number plus 1. `lost` marks a finite point with no cell."""
    while True:
        b = simd.next_job(counter)
        if b >= len(clouds):
            return
        start, end = clouds[b, _START], clouds[b, _END]
        bits = table_bits(min(end - start, max_voxels))
        simd.clear(table, 0, 1 << bits)
        cells, voxels, last = found[clouds[b, _FOUND] :], 0, unsigned((1 << bits) - 1)
        for first in range(start, end, _CHUNK):
            count = min(_CHUNK, end - first)
            if _locate(points[first : first + count], grid, limits, bits, xyz, chunk):
                lost[0] = 1
            own, inside = numbers[first : first + count], 0
            for i in range(count):
                own[i] = -1
            for i in range(count):
                chunk[_LIST, unsigned(inside)] = i
                inside += chunk[_INSIDE, i]
            for at in range(inside):
                simd.prefetch(table, chunk[_SLOT, unsigned(chunk[_LIST, at])])
            for at in range(inside):
                i = unsigned(chunk[_LIST, at])
                x, y, z, slot = chunk[0, i], chunk[1, i], chunk[2, i], unsigned(chunk[_SLOT, i])
                number = table[slot] - 1
                while number >= 0:
                    row = unsigned(number)
                    if (cells[row, 0] ^ x) | (cells[row, 1] ^ y) | (cells[row, 2] ^ z) == 0:
                        break
                    slot = (slot + unsigned(1)) & last
                    number = table[slot] - 1
                if number < 0 and voxels < max_voxels:
                    number, row = voxels, unsigned(voxels)
                    cells[row, 0], cells[row, 1], cells[row, 2] = x, y, z
                    voxels += 1
                    table[slot] = voxels
                own[i] = number
        clouds[b, _VOXELS] = voxels


@inline
def _locate(points: Array, grid: Array, limits: Array, bits: int, xyz: Array, chunk: Array) -> bool:
    """Fill `chunk`, but for its list. Gives whether a finite point is outside the grid."""
    count, edge, zero = len(points), xyz.dtype.type(2.0**31), xyz.dtype.type(0)
    for i in range(count):
        xyz[0, i], xyz[1, i] = widen(points[i, 0]), widen(points[i, 1])
        xyz[2, i] = widen(points[i, 2])
    for i in range(count):
        chunk[_INSIDE, i] = 1
    for axis in range(3):
        low, size, least, most = grid[0, axis], grid[1, axis], limits[axis, 0], limits[axis, 1]
        for i in range(count):
            floor = np.floor((xyz[axis, i] - low) / size)
            fits = (floor >= -edge) & (floor < edge)
            cell = np.int32(floor if fits else zero)
            chunk[axis, i] = cell
            chunk[_INSIDE, i] &= fits & (cell >= least) & (cell <= most)
    lost = False
    for i in range(count):
        chunk[_SLOT, i] = home(chunk[0, i], chunk[1, i], chunk[2, i], bits)
        finite = not math.isnan(zero * xyz[0, i] + zero * xyz[1, i] + zero * xyz[2, i])
        lost |= finite & (chunk[_INSIDE, i] == 0)
    return lost


@kernel
def _tally(
    counter: Array,
    clouds: Array,
    found: Array,
    numbers: Array,
    cells: Array,
    counts: Array,
    voxel: Array,
) -> None:
    while True:
        b = simd.next_job(counter)
        if b >= len(clouds):
            return
        _open(clouds, b, 0, clouds[b, _VOXELS], found, cells, counts)
        first = clouds[b, _FIRST_ROW]
        for point in range(unsigned(clouds[b, _START]), unsigned(clouds[b, _END])):
            if numbers[point] >= 0:
                voxel[point] = first + numbers[point]
                counts[unsigned(first + numbers[point])] += 1


@kernel
def _fill(
    counter: Array,
    parts: int,
    run: int,
    points: Strided,
    clouds: Array,
    found: Array,
    numbers: Array,
    voxels: Array,
    cells: Array,
    counts: Array,
) -> None:
    """A job owns one of `parts` parts of a cloud's voxels, and of the spare rows of its `run`."""
    _, depth, width = voxels.shape
    while True:
        job = simd.next_job(counter)
        if job >= len(clouds) * parts:
            return
        b, part = job // parts, job % parts
        first, size = clouds[b, _FIRST_ROW], clouds[b, _VOXELS]
        low, high = size * part // parts, size * (part + 1) // parts
        _open(clouds, b, low, high, found, cells, counts)
        clean = low
        for point in range(unsigned(clouds[b, _START]), unsigned(clouds[b, _END])):
            number = numbers[point]
            if unsigned(number - low) < unsigned(high - low):
                if number >= clean:  # rows are met in order, so they are cleared just before use
                    rows = min(1 + 2048 // (depth * width), high - clean)
                    simd.clear(voxels, (first + clean, 0, 0), rows * depth * width)
                    clean += rows
                row = unsigned(first + number)
                slot = counts[row]
                if slot < depth:
                    counts[row] = slot + 1
                    _copy(voxels[row, unsigned(slot)], points[point])
        spare = max(run - size, 0)
        low, high = spare * part // parts, spare * (part + 1) // parts
        simd.clear(voxels, (first + size + low, 0, 0), (high - low) * depth * width)


@inline
def _copy(out: Array, point: Array) -> None:
    """A loop or a call would take longer to start than a few columns take to copy."""
    width = len(point)
    if point.strides[0] == point.itemsize and 4 <= width <= 8:
        simd.copy(out, 0, point, 0, 4)
        simd.copy(out, width - 4, point, width - 4, 4)
    else:
        for column in range(width):
            out[column] = point[column]


@inline
def _open(
    clouds: Array, b: int, low: int, high: int, found: Array, cells: Array, counts: Array
) -> None:
    """Write the cells of some of a cloud's voxels, and counts of 0."""
    skip, first, start = cells.shape[1] - 3, clouds[b, _FIRST_ROW], clouds[b, _FOUND]
    for number in range(low, high):
        row = unsigned(first + number)
        cells[row, 0], counts[row] = b, 0
        for axis in range(3):
            cells[row, unsigned(skip + axis)] = found[unsigned(start + number), axis]
