"""Distances to given neighbours, and their gradients, in array code."""

from ..._core.operator import Array
from ..._primitives.portable.arrays import device_of, namespace
from ..._primitives.portable.scatter import scatter_add
from ..gathering.portable import gather_rows


def measure_distances(
    features: Array,
    queries: Array,
    indices: Array,
    query_lengths: Array | None,
    norm: int,
    distances: Array,
) -> None:
    xp = namespace(features)
    gaps, _ = _gaps(features, queries, indices, query_lengths)
    terms = gaps * gaps if norm == 2 else xp.abs(gaps)
    distances[...] = sum(terms[..., column] for column in range(features.shape[2]))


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
    xp = namespace(features)
    gaps, paired = _gaps(features, queries, indices, query_lengths)
    slopes = 2 * gaps if norm == 2 else xp.sign(gaps)
    pulls = xp.where(paired, upstream[..., None] * slopes, 0.0)
    of_queries[...] = xp.sum(pulls, axis=2)
    scatter_add(-pulls, indices, of_features)


def _gaps(
    features: Array, queries: Array, indices: Array, query_lengths: Array | None
) -> tuple[Array, Array]:
    """``(B, Q, k, C)``: each query less its neighbours. Then which of those pairs are real."""
    xp, device = namespace(features), device_of(features)
    rows = xp.empty((*indices.shape, features.shape[2]), dtype=features.dtype, device=device)
    gather_rows(features, indices, rows)
    own, paired = queries[:, :, None], ((indices >= 0) & (indices < features.shape[1]))[..., None]
    gaps = own - xp.where(paired, rows, own)
    if query_lengths is None:
        return gaps, paired
    real = (xp.arange(queries.shape[1], device=device) < query_lengths[:, None])[..., None, None]
    return xp.where(real, gaps, 0.0), paired & real
