"""Sampling by features or from a matrix on a GPU, one pick at a time.

A program keeps its share of a cloud's distances in registers. Programs that share a cloud post
their best points after each pick and wait for each other, so they are launched to run all at once.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from ..._runtime.gpu.jit import Kernel, ceil_div, packed, processors, registers
from ..._runtime.gpu.lanes import INF, anywhere, as_integer, clamp, finite, first, poll, valid_rows
from . import portable

# Points for each program. A feature distance is a long chain of sums, so features take the
# smallest block that the GPU has enough processors for. A matrix row is too little work to share.
_BLOCKS = (128, 256, 1024, 4096, 16384)
_THREADS = tl.constexpr(256)  # each reads one program's post
_NONE = tl.constexpr(2**31 - 1)


def sample_features(
    features: Tensor,
    lengths: Tensor | None,
    starts: Tensor | None,
    start: int,
    num_samples: int,
    indices: Tensor,
) -> None:
    batch, size, _ = features.shape
    room = min(max(processors(indices), 1), _THREADS.value)
    if size > room * _BLOCKS[-1]:  # millions of points: array code is bound by memory too
        portable.sample_features(features, lengths, starts, start, num_samples, indices)
        return
    wide = [block for block in _BLOCKS if batch * ceil_div(size, block) <= room or block >= size]
    tables = (features.contiguous(), features.mT.contiguous())
    _launch((indices, *tables, packed(lengths), packed(starts)), start, min(wide, default=16384))


def sample_matrix(
    distances: Tensor, starts: Tensor | None, start: int, num_samples: int, indices: Tensor
) -> None:
    block = min((block for block in _BLOCKS if block >= distances.shape[1]), default=4096)
    _launch((indices, distances.contiguous(), None, None, packed(starts)), start, block)


def _launch(arrays: tuple[Any, ...], start: int, block: int) -> None:
    """Sample as many clouds at a time as can run at once."""
    indices, rows = arrays[:2]
    batch, size, width = rows.shape
    shares = ceil_div(size, block)
    wave = max(processors(indices) // shares, 1) if shares > 1 else batch
    posts = indices.new_zeros((batch, 6 * shares)) if shares > 1 else None
    for done in range(0, batch, wave):
        _sample(
            min(wave, batch - done) * shares,
            *(*arrays, posts, done, size, width, start, indices.shape[1], block),
            num_warps=min(block, _THREADS.value) // 32,
            enable_fp_fusion=False,
            launch_cooperative_grid=shares > 1,
            **registers(128),  # unasked, the compiler uses 32, and waits for every few loads
        )


@Kernel
def _sample(
    indices,
    rows,
    columns,
    lengths,
    starts,
    posts,
    first_scene: tl.int32,
    size: tl.int32,
    width: tl.int32,
    start: tl.int32,
    samples: tl.int32,
    BLOCK: tl.constexpr,
):
    """`rows` is a matrix, or features whose transpose is `columns`.

    Keys are integers in the order of the distances. Below them all are the key of a non-finite
    point and then that of one which cannot be picked.
    """
    shares = tl.cdiv(size, BLOCK)
    scene = (first_scene + tl.program_id(0) // shares).to(tl.int64)
    share = tl.program_id(0) % shares
    point = share * BLOCK + tl.arange(0, BLOCK)
    length = valid_rows(lengths, scene, size)
    rows += scene * size * width
    real = point < length
    if columns is not None:
        columns += scene * size * width + tl.minimum(point, size - 1)
        real = _all_finite(columns, real, size, width)
    if starts is not None:
        start = clamp(tl.load(starts + scene), 0, length).to(tl.int32)
    start = tl.minimum(start, length - 1)
    far = as_integer(tl.full((), INF, rows.dtype.element_ty))
    spent = -far - 2
    keys = tl.where(real, far + (point == start), tl.where(point < length, spent + 1, spent))

    done = 0
    while done < samples:
        best = tl.max(keys, 0)
        pick = first(point, keys == best, _NONE)
        if posts is not None:
            best, pick = _agree(posts + scene * 6 * shares, best, pick, share, shares, done + 1)
        tl.store(indices + scene * samples + done, tl.where(best == spent, -1, pick), share == 0)
        row = rows + pick.to(tl.int64) * width
        if columns is None:
            distance = tl.load(row + tl.minimum(point, size - 1))
        else:
            distance = _distances(columns, row, size, width)
        key = as_integer(tl.abs(distance))  # NaN is above `far`, and so is ignored
        keys = tl.where(point == pick, spent, tl.minimum(keys, tl.where(distance < 0, -key, key)))
        done += 1


@triton.jit
def _all_finite(columns, real, size, width):
    done = 0
    while done < width:
        real &= finite(tl.load(columns + tl.cast(done, tl.int64) * size))
        done += 1
    return real


@triton.jit
def _distances(columns, row, size, width):
    """Squared distances from one row, summed over the channels in order."""
    # Loads in flight, within the registers. Each round of them waits for memory once.
    AHEAD: tl.constexpr = 64 if columns.numel <= 256 else 8 if columns.numel <= 1024 else 2
    total = tl.zeros(columns.shape, row.dtype.element_ty)
    total, columns, row = _add_squares(total, columns, row, size, width // AHEAD, AHEAD)
    if AHEAD > 8:
        total, columns, row = _add_squares(total, columns, row, size, width % AHEAD // 8, 8)
    return _add_squares(total, columns, row, size, width % AHEAD % 8, 1)[0]


@triton.jit
def _add_squares(total, columns, row, size, rounds, CHANNELS: tl.constexpr):
    while rounds > 0:
        for _ in tl.static_range(CHANNELS):
            difference = tl.load(columns) - tl.load(row)
            total += difference * difference
            columns, row = columns + size, row + 1
        rounds -= 1
    return total, columns, row


@triton.jit
def _agree(posts, key, pick, share, shares, turn):
    """Post a program's best point, wait for the others' posts, and give the best of all.

    A post is three words that each carry the turn, so it needs no fence. Turns alternate between
    two sets of posts, since a program may be one turn ahead of another.
    """
    posts += turn % 2 * 3 * shares
    stamp, wide = turn.to(tl.int64) << 32, key.to(tl.int64)
    tl.atomic_xchg(posts + share, stamp | ((wide >> 32) & 0xFFFFFFFF), sem="relaxed")
    tl.atomic_xchg(posts + shares + share, stamp | (wide & 0xFFFFFFFF), sem="relaxed")
    tl.atomic_xchg(posts + 2 * shares + share, stamp | pick, sem="relaxed")
    other = tl.arange(0, _THREADS)
    high = tl.zeros((_THREADS,), tl.int64)
    low, picks = high, high
    waiting = True
    while waiting:
        high = poll(posts + other, other < shares, stamp)
        low = poll(posts + shares + other, other < shares, stamp)
        picks = poll(posts + 2 * shares + other, other < shares, stamp)
        waiting = anywhere(tl.minimum(tl.minimum(high, low), picks) < stamp)
    keys = tl.where(other < shares, ((high << 32) | (low - stamp)).to(key.dtype), key)
    key = tl.max(keys, 0)
    return key, first(picks.to(tl.int32), (other < shares) & (keys == key), _NONE)
