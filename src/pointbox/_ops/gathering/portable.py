"""Gathering, interpolation and their gradients in array code. Nothing waits for the device."""

from typing import Any

from ..._core.operator import Array
from ..._primitives.portable.arrays import chunks, device_of, namespace
from ..._primitives.portable.scatter import scatter_add

# Neighbours whose weighted gradients exist at once. More need fewer passes, but more memory.
_SLOTS = 4


def gather_rows(features: Array, indices: Array, rows: Array) -> None:
    xp = namespace(features)
    zero = xp.zeros((), dtype=features.dtype, device=device_of(features))
    for chunk in chunks(features, indices.shape, features.shape[2]):
        taken, valid = _take(features[chunk[0]], indices[chunk])
        rows[chunk] = xp.where(valid[..., None], taken, zero)


def gather_rows_backward(upstream: Array, indices: Array, features: Array, gradient: Array) -> None:
    scatter_add(upstream, indices, gradient)


def blend_rows(features: Array, indices: Array, weights: Array, blended: Array) -> None:
    xp = namespace(features)
    weights = _widened(xp, weights)
    for chunk in chunks(features, blended.shape[:2], blended.shape[2]):
        total = xp.zeros_like(blended[chunk], dtype=weights.dtype)
        for slot in range(indices.shape[2]):
            taken, valid = _take(features[chunk[0]], indices[chunk][..., slot])
            total += xp.where(valid[..., None], weights[chunk][..., slot, None] * taken, 0.0)
        blended[chunk] = total


def blend_rows_backward(
    upstream: Array,
    indices: Array,
    features: Array,
    weights: Array,
    features_gradient: Array,
    weights_gradient: Array,
) -> None:
    xp = namespace(features)
    upstream = _widened(xp, upstream)[:, :, None]
    total = xp.zeros_like(features_gradient, dtype=upstream.dtype)
    part = xp.empty_like(total)
    for first in range(0, indices.shape[2], _SLOTS):
        slots = slice(first, first + _SLOTS)
        scatter_add(upstream * weights[..., slots, None], indices[..., slots], part)
        total += part
    features_gradient[...] = total

    for chunk in chunks(features, indices.shape, features.shape[2]):
        taken, valid = _take(features[chunk[0]], indices[chunk])
        weights_gradient[chunk] = xp.where(valid, xp.sum(upstream[chunk[:2]] * taken, axis=-1), 0.0)


def _take(features: Array, indices: Array) -> tuple[Array, Array]:
    """The rows at ``(B, ...)`` indices, and which indices are in range. The rest get any row."""
    xp, device = namespace(features), device_of(features)
    batch, size, width = features.shape
    valid = (indices >= 0) & (indices < size)
    if size == 0:
        return xp.zeros((*indices.shape, width), dtype=features.dtype, device=device), valid
    clouds = xp.reshape(xp.arange(batch, device=device), (-1,) + (1,) * (indices.ndim - 1))
    return features[clouds, xp.where(valid, indices, 0)], valid


def _widened(xp: Any, values: Array) -> Array:
    return values if values.dtype == xp.float64 else xp.astype(values, xp.float32, copy=False)
