"""The loops of scoring. Each takes all frames in one call, on one thread.

KITTI matches anew at each of up to 41 score cuts. Here a set of cuts is the bits of an integer, so
one pass over the pairs serves them all.
"""

import math
from typing import NamedTuple

from .._core.operator import Array
from .._runtime.cpu import simd
from .._runtime.cpu.jit import Strided, helper, inline, kernel
from .._runtime.cpu.simd import LANES, load

ABSENT, IGNORED, COUNTED = range(3)
"""The part that a label or a detection takes for one class and difficulty."""


class Pairs(NamedTuple):
    """Overlapping pairs, by label and then by falling overlap. Detections go by falling score."""

    label: Array
    detection: Array
    overlap: Array
    turn: Array
    """The difference of their alphas."""


@kernel
def list_pairs(a: Array, a_offsets: Array, b: Array, b_offsets: Array, pairs: Array) -> int:
    """Count the pairs that meet. `pairs` lists them all if it has a column to spare.

    The rows of `a` and `b` are x0, y0, x1, y1 and a class. `b` has `LANES` columns to spare.
    """
    count, last = 0, pairs.shape[1] - 1
    for frame in range(len(a_offsets) - 1):
        first, end = b_offsets[frame], b_offsets[frame + 1]
        for i in range(a_offsets[frame], a_offsets[frame + 1]):
            x0, y0, x1, y1, kind = a[0, i], a[1, i], a[2, i], a[3, i], a[4, i]
            for j in range(first, end, LANES):
                meet = (load(b, (2, j)) >= x0) & (load(b, (0, j)) <= x1)
                meet &= (load(b, (3, j)) >= y0) & (load(b, (1, j)) <= y1)
                lanes = simd.bits(meet & (load(b, (4, j)) == kind))
                lanes &= (1 << min(end - j, LANES)) - 1
                while lanes:
                    at = min(count, last)
                    pairs[0, at], pairs[1, at] = i, j + simd.lowest_bit(lanes)
                    count, lanes = count + 1, lanes & (lanes - 1)
    return count


@kernel
def number_words(words: Strided, known: Array, count: int, places: Array) -> int:
    """Find each row among the first `count` known ones, or add it. Gives -1 if they overflow.

    Rows are letters padded with zeros, and the known ones are wider.
    """
    width = words.shape[1]
    for row in range(len(words)):
        place = 0
        while place < count and not _spells(words[row], known[place]):
            place += 1
        if place == len(known):
            return -1
        if place == count:
            for at in range(width):
                known[place, at] = words[row, at]
            count += 1
        places[row] = place
    return count


@inline
def _spells(word: Strided, other: Array) -> bool:
    for at in range(len(word)):
        if word[at] != other[at]:
            return False
        if not word[at]:
            return True
    return not other[len(word)]


@kernel
def match_greedily(
    order: Array, starts: Array, label: Array, cost: Array, taken: Array, matched: Array
) -> None:
    """Each detection in turn takes the free label of least cost among its pairs, if that is finite.

    `starts` has each detection's first pair. One whose `matched` is not -1 has a label already.
    `taken` starts as False.
    """
    for detection in order:
        if matched[detection] >= 0:
            continue
        best, least = -1, math.inf
        for pair in range(starts[detection], starts[detection + 1]):
            if cost[pair] < least and not taken[label[pair]]:
                best, least = label[pair], cost[pair]
        if best >= 0:
            matched[detection], taken[best] = best, True


@kernel
def count_kitti(
    pairs: Pairs,
    threshold: float,
    labels: Array,
    counted: int,
    detections: Array,
    scores: Array,
    covered: Array,
    free: Array,
    cuts: Array,
    steps: Array,
) -> int:
    """Fill `cuts` and count them. `labels` and `detections` have the parts that they take.

    The rows of `steps`, which start as 0, get the changes from cut to cut of the true positives,
    the false positives and the sum of similarities. `covered` is a DontCare region's largest share
    of each detection, and `free` is scratch space.
    """
    _first_pass(pairs, threshold, labels, detections, free)
    count = _choose_cuts(free, scores, counted, cuts)
    cut = 0
    for detection in range(len(free)):  # it is free at the cuts that it passes
        while cut < count and scores[detection] < cuts[cut]:
            cut += 1
        free[detection] = (1 << count) - (1 << cut) if detections[detection] == COUNTED else 0

    # A label that finds no counted detection may take an ignored one, which changes no count.
    label, waiting = -1, 0
    for pair in range(len(pairs.label)):
        if pairs.label[pair] != label:
            label = pairs.label[pair]
            waiting = 0 if labels[label] == ABSENT else -1
        won = waiting & free[pairs.detection[pair]]
        if won and pairs.overlap[pair] > threshold:
            waiting &= ~won
            free[pairs.detection[pair]] &= ~won
            if labels[label] == COUNTED:
                _add(steps[0], won, 1.0)
                _add(steps[2], won, (1 + math.cos(pairs.turn[pair])) / 2)
    for detection in range(len(free)):
        if not covered[detection] > threshold:
            _add(steps[1], free[detection], 1.0)
    return count


@helper
def _first_pass(
    pairs: Pairs, threshold: float, labels: Array, detections: Array, hits: Array
) -> None:
    """Each label takes its best-scored detection. `hits` gets 2 if that counts, and else 1."""
    hits[:] = 0
    pair, size = 0, len(pairs.label)
    while pair < size:
        label, best = pairs.label[pair], len(hits)
        while pair < size and pairs.label[pair] == label:
            detection = pairs.detection[pair]
            takes_part = (detections[detection] != ABSENT) & (hits[detection] == 0)
            if takes_part & (pairs.overlap[pair] > threshold):
                best = min(best, detection)
            pair += 1
        if best < len(hits) and labels[label] != ABSENT:
            hits[best] = 1 + (labels[label] == COUNTED and detections[best] == COUNTED)


@helper
def _choose_cuts(hits: Array, scores: Array, counted: int, cuts: Array) -> int:
    """The scores of the hits nearest to each step of recall, and of the last hit."""
    total = 0
    for hit in hits:
        total += hit == 2
    found, count, recall = 0, 0, 0.0
    for detection in range(len(hits)):
        if hits[detection] == 2:
            found += 1
            early = (found + 1) / counted - recall < recall - found / counted
            if (found == total or not early) and count < len(cuts):
                cuts[count] = scores[detection]
                count += 1
                recall += 1 / (len(cuts) - 1)
    return count


@inline
def _add(steps: Array, cuts: int, amount: float) -> None:
    """Add to a set of cuts: up where a run of its bits starts, and down where it ends."""
    edges = cuts ^ (cuts << 1)
    while edges:
        steps[simd.lowest_bit(edges)] += amount
        edges, amount = edges & (edges - 1), -amount
