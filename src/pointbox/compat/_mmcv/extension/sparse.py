"""The sparse convolution of ``mmcv._ext``.

mmcv's layers only hand ``pairs`` from one of these functions to the next, so it holds pointbox's
table, of shape ``(K, M)``. A layer may be given the pairs of another with fewer taps, as in
Cylinder3D. It then uses its first K taps.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...._frameworks.torch.adapter import run
from ...._ops.kernel_maps.spec import build_map, reverse_table
from ...._ops.kernel_maps.window import Window
from ...._ops.sparse_conv import spec as conv
from ...._ops.sparse_pool import spec as pool

__all__ = [
    "fused_indice_conv_forward",
    "get_indice_pairs_2d_backward",
    "get_indice_pairs_2d_forward",
    "get_indice_pairs_3d_backward",
    "get_indice_pairs_3d_forward",
    "indice_conv_backward",
    "indice_conv_forward",
    "indice_maxpool_backward",
    "indice_maxpool_forward",
]

T = Tensor
Sizes = Sequence[int]


def get_indice_pairs_3d_forward(
    indices: T,
    batch_size: int,
    out_shape: Sizes,
    spatial_shape: Sizes,
    ksize: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    out_padding: Sizes,
    subm: int,
    transpose: int,
) -> list[T]:
    if subm:  # whatever the dilation, so a dilated kernel is off centre
        stride, padding = [1] * len(ksize), [size // 2 for size in ksize]
    sizes = (spatial_shape, out_shape, ksize, stride, padding, dilation)
    window = Window(int(batch_size), *(tuple(map(int, each)) for each in sizes))
    mode = "submanifold" if subm else "transposed" if transpose else "regular"
    found = build_map(indices, window, mode)
    return [found.cells, found.table, (found.table >= 0).sum(1, dtype=torch.int32)]


def get_indice_pairs_3d_backward(indices: T, grid: T, *others: object) -> list[T]:
    """The same, with scratch memory. It is no gradient."""
    return get_indice_pairs_3d_forward(indices, *others)  # type: ignore[arg-type]


get_indice_pairs_2d_forward = get_indice_pairs_3d_forward
get_indice_pairs_2d_backward = get_indice_pairs_3d_backward


def fused_indice_conv_forward(
    features: T, filters: T, bias: T | None, pairs: T, counts: T, rows: int, inverse: int, subm: int
) -> T:
    table = _reversed(pairs, rows) if inverse else pairs
    return run(conv.convolve_rows, features, _weight(filters, features, pairs), table, bias, False)[
        0
    ]


def indice_conv_forward(
    features: T, filters: T, pairs: T, counts: T, rows: int, inverse: int, subm: int
) -> T:
    return fused_indice_conv_forward(features, filters, None, pairs, counts, rows, inverse, subm)


def indice_conv_backward(
    features: T, filters: T, upstream: T, pairs: T, counts: T, inverse: int, subm: int
) -> list[T]:
    weight = _weight(filters, features, pairs)
    if inverse:
        table, reverse = _reversed(pairs, len(upstream)), pairs
    else:
        table, reverse = pairs, _reversed(pairs, len(features))
    (of_features,) = run(conv.convolve_rows_backward, upstream, weight, reverse, False)
    (of_weight,) = run(conv.convolve_rows_weight_backward, upstream, features, table, weight)
    of_filters = filters.new_zeros(filters.shape)
    of_filters.flatten(0, -3)[: len(pairs)] = of_weight.permute(1, 2, 0)
    return [of_features, of_filters]


def indice_maxpool_forward(features: T, pairs: T, counts: T, rows: int) -> T:
    return run(pool.pool_rows, features, pairs)[0].clamp_min(0)


def indice_maxpool_backward(features: T, out: T, upstream: T, pairs: T, counts: T) -> T:
    maxima, winners = run(pool.pool_rows, features, pairs)
    upstream = upstream.masked_fill(maxima < 0, 0)
    return run(pool.pool_rows_backward, upstream, winners, _reversed(pairs, len(features)))[0]


def _reversed(pairs: T, rows: int) -> T:
    return run(reverse_table, pairs, pairs.new_empty(rows, 0))[0]


def _weight(filters: T, features: T, pairs: T) -> T:
    """Filters of shape ``(*kernel, Cin, Cout)`` as ``(Cout, K, Cin)``."""
    taps = filters.flatten(0, -3)
    if taps.shape[1] != features.shape[1] or len(taps) < len(pairs):
        raise ValueError(
            f"Filters of shape {tuple(filters.shape)} do not fit features of {features.shape[1]} "
            f"channels and pairs of {len(pairs)} taps. Check the layer's `indice_key` too."
        )
    if not features.device == filters.device == pairs.device:
        raise ValueError(f"The filters and pairs must be on {features.device} like the features.")
    return taps[: len(pairs)].permute(2, 0, 1)
