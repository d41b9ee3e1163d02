"""Slow, obvious answers for neighbours, gathering and feature sampling, on one unbatched cloud."""

import numpy as np
from oracles import remembered


def _candidates(points, queries):
    """For each query: the indices of the points that may be its neighbours, and their squares."""
    finite = np.flatnonzero(np.isfinite(points[:, :3]).all(1))
    x, y, z = points[finite, :3].T.copy()
    for query in queries[:, :3]:
        count = len(finite) if np.isfinite(query).all() else 0
        dx, dy, dz = x - query[0], y - query[1], z - query[2]
        yield finite[:count], ((dx * dx + dy * dy) + dz * dz)[:count]


@remembered
@np.errstate(all="ignore")
def ball(points, queries, radius, k, min_radius=0.0):
    outer, inner = np.array([radius, min_radius]).astype(points.dtype) ** 2
    indices, count = np.full((len(queries), k), -1), np.zeros(len(queries), int)
    for q, (index, squared) in enumerate(_candidates(points, queries)):
        hits = index[(squared == 0) | ((inner <= squared) & (squared < outer))][:k]
        if len(hits):
            indices[q], count[q] = hits[0], len(hits)
            indices[q, : len(hits)] = hits
    return indices, count


@remembered
@np.errstate(all="ignore")
def nearest(points, queries, k):
    indices = np.full((len(queries), k), -1)
    distances = np.full((len(queries), k), np.inf, points.dtype)
    for q, (index, squared) in enumerate(_candidates(points, queries)):
        if len(index) > k:  # only these need sorting
            near = squared <= np.partition(squared, k)[k]
            index, squared = index[near], squared[near]
        order = np.lexsort((index, squared))[:k]
        indices[q, : len(order)], distances[q, : len(order)] = index[order], np.sqrt(squared[order])
    return indices, distances


def _pairs(indices, size):
    return [(place, index) for place, index in np.ndenumerate(indices) if 0 <= index < size]


def gather(features, indices):
    rows = np.zeros((*indices.shape, features.shape[1]), features.dtype)
    for place, index in _pairs(indices, len(features)):
        rows[place] = features[index]
    return rows


def blend(features, indices, weights):
    sums = np.zeros((len(indices), features.shape[1]))
    for (q, slot), index in _pairs(indices, len(features)):
        sums[q] += float(weights[q, slot]) * features[index].astype(np.float64)
    return sums


def blend_gradients(upstream, features, indices, weights):
    of_features, of_weights = np.zeros(features.shape), np.zeros(weights.shape)
    for (q, slot), index in _pairs(indices, len(features)):
        of_features[index] += float(weights[q, slot]) * np.float64(upstream[q])
        of_weights[q, slot] = np.float64(upstream[q]) @ features[index]
    return of_features, of_weights


def _greedy(candidates, first, count, distances_from):
    picks, nearest = [], np.inf
    while len(picks) < count and len(candidates):
        picks.append(candidates[nearest[candidates].argmax()] if picks else first)
        candidates = candidates[candidates != picks[-1]]
        nearest = np.fmin(nearest, distances_from(picks[-1]))
    return picks


@remembered
@np.errstate(all="ignore")
def sample_features(features, count, start=0):
    columns, finite = features.T.copy(), np.isfinite(features).all(1)

    def distances_from(pick):
        total = np.zeros(len(features), features.dtype)
        for column in columns:
            total = total + (column - column[pick]) * (column - column[pick])
        return total

    picks = []
    if finite.any():
        start = min(max(start, 0), len(features) - 1)
        first = start if finite[start] else finite.argmax()
        picks = _greedy(np.flatnonzero(finite), first, count, distances_from)
    return np.array([*picks, *np.flatnonzero(~finite), *[-1] * count][:count])


def sample_matrix(matrix, count, start=0):
    first = min(max(start, 0), len(matrix) - 1)
    return np.array(_greedy(np.arange(len(matrix)), first, count, lambda pick: matrix[pick]))
