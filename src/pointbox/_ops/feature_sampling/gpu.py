"""Sampling by features or from a matrix on a GPU, one pick at a time.

Several programs may share a cloud. After each pick they post their best points and wait for each
other, so they are launched to run all at once.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._core.triton_jit import Kernel, ceil_div, packed, processors
from ..._geometry.lanes_gpu import INF, clamp, finite, first, valid_rows

# Points that a program takes at once, and its warps. A feature distance is a long chain of sums,
# so each thread has one point and a cloud is spread wide. A matrix row is too little work to share.
_FEATURES, _MATRIX = (128, 4), (4096, 16)
_MOST_SHARES = tl.constexpr(128)
_NONE = tl.constexpr(2**31 - 1)
_LATE = tl.constexpr(2**30)  # added to a non-finite point's rank, which puts it after the repeats


def sample_features(
    features: Tensor,
    lengths: Tensor | None,
    starts: Tensor | None,
    start: int,
    num_samples: int,
    indices: Tensor,
) -> None:
    batch, size, _ = features.shape
    shares = min(ceil_div(size, _FEATURES[0]), _MOST_SHARES.value, 2 * processors(indices) // batch)
    columns = features.transpose(1, 2).contiguous()
    _launch(columns, packed(lengths), starts, start, indices, max(shares, 1), matrix=False)


def sample_matrix(
    distances: Tensor, starts: Tensor | None, start: int, num_samples: int, indices: Tensor
) -> None:
    _launch(distances.contiguous(), None, starts, start, indices, 1, matrix=True)


def _launch(
    table: Tensor,
    lengths: Tensor | None,
    starts: Tensor | None,
    start: int,
    indices: Tensor,
    shares: int,
    matrix: bool,
) -> None:
    batch, height, size = table.shape
    block, warps = _MATRIX if matrix else _FEATURES
    keys = table.new_empty((batch, size + 2 * shares))
    ranks = table.new_zeros((batch, size + 2 * shares + 1), dtype=torch.int32)
    _sample(
        *(batch * shares, indices, table, lengths, packed(starts), keys, ranks),
        *(size, height, start, indices.shape[1], shares, matrix, block),
        num_warps=warps,
        enable_fp_fusion=False,
        launch_cooperative_grid=shares > 1,
    )


@Kernel
def _sample(
    indices,
    table,
    lengths,
    starts,
    keys,
    ranks,
    size: tl.int32,
    height: tl.int32,
    start: tl.int32,
    samples: tl.int32,
    shares: tl.int32,
    MATRIX: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """`table` is ``(B, height, size)``: a matrix, or features with a row for each channel.

    The next pick has the highest key, and among those the lowest rank. A finite point's key is its
    distance from the picks and its rank is its index. Other points have the key -inf, and the
    rank _NONE once they cannot be picked.
    """
    scene, share = (tl.program_id(0) // shares).to(tl.int64), tl.program_id(0) % shares
    table += scene * height * size
    keys += scene * (size + 2 * shares)
    ranks += scene * (size + 2 * shares + 1)
    length = valid_rows(lengths, scene, size)
    if starts is not None:
        start = clamp(tl.load(starts + scene), 0, length).to(tl.int32)
    pick = tl.minimum(start, length - 1)

    done = 0
    while done < samples:
        best = tl.full((BLOCK,), -INF, table.dtype.element_ty)
        winner = tl.full((BLOCK,), _NONE, tl.int32)
        offset = share * BLOCK
        while offset < length:
            point = offset + tl.arange(0, BLOCK)
            present = point < length
            if done == 0:
                real = present if MATRIX else _finite_rows(table, point, present, height, size)
                key = tl.where(real, INF, -INF).to(best.dtype)
                rank = tl.where(real, point, tl.where(present, point + _LATE, _NONE))
                bid = tl.where(real & (point == pick), -1, rank)
            else:
                key, rank = (
                    tl.load(keys + point, present, -INF),
                    tl.load(ranks + point, present, _NONE),
                )
                if MATRIX:
                    distance = tl.load(table + pick.to(tl.int64) * size + point, present, INF)
                else:
                    distance = _distances(table, point, present, pick, height, size)
                key = tl.where(point == pick, -INF, tl.where(distance < key, distance, key))
                rank = tl.where(point == pick, _NONE, rank)
                bid = rank
            tl.store(keys + point, key, present)
            tl.store(ranks + point, rank, present)
            better = (key > best) | ((key == best) & (bid < winner))
            best, winner = tl.where(better, key, best), tl.where(better, bid, winner)
            offset += shares * BLOCK
        top = tl.max(best, 0)
        chosen = first(winner, best == top, _NONE)
        if shares > 1:
            chosen = _agree(keys + size, ranks + size, top, chosen, share, shares, done)
        pick = tl.where(chosen < 0, pick, tl.where(chosen == _NONE, 0, chosen % _LATE))
        tl.store(indices + scene * samples + done, tl.where(chosen == _NONE, -1, pick), share == 0)
        done += 1


@triton.jit
def _finite_rows(table, point, present, height, size):
    real, channel = present, 0
    while channel < height:
        real &= finite(tl.load(table + point, present, 0))
        table += size
        channel += 1
    return real


@triton.jit
def _distances(table, point, present, pick, height, size):
    """Squared distances from the pick, summed over the channels in order."""
    total = tl.zeros(point.shape, table.dtype.element_ty)
    done = 0
    while done < height:
        for step in tl.static_range(16):  # so many loads in flight
            wanted = done + step < height
            difference = tl.load(table + point, present & wanted, 0) - tl.load(
                table + pick, wanted, 0
            )
            total += difference * difference
            table += size
        done += 16
    return total


@triton.jit
def _agree(keys, ranks, key, rank, share, shares, turn):
    """Post a program's best point, wait for the others, and give the best of all.

    Turns alternate between two sets of posts, since a program may be one turn ahead of another.
    """
    posts = turn % 2 * shares
    tl.store(keys + posts + share, key)
    tl.store(ranks + posts + share, rank)
    arrivals, everyone = ranks + 2 * shares, (turn + 1) * shares
    arrived = tl.atomic_add(arrivals, 1, sem="acq_rel") + 1
    while arrived - everyone < 0:
        arrived = tl.atomic_add(arrivals, 0, sem="acquire")
    other = tl.arange(0, _MOST_SHARES)
    theirs = tl.load(keys + posts + other, other < shares, -INF, volatile=True)
    their_ranks = tl.load(ranks + posts + other, other < shares, _NONE, volatile=True)
    return first(their_ranks, theirs == tl.max(theirs, 0), _NONE)
