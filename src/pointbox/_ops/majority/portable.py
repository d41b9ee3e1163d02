"""The majority label in array code. Sorting by voxel and label puts equal votes in a run."""

from ..._core.operator import Array
from ..._primitives.portable.arrays import device_of, namespace
from ..._primitives.portable.segments import lexical_order


def vote_labels(labels: Array, indices: Array, size: int, ignore: int, winners: Array) -> None:
    xp, device = namespace(labels), device_of(labels)
    batch, height = labels.shape
    if not height:
        winners[...] = ignore
        return
    votes = (indices >= 0) & (indices < size) & (labels != ignore)
    keys = xp.where(votes, xp.arange(batch, device=device)[:, None] * size + indices, -1)
    keys, labels = xp.reshape(keys, (-1,)), xp.reshape(labels, (-1,))
    order = lexical_order(xp, [keys, labels])
    keys, labels = keys[order], labels[order]

    changes = (keys[1:] != keys[:-1]) | (labels[1:] != labels[:-1])
    runs = xp.cumulative_sum(xp.astype(changes, xp.int64), include_initial=True)
    counts = xp.searchsorted(runs, runs, side="right") - xp.searchsorted(runs, runs)
    labels = labels[lexical_order(xp, [keys, -counts])]  # each voxel now starts with its winner

    voxels = xp.arange(batch * size, device=device)
    first = xp.searchsorted(keys, voxels) % keys.shape[0]
    winners[...] = xp.reshape(xp.where(keys[first] == voxels, labels[first], ignore), winners.shape)
