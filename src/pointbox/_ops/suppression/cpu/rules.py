"""Suppression with a score threshold, a threshold for each label, or by distance, on a CPU.

A job is a scene. It ranks only the boxes that pass the score threshold. By IoU, those then go
through the tiles of greedy.py. By distance, each looks for a kept box in a hash table of
cells as wide as its label's circles. Kept boxes are a radius apart, so a cell holds few.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ...._core.operator import Array
from ...._geometry.cpu.boxes import MEASURES
from ...._geometry.cpu.tiles import Tiles
from ...._runtime.cpu import simd
from ...._runtime.cpu.jit import Strided, helper, inline, kernel, length_of, optional, signed
from ...._runtime.cpu.threads import spread, threads_for
from .greedy import NO_LABELS, Scene, allocate, arrange, challenge, is_undecided, rank, settle

_FURTHEST = 2.0**52  # cells from the origin; any beyond count as that one


class _Rules(NamedTuple):
    thresholds: Array  # by label, and last for any other
    cut: bool
    score_threshold: float


class _Queue(NamedTuple):
    """Scratch space for a scene's candidates."""

    order: Array  # their boxes, best first
    labels: Array  # in that order
    scores: Array  # in the boxes' order
    bits: Array  # the same memory as integers
    ranks: Array
    counts: Array


def suppress(
    boxes: Array,
    scores: Array,
    labels: Array | None,
    lengths: Array | None,
    threshold: float,
    thresholds: tuple[float, ...],
    cut: bool,
    score_threshold: float,
    measure: str,
    keep: Array,
    count: Array,
) -> None:
    (batch, size, _), real = boxes.shape, boxes.dtype
    with np.errstate(over="ignore"):
        table, least = np.array([*thresholds, threshold], real), real.type(score_threshold)
    given = boxes, scores, NO_LABELS if labels is None else labels, optional(lengths)
    rules = _Rules(table, cut, float(least))
    keep.fill(-1)

    def work(counter: Array) -> None:
        order, ranked_labels = np.empty((2, size), np.int64)
        passed, ranks = np.empty(size, real), np.empty((2, 2, size), np.int64)
        bits = passed.view(f"i{real.itemsize}")
        queue = _Queue(order, ranked_labels, passed, bits, ranks, np.empty(256, np.int32))
        if measure == "circle":
            heads = np.empty(2 << min(size, keep.shape[1]).bit_length(), np.int32)
            _by_distance(
                counter, *given, rules, queue, heads, np.empty(size, np.int32), keep, count
            )
        else:
            scratch = *allocate(size, real, labels is not None), np.empty((size, 7), real)
            _by_overlap(counter, *given, rules, queue, *scratch, MEASURES[measure], keep, count)

    spread(work, threads_for(batch, 100 * batch * size))


@helper
def _line_up(
    scores: Strided, labels: Strided, lengths: Strided, b: int, rules: _Rules, queue: _Queue
) -> int:
    """Queue the candidates of scene `b`, and count them."""
    passed, size = queue.labels, 0  # it has their indices until they are ranked
    for box in range(length_of(lengths, b, scores.shape[1])):
        passed[size], queue.scores[size] = box, scores[b, box]
        size += not rules.cut or scores[b, box] > rules.score_threshold
    rank(queue.scores, queue.bits, size, queue.ranks, queue.counts)
    for place in range(size):
        queue.order[place] = passed[queue.ranks[0, 1, place]]
    for place in range(size):
        queue.labels[place] = labels[b, queue.order[place]] if len(labels) else 0
    return size


@inline
def _threshold(rules: _Rules, label: int) -> Any:
    listed = 0 <= label < len(rules.thresholds)
    return np.float64(rules.thresholds[label if listed else len(rules.thresholds) - 1])


@kernel
def _by_overlap(
    counter: Array,
    boxes: Strided,
    scores: Strided,
    labels: Strided,
    lengths: Strided,
    rules: _Rules,
    queue: _Queue,
    tiles: Tiles,
    scene: Scene,
    ranked: Array,
    measure: int,
    keep: Array,
    count: Array,
) -> None:
    """The tiles are made for the lowest threshold, which has the longest reach."""
    while True:
        b = simd.next_job(counter)
        if b >= len(boxes):
            return
        size, lowest = _line_up(scores, labels, lengths, b, rules, queue), 1.0
        for place in range(size):
            lowest = min(lowest, _threshold(rules, queue.labels[place]))
            for column in range(7):
                ranked[place, column] = boxes[b, queue.order[place], column]
        solid = arrange(tiles, scene, ranked, size, lowest, measure)
        for slot in range(solid if len(labels) else 0):
            scene.labels[slot] = queue.labels[tiles.index[0, slot]]
        count[b] = waiting = signed(0)
        for place in range(size):
            if count[b] == keep.shape[1]:
                break
            slot, threshold = scene.slots[place], _threshold(rules, queue.labels[place])
            if slot >= 0 and threshold < 1:
                waiting = settle(scene, slot, measure, waiting)
                if not is_undecided(scene, slot):
                    continue
                waiting = challenge(tiles, scene, solid, slot, threshold, waiting)
            keep[b, count[b]] = queue.order[place]
            count[b] += 1


@kernel
def _by_distance(
    counter: Array,
    boxes: Strided,
    scores: Strided,
    labels: Strided,
    lengths: Strided,
    rules: _Rules,
    queue: _Queue,
    heads: Array,
    links: Array,
    keep: Array,
    count: Array,
) -> None:
    """`heads` and `links` chain the kept boxes of each bucket, by their places in the queue."""
    while True:
        b = simd.next_job(counter)
        if b >= len(boxes):
            return
        heads[:], count[b] = -1, 0
        for place in range(_line_up(scores, labels, lengths, b, rules, queue)):
            if count[b] == keep.shape[1]:
                break
            radius = _threshold(rules, queue.labels[place])
            if _admit(boxes[b], queue, place, radius, heads, links):
                keep[b, count[b]] = queue.order[place]
                count[b] += 1


@inline
def _admit(
    boxes: Strided, queue: _Queue, place: int, radius: float, heads: Array, links: Array
) -> bool:
    """Enter a box in the table, unless one of its label there is within the radius."""
    x, y, label = boxes[queue.order[place], 0], boxes[queue.order[place], 1], queue.labels[place]
    limit = boxes.dtype.type(radius) * boxes.dtype.type(radius)
    if not (limit > 0 and math.isfinite(x) and math.isfinite(y)):
        return True
    reach = min(radius * 1.00001, 1e300)  # more than the rounding of a distance
    scale = 0.5 / reach
    for i in range(_cell(x - reach, scale), _cell(x + reach, scale) + 1):
        for j in range(_cell(y - reach, scale), _cell(y + reach, scale) + 1):
            rival = heads[_bucket(i, j, label, heads)]
            while rival >= 0:
                dx, dy = boxes[queue.order[rival], 0] - x, boxes[queue.order[rival], 1] - y
                if dx * dx + dy * dy < limit and queue.labels[rival] == label:
                    return False
                rival = links[rival]
    bucket = _bucket(_cell(x, scale), _cell(y, scale), label, heads)
    links[place], heads[bucket] = heads[bucket], place
    return True


@inline
def _cell(coordinate: float, scale: float) -> int:
    return math.floor(min(max(coordinate * scale, -_FURTHEST), _FURTHEST))


@inline
def _bucket(i: int, j: int, label: int, heads: Array) -> int:
    mixed = i * 0x2545F4914F6CDD1D + j * 0x5851F42D4C957F2D + label * 0x14057B7EF767814F
    return (mixed >> 32) & (len(heads) - 1)
