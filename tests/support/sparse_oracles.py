"""Random sparse layers, and dense PyTorch as their oracle."""

from typing import NamedTuple

import numpy as np
from backends import require


class Layer(NamedTuple):
    shape: tuple
    kernel_size: tuple
    stride: tuple
    padding: tuple
    dilation: tuple
    mode: str = "regular"

    def options(self):
        return {"batch_size": 2, **self._asdict()}


LAYERS = {
    "submanifold": Layer((5, 6, 7), (3, 3, 3), (1, 1, 1), (1, 1, 1), (1, 1, 1), "submanifold"),
    "halving": Layer((5, 6, 7), (3, 3, 3), (2, 2, 2), (0, 1, 1), (1, 1, 1)),
    "transposed": Layer((4, 5), (2, 3), (2, 3), (1, 0), (3, 1), "transposed"),
}


def random_layer(seed):
    rng = np.random.default_rng(seed)
    axes, mode = 2 + seed % 2, ("regular", "submanifold", "transposed")[seed % 3]

    def sizes(low, high):
        return tuple(rng.integers(low, high + 1, axes).tolist())

    shape, kernel, dilation = sizes(7, 9), sizes(1, 4), sizes(1, 2)
    if mode != "submanifold":
        return Layer(shape, kernel, sizes(1, 3), sizes(0, 2), dilation, mode)
    kernel = tuple(size | 1 for size in kernel)
    padding = tuple(k // 2 * d for k, d in zip(kernel, dilation, strict=True))
    return Layer(shape, kernel, (1,) * axes, padding, dilation, mode)


def random_cells(shape, count, seed=0, batch_size=2):
    """Distinct cells, in no order."""
    grid = (batch_size, *shape)
    keys = np.random.default_rng(seed).choice(np.prod(grid), count, replace=False)
    return np.stack(np.unravel_index(keys, grid), 1).astype(np.int32)


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def spread(cells, features, shape, fill=0.0, batch_size=2):
    """``(B, C, *shape)`` from a tensor of features."""
    grid = features.new_full((batch_size, *shape, features.shape[1]), fill)
    grid[tuple(cells.T.astype(int))] = features
    return grid.movedim(-1, 1)


def pick(grid, cells):
    return grid.movedim(1, -1)[tuple(cells.T.astype(int))]


def dense_conv(grid, weight, layer, output_padding=0):
    functional, axes = require("torch").nn.functional, len(layer.shape)
    steps = {"stride": layer.stride, "padding": layer.padding, "dilation": layer.dilation}
    if layer.mode == "transposed":
        convolve = getattr(functional, f"conv_transpose{axes}d")
        return convolve(grid, weight.movedim(-1, 0), output_padding=output_padding, **steps)
    return getattr(functional, f"conv{axes}d")(grid, weight.movedim(-1, 1), **steps)


def expected_cells(cells, layer):
    """The output's cells and shape."""
    torch = require("torch")
    if layer.mode == "submanifold":
        return cells, layer.shape
    occupied = spread(cells, torch.ones(len(cells), 1), layer.shape)
    reached = dense_conv(occupied, torch.ones(1, *layer.kernel_size, 1), layer)[:, 0]
    return np.argwhere(reached.numpy() > 0.5), tuple(reached.shape[1:])


def expected_conv(cells, layer, features, weight, bias=None, inverse=False):
    """The output's features, from float64 tensors."""
    new_cells, new_shape = expected_cells(cells, layer)
    if not inverse:
        out = pick(dense_conv(spread(cells, features, layer.shape), weight, layer), new_cells)
        return out if bias is None else out + bias
    # An inverse layer is the transpose of a layer with its weight's two channel axes swapped.
    torch = require("torch")
    nothing = features.new_zeros(len(cells), len(weight), requires_grad=True)
    forward = dense_conv(spread(cells, nothing, layer.shape), weight.transpose(0, -1), layer)
    above = spread(new_cells, features, new_shape)
    (out,) = torch.autograd.grad(forward, nothing, above, create_graph=True)
    return out if bias is None else out + bias


def expected_pool(cells, layer, features):
    torch = require("torch")
    sides = [side for size in reversed(layer.padding) for side in (size, size)]
    grid = spread(cells, features, layer.shape, -np.inf)
    grid = torch.nn.functional.pad(grid, sides, value=-np.inf)
    pool = getattr(torch.nn.functional, f"max_pool{len(layer.shape)}d")
    pooled = pool(grid, layer.kernel_size, layer.stride, dilation=layer.dilation)
    return pick(pooled, expected_cells(cells, layer)[0])
