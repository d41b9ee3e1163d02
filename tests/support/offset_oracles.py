"""Sparse layers as sums over lists of offsets, as MinkowskiEngine and torchsparse define them."""

from importlib import import_module
from itertools import product
from types import ModuleType

import numpy as np
import torch
from torch.testing import assert_close

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


def seeds(count):
    """Pairs of a device and a seed. A GPU gets few, since it compiles kernels for each."""
    return [(each, seed) for each in DEVICES for seed in range(count if each == "cpu" else 3)]


def served(library, name):
    """A drop-in's module, with nothing activated."""
    (package,) = import_module(f"pointbox.compat._activation.libraries.{library}").HOOKS.packages
    package.modules[name](module := ModuleType(name))
    return module


def random_rows(rng, ndim=3, low=-3, side=7, count=30, samples=2):
    """Distinct batch-first rows, with the samples interleaved."""
    rows = np.c_[rng.integers(samples, size=count), rng.integers(low, low + side, (count, ndim))]
    return rng.permutation(np.unique(rows, axis=0)).astype(np.int32)


def grid_of(axes, first_fastest):
    """``(K, 1 + D)`` offsets, with a batch column of zeros."""
    offsets = [each[::-1] for each in product(*axes[::-1])] if first_fastest else product(*axes)
    return np.array([(0, *each) for each in offsets])


def spread(rows, offsets):
    """Each row plus each offset, distinct and sorted."""
    return np.unique((rows[:, None] + offsets).reshape(-1, rows.shape[1]), axis=0)


def gathered(rows, features, centres, offsets):
    """``(K, M, C)``: the features at each centre plus each offset, and whether there are any."""
    known = {tuple(row): at for at, row in enumerate(rows.tolist())}
    table = [[known.get(tuple(c), -1) for c in (centres + offset).tolist()] for offset in offsets]
    table = torch.tensor(table, dtype=torch.int64, device=features.device)
    return torch.nn.functional.pad(features, (0, 0, 0, 1))[table], table[..., None] >= 0


def convolved(rows, features, centres, offsets, layer):
    values, _ = gathered(rows, features, centres, offsets)
    kernel = layer.kernel.view(len(offsets), *layer.kernel.shape[-2:])
    return torch.einsum("kmi,kio->mo", values, kernel) + layer.bias


def assert_same_with_gradients(got, wanted, leaves):
    assert_close(got, wanted)
    options = {"retain_graph": True, "materialize_grads": True}
    assert_close(*(torch.autograd.grad(y.sin().sum(), leaves, **options) for y in (got, wanted)))


def hook_every_layer(model):
    """So that each one is called as it is written. Gives a list of the outputs that they make."""
    outputs = []
    for module in model.modules():
        module.register_forward_hook(lambda module, inputs, output: outputs.append(output))
    return outputs
