"""The majority label on a CPU. After a counting sort, each voxel counts in a small hash table."""

import numpy as np

from ..._core.operator import Array
from ..._primitives.cpu.segments import segments
from ..._runtime.cpu.jit import Strided, inline, kernel


def vote_labels(labels: Array, indices: Array, size: int, ignore: int, winners: Array) -> None:
    counts = np.empty(winners.shape, np.int32)
    order, ends = segments(indices, counts)
    slots = 4 * int(counts.max())
    table = np.empty(slots, np.int64), np.empty(slots, np.int32)
    _vote(labels, order, ends, counts, ignore, *table, winners)


@kernel
def _vote(
    labels: Strided,
    order: Array,
    ends: Array,
    counts: Array,
    ignore: int,
    candidates: Array,
    votes: Array,
    winners: Array,
) -> None:
    for b in range(len(winners)):
        for voxel in range(winners.shape[1]):
            points = order[b, ends[b, voxel] - counts[b, voxel] : ends[b, voxel]]
            winners[b, voxel] = _winner(labels[b], points, ignore, candidates, votes)


@inline
def _winner(labels: Strided, points: Array, ignore: int, candidates: Array, votes: Array) -> int:
    """`candidates` and `votes` are the table's keys and values. A slot with no vote is free."""
    if len(points) < 2:
        return labels[points[0]] if len(points) else ignore
    slots = 4
    while slots < 2 * len(points):
        slots *= 2
    votes[:slots] = 0
    winner, most = ignore, 0
    for point in points:
        label = labels[point]
        if label != ignore:
            slot = (label * 0x2545F4914F6CDD1D >> 32) & (slots - 1)
            while votes[slot] and candidates[slot] != label:
                slot = (slot + 1) & (slots - 1)
            candidates[slot] = label
            votes[slot] += 1
            if votes[slot] > most or (votes[slot] == most and label < winner):
                winner, most = label, votes[slot]
    return winner
