"""Distances to given neighbours on a CPU.

A job is a run of queries. For the gradient it is a cloud, so that each sum has one order.
"""

from ..._core.operator import Array
from ..._runtime.cpu import simd
from ..._runtime.cpu.jit import Strided, kernel, length_of, optional, unsigned
from ..._runtime.cpu.threads import spread, threads_for

_QUERIES = 256  # in a job


def measure_distances(
    features: Array,
    queries: Array,
    indices: Array,
    query_lengths: Array | None,
    norm: int,
    distances: Array,
) -> None:
    arguments = (features, queries, indices, optional(query_lengths), norm, distances)
    spread(
        lambda counter: _measure(counter, *arguments),
        threads_for(indices.size, indices.size * (2 + features.shape[2])),
    )


@kernel
def _measure(
    counter: Array,
    features: Strided,
    queries: Strided,
    indices: Strided,
    query_lengths: Strided,
    norm: int,
    distances: Array,
) -> None:
    batch, count, k = distances.shape
    while True:
        b, job = divmod(simd.next_job(counter), -(-count // _QUERIES))
        if b >= batch:
            return
        length = length_of(query_lengths, b, count)
        for query in range(job * _QUERIES, min((job + 1) * _QUERIES, count)):
            width = unsigned(queries.shape[2] if query < length else 0)
            for slot in range(unsigned(k)):
                index, total = unsigned(indices[b, query, slot]), distances.dtype.type(0)
                paired = index < unsigned(features.shape[1])
                for column in range(width):
                    own = queries[b, query, column]
                    gap = own - (features[b, index, column] if paired else own)
                    total += gap * gap if norm == 2 else abs(gap)
                distances[b, query, slot] = total


def measure_distances_backward(
    upstream: Array,
    features: Array,
    queries: Array,
    indices: Array,
    query_lengths: Array | None,
    norm: int,
    of_features: Array,
    of_queries: Array,
) -> None:
    of_features[...], of_queries[...] = 0, 0
    arguments = (upstream, features, queries, indices, optional(query_lengths), norm)
    spread(
        lambda counter: _pull(counter, *arguments, of_features, of_queries),
        threads_for(len(features), indices.size * (2 + 2 * features.shape[2])),
    )


@kernel
def _pull(
    counter: Array,
    upstream: Strided,
    features: Strided,
    queries: Strided,
    indices: Strided,
    query_lengths: Strided,
    norm: int,
    of_features: Array,
    of_queries: Array,
) -> None:
    batch, size, width = features.shape
    while True:
        b = simd.next_job(counter)
        if b >= batch:
            return
        for query in range(length_of(query_lengths, b, queries.shape[1])):
            for slot in range(indices.shape[2]):
                index, weight = unsigned(indices[b, query, slot]), upstream[b, query, slot]
                for column in range(width if index < unsigned(size) else 0):
                    gap = queries[b, query, column] - features[b, index, column]
                    slope = gap + gap if norm == 2 else of_queries.dtype.type((gap > 0) - (gap < 0))
                    of_queries[b, query, column] += weight * slope
                    of_features[b, index, column] -= weight * slope
