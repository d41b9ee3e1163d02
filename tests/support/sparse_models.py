"""Small sparse tensors and models, and dense layers in up to four axes."""

from contextlib import contextmanager
from unittest import mock

import torch
from sparse_oracles import normal, random_cells

from pointbox import nn
from pointbox._core.operator import Operator

SHAPE = (6, 7, 8)


def inputs(device="cpu", count=60, channels=4, seed=0, shape=SHAPE):
    features = torch.tensor(normal(count, channels, seed=seed), device=device)
    return features, torch.tensor(random_cells(shape, count, seed), device=device)


def tensor(*arguments, shape=SHAPE, **options):
    features, cells = inputs(*arguments, shape=shape, **options)
    return nn.SparseTensor(features, nn.Coordinates(cells, batch_size=2, shape=shape))


def batch_norm(channels, kind=nn.BatchNorm):
    norm = kind(channels, eps=1e-3)
    for values in (norm.weight, norm.running_var):
        torch.nn.init.uniform_(values, 0.5, 1.5)
    for values in (norm.bias, norm.running_mean):
        torch.nn.init.uniform_(values, -0.5, 0.5)
    return norm


def block(conv, relu=True):
    return nn.ConvBlock(conv, batch_norm(conv.out_channels), nn.ReLU() if relu else None)


class UNet(torch.nn.Module):
    """It has most kinds of layer."""

    def __init__(self, shape=SHAPE):
        super().__init__()
        self.shape = shape
        self.stem = nn.Sequential(nn.SubmanifoldConv(4, 8, 3), batch_norm(8), torch.nn.ReLU())
        self.down = nn.ResidualBlock(
            block(nn.Conv(8, 16, 3, stride=2, padding=1, bias=False)),
            block(nn.SubmanifoldConv(16, 16, 3, groups=16)),
            block(nn.Conv(8, 16, 1, stride=2), relu=False),
        )
        self.up = block(nn.ConvTranspose(16, 8, 3, stride=2, padding=1, groups=2))
        self.head = nn.Sequential(nn.SubmanifoldConv(16, 3, 1), nn.AvgPool(2), torch.nn.Tanh())

    def sparse(self, features, cells):
        x = nn.SparseTensor(features, nn.Coordinates(cells, batch_size=2, shape=self.shape))
        fine = self.stem(x)
        return self.head(nn.functional.cat(self.up(self.down(fine), target=fine), fine))

    def forward(self, features, cells):
        out = self.sparse(features, cells)
        return nn.functional.global_pool(out) if self.shape is None else out.dense()


@contextmanager
def through_operators():
    """A block in which no layer or map takes the short way to its launches."""
    with (
        mock.patch.multiple("pointbox.nn._prepared", TensorGuards=None, _PREPARED={}),
        mock.patch("pointbox.nn._linking.has_kernels", return_value=False),
    ):
        yield


def operators_run(work):
    """The work's result, and the names of the operators that it ran."""
    with (
        through_operators(),
        mock.patch.object(Operator, "kernel", autospec=True, side_effect=Operator.kernel) as spy,
    ):
        result = work()
    return result, [call.args[0].name for call in spy.call_args_list]


def dense_conv(grid, weight, stride, padding, dilation, groups=1, transposed=False):
    """PyTorch's layer, from a weight as pointbox has it. A fourth axis goes one slice at a time."""
    functional, axes = torch.nn.functional, grid.ndim - 2
    if axes < 4:
        options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        if not transposed:
            return getattr(functional, f"conv{axes}d")(grid, weight.movedim(-1, 1), **options)
        weight = weight.unflatten(0, (groups, -1)).movedim(-1, 1).flatten(0, 1)
        return getattr(functional, f"conv_transpose{axes}d")(grid, weight, **options)
    (s, p, d), size, k = (stride[0], padding[0], dilation[0]), grid.shape[2], weight.shape[1]
    span, rest = d * (k - 1) + 1, (stride[1:], padding[1:], dilation[1:], groups, transposed)
    count = (size - 1) * s - 2 * p + span if transposed else (size + 2 * p - span) // s + 1
    slices = [0 * dense_conv(grid[:, :, 0], weight[:, 0], *rest)] * count
    for coarse in range(size if transposed else count):
        for tap in range(k):
            fine = coarse * s - p + tap * d
            source, target = (coarse, fine) if transposed else (fine, coarse)
            if 0 <= source < size and 0 <= target < count:
                term = dense_conv(grid[:, :, source], weight[:, tap], *rest)
                slices[target] = slices[target] + term
    return torch.stack(slices, 2)
