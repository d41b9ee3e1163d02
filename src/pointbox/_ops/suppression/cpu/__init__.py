"""Non-maximum suppression on a CPU. A job is a scene, and greedy.py has its steps."""

from functools import lru_cache
from threading import get_ident
from typing import Any

import numpy as np

from ...._core.operator import Array
from ...._geometry.cpu.boxes import MEASURES
from ...._geometry.cpu.tiles import Tiles
from ...._runtime.cpu import simd
from ...._runtime.cpu.jit import Strided, kernel, length_of, optional, signed
from ...._runtime.cpu.threads import spread, threads_for
from . import rules
from .greedy import NO_LABELS, Scene, allocate, arrange, challenge, is_undecided, rank, settle

_FEW = 256  # boxes, for which allocating scratch space would be a sixth of a call
_BITS = {4: np.dtype(np.int32), 8: np.dtype(np.int64)}


def suppress_boxes(
    boxes: Array,
    scores: Array,
    labels: Array | None,
    lengths: Array | None,
    threshold: float,
    measure: str,
    max_keep: int,
    thresholds: tuple[float, ...],
    cut: bool,
    score_threshold: float,
    keep: Array,
    count: Array,
    group: Array | None = None,
) -> None:
    """For `fuse_boxes`, `group` gets each box's row in `keep`, or that of the box that drops it."""
    if thresholds or cut or measure == "circle":
        arrays = boxes, scores, labels, lengths
        rules.suppress(*arrays, threshold, thresholds, cut, score_threshold, measure, keep, count)
        return
    batch, size, _ = boxes.shape
    real = boxes.dtype
    score_bits = scores.view(_BITS[real.itemsize])
    labels = NO_LABELS if labels is None else labels
    group = NO_LABELS if group is None else group
    arguments = (labels, optional(lengths), float(real.type(threshold)), MEASURES[measure])
    kinds = real, len(labels) > 0, len(group) > 0

    def work(counter: Array) -> None:
        scratch = _small_scratch(get_ident(), *kinds) if size <= _FEW else _scratch(size, *kinds)
        tiles, scene, ranks = scratch
        given = (boxes, scores, score_bits, *arguments, keep, count, group)
        _suppress(counter, tiles, scene, ranks, *given)

    spread(work, threads_for(batch, 150 * batch * size))


def _scratch(size: int, real: Any, labelled: bool, grouped: bool) -> tuple[Any, Any, Array]:
    """`Tiles` and a `Scene` as plain tuples, which Numba unpacks sooner, and room for ranks."""
    tiles, scene = allocate(size, real, labelled, grouped)
    return tuple(tiles), tuple(scene), np.empty((2, 2, size), np.int64)


@lru_cache(64)
def _small_scratch(thread: int, real: Any, labelled: bool, grouped: bool) -> tuple[Any, Any, Array]:
    """Each thread has its own, and no call reads what an earlier one left there."""
    return _scratch(_FEW, real, labelled, grouped)


@kernel
def _suppress(
    counter: Array,
    tiles_arrays: tuple[Array, ...],
    scene_arrays: tuple[Array, ...],
    ranks: Array,
    boxes: Strided,
    scores: Strided,
    score_bits: Strided,
    labels: Strided,
    lengths: Strided,
    threshold: float,
    measure: int,
    keep: Array,
    count: Array,
    group: Array,
) -> None:
    tiles, scene = Tiles(*tiles_arrays), Scene(*scene_arrays)
    while True:
        b = simd.next_job(counter)
        if b >= len(boxes):
            return
        length = length_of(lengths, b, boxes.shape[1])
        rank(scores[b], score_bits[b], length, ranks, scene.near[0])
        solid = arrange(tiles, scene, boxes[b], length, threshold, measure)
        for slot in range(solid if len(labels) else 0):
            scene.labels[slot] = labels[b, tiles.index[0, slot]]
        kept = waiting = signed(0)
        for position in range(length):
            if kept == keep.shape[1]:
                break
            box = ranks[0, 1, position]
            slot = scene.slots[box]
            if slot >= 0 and threshold < 1:
                waiting = settle(scene, slot, measure, waiting)
                if not is_undecided(scene, slot):
                    if len(group):
                        group[b, box] = group[b, tiles.index[0, scene.keepers[slot]]]
                    continue
                waiting = challenge(tiles, scene, solid, slot, threshold, waiting)
            keep[b, kept] = box
            if len(group):
                group[b, box] = kept
            kept += 1
        count[b] = kept
        for position in range(kept, keep.shape[1]):
            keep[b, position] = -1
