"""The matching of greatest weight, kept up to date as detections join one at a time.

Waymo solves an assignment for each of 101 score cutoffs. Lowering a cutoff only adds detections,
and the Hungarian method adds one by a single augmenting path. So one solution passes through all
101. The path is found by Dijkstra's search over the pairs that overlap, which are few.
"""

from typing import NamedTuple

from .._core.operator import Array
from .._runtime.cpu.jit import helper, inline, kernel, signed

_UNSEEN, _QUEUED, _SETTLED = range(3)


class Graph(NamedTuple):
    """Pairs by detection, with positive integer weights. `starts` has each one's first pair."""

    starts: Array
    detection: Array
    label: Array
    weight: Array


class Search(NamedTuple):
    """Arrays of zeros, by label."""

    held: Array
    """Its matched pair, or -1."""
    price: Array
    """The dual variable: a matched detection has no label whose weight less its price is higher."""
    loss: Array
    """The least weight that is lost on a path that frees it, less its price."""
    via: Array
    """That path's last pair."""
    before: Array
    """The label that this pair's detection gives up, or -1 at the start of the path."""
    state: Array
    seen: Array
    """Not by label: a list of those that the search has met."""


@kernel
def assign_in_turn(
    graph: Graph, search: Search, order: Array, step: Array, gains: Array, steps: Array
) -> None:
    """``steps[step[detection]]`` gets the change in the matched pairs' `gains` when it joins."""
    search.held[:] = -1
    for detection in order:
        label = _find_path(graph, search, detection)
        change = steps[step[detection]]
        while label >= 0:
            old, new = search.held[label], search.via[label]
            for column in range(len(change)):
                change[column] += gains[new, column] - (gains[old, column] if old >= 0 else 0)
            search.held[label] = new
            label = search.before[label]


@helper
def _find_path(graph: Graph, search: Search, detection: int) -> int:
    """The last label of the best path from a new detection, or -1 if none gains. Updates prices.

    A path ends at a free label, or at one whose detection is left without any.
    """
    count = _offer(graph, search, detection, signed(-1), signed(0), signed(0))
    end, least = -1, 0
    while True:
        label = -1
        for other in search.seen[:count]:
            if search.state[other] == _QUEUED and (
                label < 0 or search.loss[other] < search.loss[label]
            ):
                label = other
        if label < 0 or search.loss[label] >= least:
            break
        search.state[label], pair = _SETTLED, search.held[label]
        if pair < 0:
            end, least = label, search.loss[label]
            break
        evicted = search.loss[label] + graph.weight[pair] - search.price[label]
        if evicted < least:
            end, least = label, evicted
        count = _offer(graph, search, graph.detection[pair], label, evicted, count)
    for label in search.seen[:count]:
        if search.state[label] == _SETTLED:
            search.price[label] += max(least - search.loss[label], 0)
        search.state[label] = _UNSEEN
    return end


@inline
def _offer(graph: Graph, search: Search, detection: int, before: int, lost: int, count: int) -> int:
    """Extend a path that has `lost` so much to each of a detection's labels. Counts those seen."""
    for pair in range(graph.starts[detection], graph.starts[detection + 1]):
        label = graph.label[pair]
        loss = lost - graph.weight[pair] + search.price[label]
        if search.state[label] == _UNSEEN:
            search.seen[count], search.state[label] = label, _QUEUED
            count += 1
        elif loss >= search.loss[label]:
            continue
        search.loss[label], search.via[label], search.before[label] = loss, pair, before
    return count
