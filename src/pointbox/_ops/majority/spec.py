"""The majority label of each voxel: the public function and its operator."""

from ..._core import checks
from ..._core.call import Call
from ..._core.dispatch import planned
from ..._core.operator import Array, Operator, Result
from ..._core.typing import ArrayT, Input
from ..scatter.spec import check_rows


@planned
def majority_labels(
    labels: Input[ArrayT], indices: Array, size: int, *, ignore: int = -1
) -> ArrayT:
    """Find the commonest label among the points that share an index, such as those of a voxel.

    Args:
        labels: ``(N,)`` or ``(B, N)`` integers.
        indices: Likewise, as from `voxelize`. A point whose index is -1 or otherwise out of range
            is left out.
        size: The number of voxels.
        ignore: Points with this label have no vote. A voxel with no vote gets it.

    Returns:
        ``(size,)`` or ``(B, size)`` int64 labels. A tie goes to the lowest.

    Examples:
        >>> majority_labels([7, 3, 7, 255, 255, 4], [0, 0, 0, 1, 1, 1], 3, ignore=255).tolist()
        [7, 4, 255]
    """
    call = Call()
    labels = call.integers("labels", labels, "N")
    indices = call.integers("indices", indices, "N")
    call.same_rows("indices", indices, "labels", labels)
    size, ignore = checks.integer("size", size), checks.integer("ignore", ignore, -(2**63))
    check_rows(call, "labels", labels, size)
    return call.run(vote_labels, labels, indices, size, ignore)[0]


@Operator
def vote_labels(labels: Array, indices: Array, size: int, ignore: int) -> tuple[Result]:
    """The label with the most votes for each index."""
    return (((labels.shape[0], size), "int64"),)
