"""The majority label on a GPU, with a lane for each point.

A hash table gives each pair of a voxel and a label one of its points, which counts the pair's
votes. All atomics are on integers, so the result does not depend on their order.
"""

import triton
import triton.language as tl
from torch import Tensor

from ..._primitives.gpu.hash import claim, mix
from ..._primitives.gpu.zeros import zeros
from ..._runtime.gpu.jit import Kernel, ceil_div, power_of_two
from ..._runtime.gpu.lanes import anywhere

_LANES = tl.constexpr(128)


def vote_labels(labels: Tensor, indices: Tensor, size: int, ignore: int, winners: Tensor) -> None:
    total, voxels, height = labels.numel(), winners.numel(), max(labels.shape[1], 1)
    labels, indices, slots = labels.contiguous(), indices.contiguous(), power_of_two(2 * total)
    scratch = zeros(voxels + total + slots + 1, labels)
    most, votes, table = scratch, scratch[voxels:], scratch[voxels + total :]
    programs = ceil_div(total, _LANES.value)
    if total:
        _count(programs, labels, indices, table, votes, most, total, height, size, slots, ignore)
    _start(ceil_div(voxels, _LANES.value), most, winners, voxels, ignore)
    if total:
        _choose(programs, labels, indices, votes, most, winners, total, height, size)


@triton.jit
def _ballot(labels, indices, point, present, height, size):
    """Each point's voxel among those of the whole batch, or -1, and its label."""
    index = tl.load(indices + point, present, -1)
    voxel = tl.where((index >= 0) & (index < size), point // height * size + index.to(tl.int32), -1)
    return voxel, tl.load(labels + point, present, 0)


@Kernel
def _count(
    labels,
    indices,
    table,
    votes,
    most,
    total: tl.int32,
    height: tl.int32,
    size: tl.int32,
    slots: tl.int64,
    ignore: tl.int64,
):
    """A slot holds its point's number plus 1. `most` gets the highest count in each voxel."""
    point = tl.program_id(0) * _LANES + tl.arange(0, _LANES)
    voxel, label = _ballot(labels, indices, point, point < total, height, size)
    voting = (voxel >= 0) & (label != ignore)
    slot = mix(0, voxel, label.to(tl.int32), (label >> 32).to(tl.int32)).to(tl.int64) & (slots - 1)
    leader, searching = point, voting
    while anywhere(searching):
        holder = claim(table + slot, point + 1, searching, table + slots) - 1
        searching &= holder >= 0
        other_voxel, other_label = _ballot(labels, indices, holder, searching, height, size)
        same = searching & (other_voxel == voxel) & (other_label == label)
        leader = tl.where(same, holder, leader)
        searching &= ~same
        slot = (slot + 1) & (slots - 1)
    before = tl.atomic_add(votes + leader, 1, voting, sem="relaxed")
    tl.atomic_max(most + voxel, before + 1, voting, sem="relaxed")


@Kernel
def _start(most, winners, voxels: tl.int32, ignore: tl.int64):
    voxel = tl.program_id(0) * _LANES + tl.arange(0, _LANES)
    voted = tl.load(most + voxel, voxel < voxels, 0) > 0
    highest = tl.full((_LANES,), 2**63 - 1, tl.int64)
    tl.store(winners + voxel, tl.where(voted, highest, ignore), voxel < voxels)


@Kernel
def _choose(
    labels, indices, votes, most, winners, total: tl.int32, height: tl.int32, size: tl.int32
):
    """Of the labels with the most votes, the lowest wins."""
    point = tl.program_id(0) * _LANES + tl.arange(0, _LANES)
    count = tl.load(votes + point, point < total, 0)
    voxel, label = _ballot(labels, indices, point, count > 0, height, size)
    wins = count == tl.load(most + voxel, count > 0, -1)
    tl.atomic_min(winners + voxel, label, wins, sem="relaxed")
