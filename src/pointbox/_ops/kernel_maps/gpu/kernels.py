"""The kernels that choose a layer's cells and link two sets of cells.

Keys go into a set that ranks them. A launch goes through several passes, in which a job is a block
of cells or of the set's words.
"""

import triton
import triton.language as tl

from ...._primitives.gpu.ranks import blocks_in, count, mark, rank
from ...._runtime.gpu.jit import Kernel
from ...._runtime.gpu.lanes import poll
from ...._runtime.gpu.mailbox import post
from ...._runtime.gpu.phases import COUNTERS, draw, finish, wait
from .cells import choices, choose, key_of, load_cells, mixed_key_of, origin_of, store_cells

CELLS = tl.constexpr(256)  # in a job that takes their taps: one a thread
KEYS = tl.constexpr(512)  # in a job that takes the cells alone
FILL = tl.constexpr(8192)  # integers in a job that only writes them
_TOP = tl.constexpr(2**30)  # a row is stored as this less the row, so that zero means none


@Kernel
def screen(
    copy,
    stray,
    cells,
    rows: tl.int32,
    batch_size: tl.int32,
    size_w: tl.int32,
    size_x: tl.int32,
    size_y: tl.int32,
    size_z: tl.int32,
    origin_w: tl.int32,
    origin_x: tl.int32,
    origin_y: tl.int32,
    origin_z: tl.int32,
    WIDTH: tl.constexpr,
):
    grid, row = (batch_size, size_w, size_x, size_y, size_z), _rows(tl.program_id(0), KEYS)
    origin = (origin_w, origin_x, origin_y, origin_z)
    cell, on_grid = load_cells(cells, row, rows, grid, origin, WIDTH)
    tl.store(stray, True, tl.max(((cell[0] >= 0) & ~on_grid).to(tl.int32), 0) > 0)
    for column in tl.static_range(WIDTH):
        at = row.to(tl.int64) * WIDTH + column
        tl.store(copy + at, tl.load(cells + at, row < rows), row < rows)


@Kernel.aligning(3)
def reach(
    memory,
    new_cells,
    table,
    cells,
    total,
    mailbox,
    rows: tl.int32,
    room: tl.int32,
    ticket: tl.int32,
    jobs: tl.int32,
    fills: tl.int32,
    root: tl.int32,
    deep: tl.int32,
    mixed_bits: tl.int32,
    batch_size: tl.int32,
    size_w: tl.int32,
    size_x: tl.int32,
    size_y: tl.int32,
    size_z: tl.int32,
    new_w: tl.int32,
    new_x: tl.int32,
    new_y: tl.int32,
    new_z: tl.int32,
    origin_w: tl.int32,
    origin_x: tl.int32,
    origin_y: tl.int32,
    origin_z: tl.int32,
    WIDTH: tl.constexpr,
    STEPS: tl.constexpr,
    AT_ONCE: tl.constexpr,
    DIVIDE: tl.constexpr,
    MIXED: tl.constexpr,
    LEVELS: tl.constexpr,
    WIDE: tl.constexpr,
):
    """Put the cells that are reached into the set. A cell's rank is then its row.

    The table has `room` columns. With a `mailbox` for the count, it has no spare ones.
    """
    grid = (batch_size, size_w, size_x, size_y, size_z)
    new_grid = (batch_size, new_w, new_x, new_y, new_z)
    coarse = (origin_w, origin_x, origin_y, origin_z)
    memory = memory.to(tl.pointer_type(tl.int64))
    keys, job = (memory + COUNTERS, root, deep), draw(memory)
    level, start = _level_of(job, jobs, keys, LEVELS)
    if (level == LEVELS) & (job < start + fills):  # these belong to the last pass that counts
        _clear(new_cells, job - start, room.to(tl.int64) * WIDTH)
        if table is not None:
            _clear(table, job - start, room.to(tl.int64) * choices(STEPS, False))
        wait(memory, start - blocks_in(keys, LEVELS - 1))
        finish(memory, start + fills)
    elif (level < LEVELS) & (job >= start + jobs):
        wait(memory, start + jobs)
        count(keys, job - start - jobs, total, level, LEVELS)
        finish(memory, start + jobs + blocks_in(keys, level) + (level == LEVELS - 1) * fills)
    else:
        start += (level == LEVELS) * fills
        row = _rows(job - start, CELLS)[:, None]
        cell, valid = load_cells(cells, row, rows, grid, origin_of(coarse, STEPS, DIVIDE), WIDTH)
        wait(memory, start)
        pitch = room.to(tl.int64)
        if mailbox is not None:  # noqa: SIM102
            if level == LEVELS:
                found = poll(total)
                post(mailbox, ticket, found, job == start)
                pitch = tl.minimum(found, pitch)
        for first in range(0, choices(STEPS, DIVIDE), AT_ONCE):
            choice = first + tl.arange(0, AT_ONCE)[None, :]
            other, tap, hit = choose(cell, choice, new_grid, STEPS, DIVIDE)
            if MIXED:
                key = mixed_key_of(other, new_grid, mixed_bits, WIDE)
            else:
                key = key_of(other, new_grid, WIDE)
            if level < LEVELS:
                mark(keys, key, hit & valid, level, LEVELS)
            else:
                place, hit = rank(keys, key, hit & valid, LEVELS, LEVELS)
                place, hit = place.to(tl.int64), hit & (place < room)
                new_origin = origin_of(coarse, STEPS, not DIVIDE)
                store_cells(new_cells, place, other, new_origin, hit, WIDTH)
                if table is not None:
                    _enter(table + tap * pitch + place, row, hit)
        if level < LEVELS:
            finish(memory, start + jobs)


