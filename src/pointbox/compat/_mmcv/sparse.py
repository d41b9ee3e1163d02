"""The sparse convolution of ``mmcv._ext``.

mmcv's layers only hand ``pairs`` from one of these functions to the next, so it holds pointbox's
table, of shape ``(K, M)``. A layer may be given the pairs of another with fewer taps, as in
Cylinder3D. It then uses its first K taps.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from pointbox import nn
from pointbox.nn.functional import conv_features, conv_gradients, pool_features
from pointbox.nn.geometry import Kernel
from pointbox.nn.state import is_readable

__all__ = [
    "fused_indice_conv_forward",
    "get_indice_pairs_2d_backward",
    "get_indice_pairs_2d_forward",
    "get_indice_pairs_3d_backward",
    "get_indice_pairs_3d_forward",
    "get_indice_pairs_4d_forward",
    "indice_conv_backward",
    "indice_conv_forward",
    "indice_maxpool_backward",
    "indice_maxpool_forward",
]

Sizes = Sequence[int]


def get_indice_pairs_3d_forward(
    indices: Tensor,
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
) -> list[Tensor]:
    if subm:  # whatever the dilation, so a dilated kernel is off centre
        stride, padding = [1] * len(ksize), [size // 2 for size in ksize]
    kernel = Kernel.of(
        len(ksize), *([*map(int, each)] for each in (ksize, stride, padding, dilation))
    )
    shape, new_shape = [*map(int, spatial_shape)], [*map(int, out_shape)]
    if subm and is_readable(indices):  # the grid is taken to be large enough
        source = nn.Coordinates(indices, batch_size=int(batch_size))
        source = source.on_grid([*map(max, shape, source.bounds.high)])
    else:
        source = nn.Coordinates(indices, batch_size=int(batch_size), shape=shape)
    target = source if subm else source.reach(kernel, bool(transpose), new_shape, None, False)
    kernel_map = source.link(kernel, target, bool(transpose) and not subm)
    pairs = kernel_map.table[:]  # another object, so that the map is no part of a cycle
    vars(pairs)["kernel_map"] = kernel_map
    return [target.cells.clone(), pairs, (pairs >= 0).sum(1, dtype=torch.int32)]


def get_indice_pairs_3d_backward(indices: Tensor, grid: Tensor, *others: object) -> list[Tensor]:
    """The same, with scratch memory. It is no gradient."""
    return get_indice_pairs_3d_forward(indices, *others)  # type: ignore[arg-type]


get_indice_pairs_2d_forward = get_indice_pairs_4d_forward = get_indice_pairs_3d_forward
get_indice_pairs_2d_backward = get_indice_pairs_3d_backward


def fused_indice_conv_forward(
    features: Tensor,
    filters: Tensor,
    bias: Tensor | None,
    pairs: Tensor,
    counts: Tensor,
    rows: int,
    inverse: int,
    subm: int,
) -> Tensor:
    taps = filters.flatten(0, -3)
    if taps.shape[1] != features.shape[1] or len(taps) < len(pairs):
        raise ValueError(
            f"Filters of shape {tuple(filters.shape)} do not fit features of {features.shape[1]} "
            f"channels and pairs of {len(pairs)} taps. Check the layer's `indice_key` too."
        )
    kernel_map = _map_of(pairs, features.shape[0], rows, inverse)
    weight = taps[: len(pairs)].permute(2, 0, 1).to(features.dtype)
    with torch.autocast(features.device.type, enabled=False):
        return conv_features(features, weight, bias, kernel_map)


def indice_conv_forward(
    features: Tensor,
    filters: Tensor,
    pairs: Tensor,
    counts: Tensor,
    rows: int,
    inverse: int,
    subm: int,
) -> Tensor:
    return fused_indice_conv_forward(features, filters, None, pairs, counts, rows, inverse, subm)


def indice_conv_backward(
    features: Tensor,
    filters: Tensor,
    upstream: Tensor,
    pairs: Tensor,
    counts: Tensor,
    inverse: int,
    subm: int,
) -> list[Tensor]:
    kernel_map = _map_of(pairs, features.shape[0], upstream.shape[0], inverse)
    weight = filters.flatten(0, -3)[: len(pairs)].permute(2, 0, 1)
    of_features, of_weight = conv_gradients(upstream, features, weight, kernel_map)
    of_filters = filters.new_zeros(filters.shape)
    of_filters.flatten(0, -3)[: len(pairs)] = of_weight.permute(1, 2, 0)
    return [of_features, of_filters]


def indice_maxpool_forward(features: Tensor, pairs: Tensor, counts: Tensor, rows: int) -> Tensor:
    return pool_features(features, _map_of(pairs, features.shape[0], rows, 0), "max").clamp_min(0)


def indice_maxpool_backward(
    features: Tensor, out: Tensor, upstream: Tensor, pairs: Tensor, counts: Tensor
) -> Tensor:
    with torch.enable_grad():
        leaf = features.detach().requires_grad_()
        maxima = indice_maxpool_forward(leaf, pairs, counts, len(out))
    return torch.autograd.grad(maxima, leaf, upstream)[0]


def _map_of(pairs: Tensor, inputs: int, outputs: int, inverse: int) -> nn.KernelMap:
    """The map that was made with these pairs, or for a copy of them one around the bare table."""
    if inverse:
        pairs = _map_of(pairs, outputs, inputs, 0).reversed_table()
    cells, input_cells = pairs.new_empty(pairs.shape[1], 0), pairs.new_empty(inputs, 0)
    return vars(pairs).get("kernel_map") or nn.KernelMap(
        cells, None, pairs, (len(pairs),), input_cells
    )
