"""After `warmup`, float32 inference on a CPU needs no further kernel."""

import sys

import every_function
import numpy as np
import pytest
from backends import require

import pointbox
from pointbox._runtime.cpu import jit

torch = require("torch")

from sparse_models import UNet, inputs  # noqa: E402
from torch_steps import python  # noqa: E402


@pytest.mark.long
def test_no_later_call_builds_a_kernel():
    """It needs a new process, since this one keeps the kernels of other tests."""
    assert python(__file__).split() == ["warm"]


def call_every_function():
    arrays = every_function.inputs("float32")
    for name, leading, options in every_function.CALLS:
        getattr(pointbox, name)(*(arrays[each] for each in leading.split()), **options)
    cloud = np.random.default_rng(0).random((50_000, 3), np.float32)
    pointbox.chamfer_distance(cloud, cloud[:999])


def run_sparse_layers():
    nn = pointbox.nn
    features, cells = inputs(count=300)
    UNet().eval()(features, cells)
    for scale in (1, 2000):  # keys of 32 and of 64 bits
        x = nn.SparseTensor(features, nn.Coordinates(cells * torch.tensor([1, *[scale] * 3])))
        wide = nn.Sequential(nn.SubmanifoldConv(4, 64, 3), nn.ReLU(), nn.Conv(64, 64, 4, stride=4))
        x = nn.SubmanifoldConv(64, 64, 5, groups=64)(wide(x))
        x = nn.GenerativeConvTranspose(64, 8, 2, stride=2, groups=2)(nn.MaxPool(2)(x))
        x = nn.functional.add(x, nn.AvgPool(3, 1, padding=1)(x))
        nn.functional.global_pool(x, "max")
        nn.functional.interpolate(x, x.cells + torch.tensor([0, 0.5, 0.5, 0.5]))


def name_the_kernel(frame, event, _):
    if event == "call" and frame.f_code is jit._build.__code__:
        print(frame.f_locals["function"].__name__, frame.f_locals["signature"])


if __name__ == "__main__":
    pointbox.warmup()
    print("warm")
    sys.setprofile(name_the_kernel)
    call_every_function()
    with torch.no_grad():
        run_sparse_layers()
    sys.setprofile(None)