@Kernel.aligning(1)
def link(
    table,
    indexed,
    probes,
    memory,
    indexed_rows: tl.int32,
    probe_rows: tl.int32,
    fills: tl.int32,
    set_size: tl.int64,
    root: tl.int32,
    deep: tl.int32,
    batch_size: tl.int32,
    size_w: tl.int32,
    size_x: tl.int32,
    size_y: tl.int32,
    size_z: tl.int32,
    probe_w: tl.int32,
    probe_x: tl.int32,
    probe_y: tl.int32,
    probe_z: tl.int32,
    origin_w: tl.int32,
    origin_x: tl.int32,
    origin_y: tl.int32,
    origin_z: tl.int32,
    WIDTH: tl.constexpr,
    STEPS: tl.constexpr,
    AT_ONCE: tl.constexpr,
    MODE: tl.constexpr,
    OWN: tl.constexpr,
    LEVELS: tl.constexpr,
    WIDE: tl.constexpr,
):
    """Index one set of cells by key, and then look up what each of the `probes` reaches.

    In the modes "submanifold" and "lookup" the probes are the outputs, and each writes its own
    column of the table. In the others they are the inputs, which have fewer taps to try, and each
    enters itself under the outputs that it finds.
    """
    memory = memory.to(tl.pointer_type(tl.int64))
    grid, keys = (batch_size, size_w, size_x, size_y, size_z), (memory + COUNTERS, root, deep)
    coarse = (origin_w, origin_x, origin_y, origin_z)
    lowest = (memory + COUNTERS + set_size).to(tl.pointer_type(tl.int32))  # by rank
    job, jobs = draw(memory), tl.cdiv(indexed_rows, KEYS)
    level, start = _level_of(job, jobs, keys, LEVELS)
    if job < start + jobs:
        row, origin = _rows(job - start, KEYS), origin_of(coarse, STEPS, MODE == "transposed")
        cell, valid = load_cells(indexed, row, indexed_rows, grid, origin, WIDTH)
        wait(memory, start)
        if level < LEVELS:
            mark(keys, key_of(cell, grid, WIDE), valid, level, LEVELS)
        else:
            place, _ = rank(keys, key_of(cell, grid, WIDE), valid, LEVELS, LEVELS)
            tl.atomic_max(lowest + place, -row + _TOP, valid, sem="relaxed")
        finish(memory, start + jobs + (level == LEVELS) * fills)
    elif level < LEVELS:
        wait(memory, start + jobs)
        count(keys, job - start - jobs, None, level, LEVELS)
        finish(memory, start + jobs + blocks_in(keys, level))
    elif job < start + jobs + fills:
        _clear(table, job - start - jobs, indexed_rows.to(tl.int64) * choices(STEPS, False))
        wait(memory, start)
        finish(memory, start + jobs + fills)
    else:
        probe = _rows(job - start - jobs - fills, CELLS)[:, None]
        own_grid = (batch_size, probe_w, probe_x, probe_y, probe_z)
        own_origin = origin_of(coarse, STEPS, MODE == "regular")
        centre, on_grid = load_cells(probes, probe, probe_rows, own_grid, own_origin, WIDTH)
        wait(memory, start + jobs + fills)
        if MODE == "regular" or MODE == "transposed":
            for first in range(0, choices(STEPS, MODE == "regular"), AT_ONCE):
                choice = first + tl.arange(0, AT_ONCE)[None, :]
                other, tap, hit = choose(centre, choice, grid, STEPS, MODE == "regular")
                found = _find(keys, lowest, key_of(other, grid, WIDE), hit & on_grid, LEVELS)
                _enter(table + tap.to(tl.int64) * indexed_rows + found, probe, found >= 0)
        else:
            taps: tl.constexpr = STEPS[0] * STEPS[4] * STEPS[8] * STEPS[12]
            repeated = tl.zeros(probe.shape, tl.int1)
            if MODE == "submanifold":
                repeated = _find(keys, lowest, key_of(centre, grid, WIDE), on_grid, LEVELS) != probe
            for first in range(0, taps, 32):  # so that a small kernel's taps are constants
                for more in tl.static_range(0, taps if taps < 32 else 32, AT_ONCE):
                    tap = first + more + tl.arange(0, AT_ONCE)[None, :]
                    other, _, hit = choose(centre, tap, grid, STEPS, False)
                    found = _find(keys, lowest, key_of(other, grid, WIDE), hit & on_grid, LEVELS)
                    found = tl.where(repeated, tl.where(on_grid & (tap == OWN), probe, -1), found)
                    entry = table + tap.to(tl.int64) * probe_rows + probe
                    tl.store(entry, found, (probe < probe_rows) & (tap < taps))


