"""Compiled and exported models, fixed capacities and CUDA graphs."""
# ruff: noqa: E402

import copy
from unittest import mock

import pytest
from backends import has_gpu, require

import pointbox

torch = require("torch")

from sparse_models import UNet, block, inputs, tensor
from torch.testing import assert_close

from pointbox import nn
from pointbox.nn import functional

on_gpu = pytest.mark.skipif(not has_gpu(), reason="PyTorch finds no GPU")
ROWS = ({0: torch.export.Dim("rows")},) * 2


class Generator(torch.nn.Module):
    """The layers that a U-Net lacks, on points and a grid with no edge."""

    def __init__(self):
        super().__init__()
        self.pool, self.grow = nn.MaxPool(2), nn.GenerativeConvTranspose(4, 4, 2, stride=2)

    def forward(self, features, cells):
        points = cells[:, 1:] - 3.5
        x, _ = nn.SparseTensor.from_points(points, features, 1.0)
        grown = self.grow(self.pool(x))
        both = functional.add(functional.prune(grown, grown.features[:, 0] > 0), x)
        return functional.interpolate(both, torch.nn.functional.pad(points, (1, 0)))


@pytest.mark.parametrize(
    ("make", "training"),
    [(UNet, False), (UNet, True), (lambda: UNet(None), False), (Generator, True)],
    ids=["evaluation", "training", "no edge", "generator"],
)
def test_compiles_whole_and_once_for_all_sizes(device, make, training):
    model = make().to(device).train(training)
    backend = "inductor" if device == "cuda" else "aot_eager"
    twin = copy.deepcopy(model)
    compiled = torch.compile(twin, fullgraph=True, dynamic=True, backend=backend)
    for count, stance in [(60, "default"), (90, "fail_on_recompile"), (2, "fail_on_recompile")]:
        features, cells = inputs(device, count)
        features.requires_grad_(training)
        with torch.compiler.set_stance(stance), torch.set_grad_enabled(training):
            outs = compiled(features, cells), model(features, cells)
        assert_close(*outs, atol=1e-4, rtol=1e-4)
        if training and count > 2:
            gradients = (torch.autograd.grad(out.sum(), features) for out in outs)
            assert_close(*gradients, atol=1e-3, rtol=1e-3)
    assert_close(twin.state_dict(), model.state_dict(), atol=1e-4, rtol=1e-4)


def test_a_compiled_layer_takes_and_gives_sparse_tensors():
    torch.compiler.reset()
    model = nn.Sequential(block(nn.SubmanifoldConv(4, 4, 3)), nn.Conv(4, 4, 2, stride=2)).eval()
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    for count in (60, 90):
        assert_close(compiled(tensor(count=count)).dense(), model(tensor(count=count)).dense())


@pytest.mark.parametrize("fixed", [False, True])
def test_exports_for_any_number_of_cells(device, fixed, tmp_path):
    model = UNet().to(device).eval()
    if fixed:
        nn.fix_capacities(model, *inputs(device, 120))
    torch.export.save(
        torch.export.export(model, inputs(device), dynamic_shapes=ROWS), tmp_path / "a.pt2"
    )
    loaded = torch.export.load(tmp_path / "a.pt2").module()
    features, cells = inputs(device, 90)
    assert_close(loaded(features, cells), model(features, cells))
    cells[7, 2] = 99
    with pytest.raises(ValueError, match=r"Row 7 .* is off the grid"):
        loaded(features, cells)


@pytest.mark.parametrize("make", [UNet, Generator])
def test_onnx_gives_the_same(make):
    onnxruntime = require("onnxruntime")
    torch.manual_seed(0)
    model, table = make().eval(), pointbox.onnx.translations()
    program = torch.onnx.export(
        model, inputs(), dynamic_shapes=ROWS, custom_translation_table=table, verbose=False
    )
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    features, cells = inputs(count=90, seed=1)
    (got,) = session.run(None, {"features": features.numpy(), "cells": cells.numpy()})
    assert_close(torch.tensor(got), model(features, cells), atol=1e-5, rtol=1e-4)


def test_capacities_change_no_result_and_an_overflow_leaves_nothing_finite(device):
    model, few, many = UNet().to(device), inputs(device, 20), inputs(device, 300)
    fixed = copy.deepcopy(model)
    nn.fix_capacities(fixed, *few, margin=1.2)
    assert_close(fixed.state_dict(), model.state_dict())
    assert_close(fixed(*many), model(*many))  # still training, which ignores them
    assert not fixed.eval().sparse(*few).overflow
    assert_close(fixed(*few), model.eval()(*few))
    for gradients in (False, True):
        with torch.set_grad_enabled(gradients):
            out = fixed.sparse(*many)
        assert out.overflow
        for values in (out.features, out.dense(), functional.global_pool(out)):
            assert values.isnan().all()
    with pytest.raises(RuntimeError, match="more cells than its `max_cells`"):
        out.features.sum().backward()


@on_gpu
@pytest.mark.parametrize("training", [False, True])
def test_cuda_graph_on_scans_of_any_size(training):
    torch.manual_seed(0)
    model = UNet().cuda().train(training)
    fixed, (features, cells) = copy.deepcopy(model), inputs("cuda", 400)
    nn.fix_capacities(fixed, features, cells)
    with torch.set_grad_enabled(training):
        with torch.cuda.stream(side := torch.cuda.Stream()):
            warm = copy.deepcopy(fixed)(features, cells)
            if training:
                warm.sum().backward()
        side.synchronize()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            got = fixed(features, cells)
            gradient = training and torch.autograd.grad(got.sin().sum(), fixed.stem[0].weight)
        for count in (300, 0, 70):
            given = inputs("cuda", count, seed=count)
            cells.fill_(-1)
            features[:count], cells[:count] = given
            graph.replay()
            assert_close(got, wanted := model(*given), atol=1e-4, rtol=1e-4)
            if training:
                exact = torch.autograd.grad(wanted.sin().sum(), model.stem[0].weight)
                assert_close(gradient, exact, atol=1e-3, rtol=1e-3)


@on_gpu
def test_cuda_new_scans_compile_nothing():
    conv = nn.SubmanifoldConv(128, 128, 3).cuda()
    model = nn.Sequential(conv, nn.BatchNorm(128).cuda(), nn.AvgPool(2))

    def step(count):
        features, cells = inputs("cuda", count, 128, shape=(60, 60, 60))
        x = nn.SparseTensor(
            features.requires_grad_(), nn.Coordinates(cells - 9 * count % 4 * (cells > 1))
        )
        model(x).features.sum().backward()

    step(61)
    with mock.patch("triton.runtime.jit.JITFunction.run", side_effect=AssertionError):
        for count in (16, 3000, 200_000):
            step(count)
