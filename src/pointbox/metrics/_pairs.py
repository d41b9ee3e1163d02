"""Finds the pairs of a detection and a label that may match, over all frames at once."""

from collections.abc import Sequence, Sized

import numpy as np

from .._core.operator import Array


def offsets_of(frames: Sequence[Sized]) -> Array:
    """Where each frame's rows begin once the frames are joined, and where the last ones end."""
    return np.cumsum([0, *map(len, frames)], dtype=np.int64)


def check_frames(detections: Sized, labels: Sized) -> None:
    if len(detections) != len(labels):
        raise ValueError(
            f"`detections` and `labels` must have the same frames in the same order, got "
            f"{len(detections):,} and {len(labels):,} frames. Give a frame with nothing no rows."
        )


def frame_of(row: int, offsets: Array) -> int:
    return int(np.searchsorted(offsets, row, "right")) - 1


def squares(centres: Array, reach: Array) -> Array:
    """The rectangles within `reach` of the first two columns."""
    x, y = centres[:, 0], centres[:, 1]
    return np.stack([x - reach, y - reach, x + reach, y + reach]).T


def footprints(boxes: Array, share: float = 1) -> Array:
    """Rectangles that hold the boxes, seen from above, or a `share` of their width."""
    with np.errstate(invalid="ignore", over="ignore"):
        return squares(boxes, np.sqrt(boxes[:, 3] ** 2 + boxes[:, 4] ** 2) * (share / 2))


def near_pairs(
    a: Array, a_offsets: Array, b: Array, b_offsets: Array, kinds: tuple[Array, Array] = (0, 0)
) -> tuple[Array, Array]:
    """The rows of the rectangles of one frame and kind that meet, in order.

    A rectangle is x0, y0, x1, y1. One of a negative kind meets none.
    """
    from .._runtime.cpu.simd import LANES  # Numba is slow to import
    from ._cpu import list_pairs

    first, second = np.empty((5, len(a))), np.zeros((5, len(b) + LANES))
    first[:4], first[4] = a.T, kinds[0]
    second[:4, : len(b)], second[4, : len(b)] = b.T, np.where(kinds[1] < 0, np.nan, kinds[1])
    given = first, a_offsets, second, b_offsets
    pairs = np.empty((2, 8 * (len(a) + len(b)) + 1), np.int64)
    count = list_pairs(*given, pairs)
    if count >= pairs.shape[1]:
        pairs = np.empty((2, count + 1), np.int64)
        list_pairs(*given, pairs)
    return pairs[0, :count], pairs[1, :count]