@Kernel
def reverse(reversed_table, table, rows: tl.int32, size: tl.int32):
    blocks = tl.cdiv(rows, FILL)
    tap = (tl.program_id(0) // blocks).to(tl.int64)
    reader = tl.program_id(0) % blocks * FILL + tl.arange(0, FILL)
    row = tl.load(table + tap * rows + reader, reader < rows, -1)
    tl.store(reversed_table + tap * size + row, reader, (row >= 0) & (row < size))


@triton.jit
def _enter(entry, row, present):
    """Of repeated cells the lowest row wins. As an unsigned number, -1 is the highest."""
    tl.atomic_min(entry.to(tl.pointer_type(tl.uint32)), row.to(tl.uint32), present, sem="relaxed")


@triton.jit
def _find(keys, lowest, key, present, LEVELS: tl.constexpr):
    """The lowest row that has each key, or -1."""
    place, present = rank(keys, key, present, LEVELS, LEVELS)
    stored = tl.load(lowest + place, present, 0)
    return tl.where(stored > 0, -stored + _TOP, -1)


@triton.jit
def _level_of(job, jobs, keys, LEVELS: tl.constexpr):
    """The level that a job works on, and that level's first job. `LEVELS` is the finished set.

    Each level has so many `jobs` on the cells, and then one for each of its blocks.
    """
    first, further = jobs + keys[1], jobs + keys[2]
    level = tl.minimum(tl.where(job < first, 0, (job - first) // further + 1), LEVELS)
    return level, tl.where(level > 0, first + (level - 1) * further, 0)


@triton.jit
def _clear(array, block, size):
    start, lane = block.to(tl.int64) * FILL, tl.arange(0, 1024)
    if start + FILL <= size:  # with no mask, the stores are wide
        for done in range(0, FILL, 1024):
            tl.store(array + start + done + lane, -1)
    else:
        for at in range(start, size, 1024):
            tl.store(array + at + lane, -1, at + lane < size)


@triton.jit
def _rows(block, SIZE: tl.constexpr):
    return tl.arange(0, SIZE) + block * SIZE
