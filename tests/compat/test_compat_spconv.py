"""spconv's layers and mmcv's sparse functions, against dense PyTorch."""
# ruff: noqa: E402

import copy
import functools
import pickle
import sys
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import sparse_oracles as sparse
from backends import has_gpu, require
from frameworks import python
from sparse_oracles import LAYERS, Layer, normal, random_cells

import pointbox

torch = require("torch")

from sparse_models import operators_run
from torch import nn
from torch.testing import assert_close

from pointbox.compat import spconv
from pointbox.compat._mmcv import sparse as mmcv
from pointbox.compat._spconv import fusion, version1

on_gpu = pytest.mark.skipif(not has_gpu(), reason="PyTorch finds no GPU")
SHAPE = (5, 6, 7)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=on_gpu)])
def device(request):
    torch.manual_seed(0)
    torch.compiler.reset()
    return request.param


def tensor(device="cpu", count=60, channels=4, shape=SHAPE, seed=0, dtype=np.float32):
    features = torch.tensor(normal(count, channels, seed=seed, dtype=dtype), device=device)
    cells = torch.tensor(random_cells(shape, count, seed), device=device)
    return spconv.SparseConvTensor(features, cells, np.array(shape), torch.tensor(2))


def block(conv):
    norm = nn.BatchNorm1d(conv.out_channels, eps=1e-3)
    for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        nn.init.uniform_(values, 0.5, 1.5)
    return spconv.SparseSequential(conv, norm, nn.ReLU())


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = spconv.SparseSequential(
            block(spconv.SubMConv3d(4, 16, 3, indice_key="fine")),
            block(spconv.SparseConv3d(16, 32, 3, 2, 1, bias=False, indice_key="down")),
            block(spconv.SubMConv3d(32, 32, 3, indice_key="coarse")),
            block(spconv.SparseInverseConv3d(32, 16, 3, "down")),
            block(spconv.SubMConv3d(16, 16, 3, indice_key="fine")),
            spconv.SparseMaxPool3d(2),
            spconv.SubMConv3d(16, 3, 1),
        )

    def sparse(self, features, cells):
        return self.layers(spconv.SparseConvTensor(features, cells, SHAPE, 2))

    def forward(self, features, cells):
        return self.sparse(features, cells).dense()


def inputs(*arguments, **options):
    x = tensor(*arguments, **options)
    return x.features, x.indices


@pytest.mark.parametrize(
    ("kind", "layer"),
    [
        (spconv.SubMConv3d, LAYERS["submanifold"]),
        (spconv.SparseConv3d, LAYERS["halving"]),
        (spconv.SparseConv3d, Layer(SHAPE, (1, 1, 1), (2, 2, 2), (0, 0, 0), (1, 1, 1))),
        (spconv.SparseConv2d, Layer((9, 9), (2, 3), (2, 1), (1, 0), (2, 1))),
        (spconv.SparseConv1d, Layer((50,), (4,), (3,), (1,), (1,))),
        (spconv.SparseConvTranspose3d, LAYERS["halving"]._replace(mode="transposed")),
    ],
)
def test_layers_equal_dense_ones(device, kind, layer):
    x, module = tensor(device, shape=layer.shape), kind(4, 5, *layer[1:5]).to(device)
    out, cells = module(x), x.indices.cpu().numpy()
    new_cells, new_shape = sparse.expected_cells(cells, layer)
    assert (sorted(out.indices.tolist()), out.spatial_shape) == (
        sorted(new_cells.tolist()),
        [*new_shape],
    )
    arrays = (each.cpu() for each in (x.features, module.weight, module.bias))
    got = sparse.pick(out.dense().cpu(), new_cells)
    assert_close(got, sparse.expected_conv(cells, layer, *arrays))


def test_spconvs_oddities():
    x = tensor()
    pointwise = spconv.SubMConv3d(4, 6, 1, padding=1, bias=False)
    assert_close(pointwise(x).features, x.features @ pointwise.weight.view(4, 6))
    plain, odd = spconv.SubMConv3d(4, 6, 3), spconv.SubMConv3d(4, 6, 3, stride=2, padding=5)
    odd.load_state_dict(plain.state_dict())
    assert_close(odd(x).features, plain(x).features)
    assert spconv.SparseConvTranspose3d(4, 6, 3, 2, dilation=2)(x).spatial_shape == [11, 13, 15]
    negative = x.replace_feature(-x.features.abs())
    assert spconv.SparseMaxPool3d(2)(negative).features.max() < 0
    assert not spconv.SparseMaxPool3d(2, algo=spconv.ConvAlgo.Native)(negative).features.any()


def test_indices_may_be_changed_between_layers():
    x, layer = tensor(), spconv.SubMConv3d(4, 4, 3)
    layer(x)
    x.indices[:, 1:] *= 2
    x = x.replace_feature(x.features.repeat(2, 1))
    x.indices = torch.cat([x.indices, x.indices + torch.tensor([0, 0, 0, 1]).int()])
    x.spatial_shape = [10, 12, 14]
    fresh = spconv.SparseConvTensor(x.features, x.indices.clone(), (10, 12, 14), 2)
    assert_close(layer(x).features, layer(fresh).features)
    assert x.indice_dict == {}


def test_dense_and_back_with_gradients(device):
    x = tensor(device)
    cells = x.indices.cpu().numpy()
    x.indices = torch.cat([x.indices, x.indices.new_tensor([[-1] * 4, cells[5].tolist()])])
    x = x.replace_feature(torch.cat([x.features, x.features[:2]]).requires_grad_())
    grid = x.dense()
    assert grid.is_contiguous()
    assert_close(grid.cpu(), sparse.spread(cells, x.features[:60].cpu(), SHAPE))
    assert torch.autograd.grad(grid.sum(), x.features)[0][:, 0].tolist() == [1] * 60 + [0, 0]
    assert_close(spconv.SparseConvTensor.from_dense(x.dense(False)).dense(), grid)


def test_pools_and_tables(device):
    a, b = tensor(device), tensor(device, seed=1)
    total = spconv.AddTableMisaligned()([a, b])
    assert_close(total.dense(), a.dense() + b.dense())
    assert total.indices.tolist() == sorted(total.indices.tolist())
    sums, counts = (
        nn.functional.avg_pool3d(each.dense(), 2)
        for each in (a, a.replace_feature(torch.ones_like(a.features)))
    )
    assert_close(spconv.SparseAvgPool3d(2)(a).dense(), (sums / counts).nan_to_num())
    clouds = [a.features[a.indices[:, 0] == entry] for entry in range(2)]
    assert_close(spconv.SparseGlobalMaxPool()(a), torch.stack([c.amax(0) for c in clouds]))
    assert_close(spconv.SparseGlobalAvgPool()(a), torch.stack([c.mean(0) for c in clouds]))
    both = spconv.ConcatTable().add(spconv.Identity()).add(spconv.SparseReLU())
    assert_close(spconv.AddTable()(both(a)).features, a.features + a.features.relu())
    assert spconv.JoinTable()(both(a)).features.shape == (60, 8)


def test_containers_and_parameters_have_spconvs_names():
    conv = spconv.SparseConv3d(4, 5, (3, 1, 2))
    model = spconv.SparseSequential(OrderedDict(conv=conv), relu=nn.ReLU())
    model.add(spconv.ToDense())
    assert (len(model), model[0], model[-2]) == (3, conv, model.relu)
    shapes = {name: tuple(value.shape) for name, value in model.state_dict().items()}
    assert shapes == {"conv.weight": (5, 3, 1, 2, 4), "conv.bias": (5,)}
    assert 0.9 < conv.weight.abs().max() * 24**0.5 <= 1
    assert_close(pickle.loads(pickle.dumps(model))(tensor()), model(tensor()))


@pytest.mark.parametrize("training", [False, True])
def test_no_rows_pass_through(device, training):
    model = UNet().to(device).train(training)
    with torch.set_grad_enabled(training):
        grid = model(*inputs(device, count=0))
    assert_close(grid, torch.zeros(2, 3, 2, 3, 3, device=device))


def test_like_layers_in_a_row_share_a_map_until_the_indices_change():
    layers = [spconv.SubMConv3d(4, 4, 3, dilation=dilation) for dilation in (1, 1, 2, 2)]
    x = tensor()
    for _ in range(2):
        _, names = operators_run(lambda: spconv.SparseSequential(*layers)(x))
        assert names.count("link_cells") == 2
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            out = layers[0](copy.deepcopy(x))
            out.indices.numpy()[:, 1] = 4 - out.indices.numpy()[:, 1]
            fresh = spconv.SparseConvTensor(out.features, out.indices.clone(), SHAPE, 2)
            for changed in (out, copy.deepcopy(out), pickle.loads(pickle.dumps(out))):
                assert_close(layers[1](changed).features, layers[1](fresh).features)
    with torch.inference_mode():
        out = layers[0](x)
    assert layers[1](out.replace_feature(out.features.clone())).features.requires_grad


@pytest.mark.needs("torch")
def test_evaluation_fuses_unless_a_hook_or_a_gradient_would_notice(ops):
    model = block(spconv.SubMConv3d(4, 5, 3)).to(ops.device).eval()
    x, seen = tensor(ops.device, 20), []
    with ops.context():
        wanted = model(x).features
    assert wanted.requires_grad
    with torch.no_grad(), ops.context():
        assert_close(model(x).features, wanted)
        with mock.patch.object(nn.functional, "batch_norm", side_effect=AssertionError):
            model(x)
        for module in model:
            with module.register_forward_hook(lambda module, *_: seen.append(module)):
                assert_close(model(x).features, wanted)
        with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(module)):
            model(x)
    assert seen == [*model, *model, model]


def replace_feature(x, features):
    return x.replace_feature(features) if "replace_feature" in x.__dir__() else None


class Residual(spconv.SparseModule):
    def __init__(self, channels=4, downsample=None):
        super().__init__()
        self.conv1, self.bn1, self.relu = block(spconv.SubMConv3d(channels, 7, 3, indice_key="a"))
        self.conv2, self.bn2, _ = block(spconv.SubMConv3d(7, channels, (1, 3, 3), indice_key="b"))
        self.bn2.bias.data -= 1
        self.downsample, self.scale = downsample, 2

    def forward(self, x):
        out = self.conv1(x)
        out = self.conv2(replace_feature(out, self.relu(self.bn1(out.features))))
        if self.downsample is not None:
            x = self.downsample(x)
        return replace_feature(out, self.relu(x.features + self.bn2(out.features)))


@pytest.fixture
def known(monkeypatch):
    """`Residual` counts as a toolbox's block."""
    source = fusion.fingerprint(Residual.forward, replace_feature)
    monkeypatch.setitem(fusion._BLOCKS, source, ("bn1", "bn2"))
    monkeypatch.setattr(fusion, "_norms_of", fusion._norms_of.__wrapped__)


def fused_and_not(residual, x):
    """Whether a container fuses a block, whose result and effect on its input must be the same."""
    given, untouched = copy.deepcopy(x), copy.deepcopy(x)
    with torch.no_grad():
        wanted = residual.eval()(untouched)
        with mock.patch.object(nn.functional, "batch_norm", wraps=nn.functional.batch_norm) as norm:
            got = spconv.SparseSequential(residual)(given)
    assert_close((got.features, given.features), (wanted.features, untouched.features))
    assert got.indice_dict.keys() == wanted.indice_dict.keys()
    return not norm.called


@pytest.mark.needs("torch")
@pytest.mark.parametrize("channels", [4, 64])
def test_evaluation_fuses_a_residual_block(ops, known, channels):
    x = tensor(ops.device, 20, channels)
    x = x.replace_feature(x.features.T.contiguous().T)
    with ops.context():
        assert fused_and_not(Residual(channels).to(x.features), x)


def test_a_residual_block_is_not_fused_where_that_would_show(device, known, monkeypatch):
    residual, x = Residual().to(device), tensor(device)
    assert fused_and_not(Residual().to(device).double(), tensor(device, dtype=np.float64))
    for module in residual.modules():
        with module.register_forward_hook(lambda *_: None):
            assert not fused_and_not(residual, x)
    assert spconv.SparseSequential(residual)(x).features.requires_grad
    assert not fused_and_not(Residual(downsample=spconv.SubMConv3d(4, 4, 3)).to(device), x)
    assert fused_and_not(residual, x)
    own_call = {"__call__": lambda self, x: self.forward(x.minus())}
    assert not fused_and_not(type("Block", (Residual,), own_call)().to(device), x)
    with monkeypatch.context() as patch:
        patch.setitem(globals(), "replace_feature", lambda x, rows: x.replace_feature(2 * rows))
        assert not fused_and_not(residual, x)
    forward = Residual.forward
    wrapper = functools.wraps(forward)(lambda self, x: forward(self, x).minus())
    assert not fused_and_not(type("Block", (Residual,), {"forward": wrapper})().to(device), x)
    residual.relu = nn.Tanh()
    assert not fused_and_not(residual, x)


def test_a_fused_residual_block_keeps_autocasts_types(device, known):
    residual, x = Residual().to(device).eval(), tensor(device)
    for features in (x.features, x.features.bfloat16()):
        with torch.no_grad(), torch.autocast(device, torch.bfloat16):
            given = x.replace_feature(features)
            got, wanted = spconv.SparseSequential(residual)(given), residual(given)
        assert_close(got.features, wanted.features, atol=0.05, rtol=0.02)


def test_a_fused_residual_block_trains_as_written(device, known):
    residual, x = Residual().to(device), tensor(device)
    twin = copy.deepcopy(residual)
    (got, names), wanted = operators_run(lambda: spconv.SparseSequential(twin)(x)), residual(x)
    sides = [
        (
            out.features,
            torch.autograd.grad(out.features.sin().sum(), each.parameters()),
            each.state_dict(),
        )
        for out, each in [(got, twin), (wanted, residual)]
    ]
    assert_close(*sides, atol=1e-4, rtol=1e-4)
    assert names.count("normalize_rows") == 2


def test_a_block_that_only_looks_like_a_known_one_runs_as_written(known):
    class Aliased(Residual):
        def forward(self, x):
            out = self.conv1(x)
            out = self.conv2(replace_feature(out, self.relu(self.bn1(out.features))))
            features = alias = self.bn2(out.features)
            alias += x.features
            return replace_feature(out, self.relu(features + x.features))

    assert not fused_and_not(Aliased(), tensor())


@pytest.mark.parametrize(("half", "error"), [(torch.float16, 0.004), (torch.bfloat16, 0.03)])
@pytest.mark.parametrize("training", [False, True])
def test_autocast(device, half, error, training):
    model, given = UNet().to(device).train(training), inputs(device, 200)
    if training:  # rounding would move the gradient past the kinks of ReLU and of the maximum
        model.layers.add_module("5", spconv.SparseAvgPool3d(2))
        for unit in [*model.layers][:5]:
            unit.add_module("2", nn.Tanh())
    with torch.set_grad_enabled(training):
        wanted = model(*given)
        with torch.autocast(device, half):
            got = model(*given)
    assert got.dtype == half
    assert (got - wanted).norm() < error * wanted.norm()
    if training:
        first = model.layers[0][0].weight
        ours, exact = (torch.autograd.grad(out.square().sum(), first)[0] for out in (got, wanted))
        assert ours.dtype == torch.float32
        assert (ours - exact).norm() < 3 * error * exact.norm()


def test_gradients_are_right_and_repeat_bit_for_bit(device):
    model = UNet().to(device).double()
    features, cells = inputs(device, dtype=np.float64)
    leaves = [features.requires_grad_(), *model.parameters()]
    assert torch.autograd.gradcheck(lambda *_: model(features, cells), leaves, fast_mode=True)
    first, second = (torch.autograd.grad(model(features, cells).sum(), leaves) for _ in range(2))
    assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("training", [False, True])
def test_compiles_whole_and_once_for_all_sizes(device, training):
    model = UNet().to(device).train(training)
    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(copy.deepcopy(model), fullgraph=True, dynamic=True, backend=backend)
    for count, stance in [(60, "default"), (90, "fail_on_recompile")]:
        features, cells = inputs(device, count)
        features.requires_grad_(training)
        with torch.compiler.set_stance(stance), torch.set_grad_enabled(training):
            outs = compiled(features, cells), model(features, cells)
        assert_close(*outs, atol=1e-4, rtol=1e-4)
        if training:
            gradients = (torch.autograd.grad(out.sum(), features) for out in outs)
            assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("fixed", [False, True])
def test_exports_for_any_number_of_cells(device, fixed, tmp_path):
    model, rows = UNet().to(device).eval(), {0: torch.export.Dim("rows")}
    if fixed:
        spconv.fix_capacities(model, *inputs(device, 120))
    program = torch.export.export(model, inputs(device), dynamic_shapes=(rows, rows))
    torch.export.save(program, tmp_path / "model.pt2")
    loaded = torch.export.load(tmp_path / "model.pt2").module()
    assert_close(loaded(*inputs(device, 90)), model(*inputs(device, 90)))


@torch.no_grad()
def test_an_overflow_is_flagged_and_gives_nan(device):
    model, few, many = UNet().to(device).eval(), inputs(device, 5), inputs(device, 200)
    wanted = model(*few)
    spconv.fix_capacities(model, *few, margin=1.2)
    assert not model.sparse(*few).overflow
    assert_close(model(*few), wanted)
    out = model.sparse(*many)
    assert out.overflow
    for values in (out.features, out.dense(), spconv.SparseGlobalMaxPool()(out)):
        assert values.isnan().all()
    assert model.train().sparse(*many).overflow is None


@on_gpu
@torch.no_grad()
def test_cuda_graph_from_points_to_features_on_scans_of_any_size():
    model, rng = UNet().cuda().eval(), np.random.default_rng(0)
    points, lengths = torch.zeros(2, 300, 4, device="cuda"), torch.zeros(2, device="cuda").long()
    grid = ((1, 1, 1), (0, 0, 0, *SHAPE), 3, 200)

    def encode(voxelize):
        voxels = voxelize(points, *grid, lengths=lengths)
        return voxels.points.sum(1) / voxels.counts.clamp_min(1)[:, None], voxels.cells

    def fill(sizes):
        points.copy_(torch.tensor(rng.random((2, 300, 4)) * 7))
        lengths.copy_(torch.tensor(sizes))

    fill([300, 300])
    fixed = copy.deepcopy(model)
    spconv.fix_capacities(fixed, *encode(pointbox.hard_voxelize))
    fixed(*encode(pointbox.hard_voxelize_padded))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = fixed.sparse(*encode(pointbox.hard_voxelize_padded))
        got = out.dense()
    for sizes in ([300, 20], [0, 0], [7, 150]):
        fill(sizes)
        graph.replay()
        assert not out.overflow
        assert_close(got, model(*encode(pointbox.hard_voxelize)))


@on_gpu
def test_cuda_new_scans_compile_nothing():
    model = UNet().cuda()
    model(*inputs("cuda", 61)).sum().backward()
    with mock.patch("triton.runtime.jit.JITFunction.run", side_effect=AssertionError):
        for count in (16, 64, 400):
            model(*inputs("cuda", count)).sum().backward()


@on_gpu
@pytest.mark.parametrize("allowed", [False, True])
def test_cuda_uses_tf32_only_when_pytorch_allows_it(monkeypatch, allowed):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", allowed)
    layer, x = spconv.SubMConv3d(64, 64, 3).cuda(), tensor("cuda", 400, 64)
    got, exact = layer(x).features, layer.double()(x.replace_feature(x.features.double())).features
    ampere = torch.cuda.get_device_capability() >= (8, 0) and not torch.version.hip
    assert ((got - exact).norm() > 2e-6 * exact.norm()) == (allowed and ampere)


@on_gpu
def test_cuda_millions_of_cells_pass_2_to_the_31_elements_forward_and_back():
    if torch.cuda.mem_get_info()[0] < 30e9:
        pytest.skip("needs 30 GB of free GPU memory")
    small, copies = tensor("cuda", 400, 256), 21_500
    cells = small.indices.repeat(copies, 1)
    cells[:, 0] += 2 * torch.arange(copies, device="cuda").repeat_interleave(400)
    layer = spconv.SubMConv3d(256, 256, 3, bias=False).cuda()
    answers = []
    for count in (1, copies):
        features = small.features.half().repeat(count, 1).requires_grad_()
        with torch.autocast("cuda"):
            out = layer(spconv.SparseConvTensor(features, cells[: 400 * count], SHAPE, 2 * count))
        of_features, of_weight = torch.autograd.grad(
            out.features, (features, layer.weight), features
        )
        answers.append((out.features[-400:].clone(), of_features[-400:].clone(), of_weight / count))
    assert features.numel() > 2**31
    assert_close(*answers, rtol=0.02, atol=0.02)


KEYED = spconv.SparseSequential(
    spconv.SubMConv3d(4, 4, 3, indice_key="near"), spconv.SparseConv3d(4, 4, 3, indice_key="down")
)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (spconv.SubMConv3d(5, 4, 3), r"5 input channels.*shape \(\d+, 4\)"),
        (spconv.SubMConv2d(4, 4, 3), "needs a `spatial_shape` of 2 sizes"),
        (spconv.SubMConv3d(4, 4, 2), "must be odd"),
        (spconv.SubMConv3d(4, 4, 3).double(), "must be torch.float64 like the layer"),
        (spconv.SubMConv3d(4, 4, 3, device="meta"), "must be on meta like the layer"),
        (spconv.SparseConv3d(4, 4, 5), r"does not fit a grid of shape \(3, 4, 5\)"),
        (spconv.SparseConv3d(4, 4, 3, indice_key="down"), "'down' is in use"),
        (spconv.SubMConv3d(4, 4, 3, indice_key="down"), "'down' is that of a regular layer"),
        (spconv.SubMConv3d(4, 4, 5, indice_key="near"), r"is for a kernel of \(3, 3, 3\)"),
        (spconv.SubMConv3d(4, 4, 3, dilation=2, indice_key="near"), "is for a dilation"),
        (spconv.SubMConv3d(4, 4, 3, indice_key="near"), r"is for a grid of \(5, 6, 7\)"),
        (spconv.SparseInverseConv3d(4, 4, 3, "up"), r"'up' is not among.*\['near', 'down'\]"),
        (spconv.SparseInverseConv3d(4, 4, 3, "near"), "is that of a submanifold layer"),
    ],
)
def test_a_wrong_layer_is_named(layer, message):
    with pytest.raises((TypeError, ValueError), match=message):
        layer(KEYED(tensor()))


def test_a_wrong_tensor_is_named():
    x = KEYED[0](tensor())
    with pytest.raises(ValueError, match=r"has 9 rows, but the kernel map .* 'near' has 60"):
        KEYED[0](x.replace_feature(x.features[:9]))
    with pytest.raises(ValueError, match="has 9 rows, but `indices` has 60"):
        KEYED[1](x.replace_feature(x.features[:9]))
    with pytest.raises(ValueError, match="first column of `indices` is the batch"):
        spconv.SparseConvTensor(x.features, x.indices[:, 1:], SHAPE, 2)
    for layer in (KEYED[0], spconv.SparseMaxPool3d(2)):
        with pytest.raises(TypeError, match="takes a SparseConvTensor, got Tensor"):
            layer(x.features)
    with pytest.raises(ValueError, match="replace_feature"):
        x.features = x.features
    with pytest.raises(ValueError, match="batch index 1, but `batch_size` is 1"):
        KEYED[0](spconv.SparseConvTensor(x.features, x.indices, SHAPE, 1))
    with pytest.raises(ValueError, match=r"\[0, -1, 0, 0\], is off the grid"):
        KEYED[0](spconv.SparseConvTensor(x.features[:1], torch.tensor([[0, -1, 0, 0]]), SHAPE, 1))


def test_new_cells_are_mixed_within_each_cloud_wherever_spconv_hashes_them(device, monkeypatch):
    x, pool = tensor(device, 4000, shape=(20, 20, 20)), spconv.SparseMaxPool3d(2)
    mixed, native = pool(x), spconv.SparseMaxPool3d(2, algo=spconv.ConvAlgo.Native)(x)
    assert native.indices.tolist() == sorted(mixed.indices.tolist())
    assert torch.equal(mixed.indices[:, 0], native.indices[:, 0])
    assert torch.equal(mixed.indices, pool(x).indices)
    assert_close(mixed.indices[:300, 1:].float().mean(0).tolist(), [4.5] * 3, atol=0.6, rtol=0)
    constants = SimpleNamespace(SPCONV_USE_DIRECT_TABLE=False)
    monkeypatch.setitem(sys.modules, "spconv.constants", constants)
    assert torch.equal(pool(x).indices, native.indices)


def test_a_grid_that_is_too_small_loses_no_row(device):
    model, x = UNet().to(device).layers, tensor(device)
    model = spconv.SparseSequential(*[*model][:5])
    short = spconv.SparseConvTensor(x.features, x.indices, (4, 5, 6), 2)
    out = model(short)
    large = spconv.SparseConvTensor(x.features, x.indices, (99, 99, 99), 2)
    assert_close(out.features, model(large).features)
    assert out.spatial_shape == [4, 5, 6]
    for each in (short, out):
        with pytest.raises(ValueError, match=r"`spatial_shape` is too small.* off the grid"):
            each.dense()


def test_four_axes_groups_and_a_submanifold_pool(device):
    cells = torch.tensor([[0, 0, 1, 1, 1], [0, 1, 1, 1, 1], [0, 3, 1, 1, 1]], device=device)
    features = torch.tensor([[1.0, 10], [2, 20], [4, 40]], device=device)
    x = spconv.SparseConvTensor(features, cells.int(), (4, 4, 4, 4), 1)
    layer = spconv.SubMConv4d(2, 2, 3, groups=2, bias=False).to(device)
    nn.init.ones_(layer.weight)
    assert layer(x).features.tolist() == [[3, 30], [3, 30], [4, 40]]
    assert spconv.SparseMaxPool(4, 3, subm=True)(x).features[:, 0].tolist() == [2, 2, 4]


def test_models_can_read_a_layers_pairs(device):
    x = tensor(device)
    out = spconv.SparseConv3d(4, 4, 2, 2, indice_key="down").to(device)(x)
    rules = out.indice_dict["down"]
    (sources, targets), counts = rules.indice_pairs.long(), rules.indice_pair_num
    assert torch.equal(sources >= 0, torch.arange(60, device=device) < counts[:, None])
    assert torch.equal(
        out.indices[targets[targets >= 0], 1:], x.indices[sources[sources >= 0], 1:] // 2
    )
    assert (rules.pair_fwd.shape, rules.pair_bwd.shape) == ((8, len(out.indices)), (8, 60))
    assert (rules.ksize, rules.spatial_shape, rules.is_subm) == ([2] * 3, [*SHAPE], False)
    assert (out.benchmark, out.benchmark_record, out._timer) == (False, {}, None)


def test_a_sum_keeps_the_order_and_keys_of_an_operand_that_has_all_its_cells(device):
    x = tensor(device)
    down = spconv.SparseConv3d(4, 4, 3, 2, 1, indice_key="down").to(device)(x)
    up, part = spconv.SparseInverseConv3d(4, 4, 3, "down").to(device), down.select_by_index([5, 2])
    total = spconv.sparse_add(part, down)
    assert_close(total.dense(), down.dense() + part.dense())
    wanted = down.replace_feature(sparse.pick(total.dense(), down.indices.cpu().numpy()))
    assert_close(up(total).dense(), up(wanted).dense())


def test_an_empty_batch_gives_every_parameter_a_gradient(device):
    model = spconv.SparseSequential(spconv.SubMConv3d(4, 8, 3), nn.LayerNorm(8), nn.BatchNorm1d(8))
    model.to(device)(tensor(device, 0)).dense().sum().backward()
    assert not any(each.grad.any() for each in model.parameters())


def test_checkpoints_need_no_voxel_count_and_a_reset_spares_a_subclasss_parameters():
    layer = spconv.SparseConv3d(4, 8, 3, stride=2, record_voxel_count=True)
    layer.load_state_dict(spconv.SparseConv3d(4, 8, 3, stride=2).state_dict())
    assert len(layer(tensor()).indices) == layer.max_num_voxels_during_training
    layer.norm = nn.LayerNorm(4)
    layer.reset_parameters()
    assert layer.norm.weight.tolist() == [1] * 4


@pytest.mark.parametrize(
    ("name", "size"), [("SubMConv3d", 3), ("SubMConv3d", 1), ("SparseConv3d", 2)]
)
def test_weights_go_both_ways_between_the_two_versions(name, size):
    old, new = (getattr(each, name)(4, 6, size) for each in (version1, spconv))
    assert old.weight.shape == (size, size, size, 4, 6)
    for source, target in [(old, new), (new, old)]:
        source.reset_parameters()
        target.load_state_dict(source.state_dict())
        assert_close(old(tensor()).dense(), new(tensor()).dense())


def test_spconv_1s_oddities():
    x = version1.SparseConvTensor(*inputs(), SHAPE, 2)
    flat, cube = (version1.SubMConv3d(4, 4, size, indice_key="k") for size in ((1, 3, 3), 3))
    cube.weight.data[:1], cube.bias = flat.weight.data, flat.bias
    assert_close(flat(x).features, cube(x).features)
    assert version1.SparseConv3d(4, 4, 1, stride=2)(x).spatial_shape == [*SHAPE]
    dilated = version1.SubMConv3d(4, 4, 3, dilation=2, bias=False)
    weight = dilated.weight.detach().clone()
    weight[1, 1, 1] = 0  # that tap reads the cell itself, and the others are off centre
    grid = nn.functional.conv3d(
        nn.functional.pad(x.dense(), (1, 3) * 3), weight.permute(4, 3, 0, 1, 2), dilation=2
    )
    wanted = sparse.pick(grid, x.indices.numpy()) + x.features @ dilated.weight[1, 1, 1]
    assert_close(dilated(x).features, wanted)
    x.features = -x.features.abs()
    version1.SparseSequential(nn.ReLU())(x)
    assert not x.features.any()


@pytest.mark.parametrize("file", ["spconv_model.pt", "spconv_program.pt2"])
def test_what_the_last_release_saved_loads_and_agrees(file):
    folder = Path(__file__).parents[1] / "data/released"
    features, cells, wanted, new_cells = torch.load(folder / "spconv_results.pt")
    if file.endswith(".pt"):
        out = torch.load(folder / file, weights_only=False)(
            spconv.SparseConvTensor(features, cells, SHAPE, 2)
        )
        got = out.features, out.indices
    else:
        got = torch.export.load(folder / file).module()(features, cells)
    assert_close(got, (wanted, new_cells))


def test_voxel_generators(device):
    points = torch.tensor([[2.5, 0.5, 0.5, 1], [9, 0, 0, 2], [0.5, 1.5, 0, 3], [2.1, 0.1, 0, 5]])
    generator = spconv.PointToVoxel([1, 1, 1], [0, 0, 0, 3, 2, 1], 4, 9, 2, device=device)
    voxels, cells, counts, ids = generator.generate_voxel_with_id(
        points.to(device), empty_mean=True
    )
    assert (generator.grid_size, cells.dtype, counts.dtype) == ([1, 2, 3], torch.int32, torch.int32)
    assert (cells.tolist(), counts.tolist()) == ([[0, 0, 2], [0, 1, 0]], [2, 1])
    assert voxels[..., 3].tolist() == [[1, 5], [3, 3]]
    assert spconv.gather_features_by_pc_voxel_id(counts, ids, -7).tolist() == [2, -7, 1, 2]
    flat = spconv.PointToVoxel([1, 1], [0, 0, 3, 2], 4, 9, 2).generate_voxel_with_id(
        points.to(device)
    )
    assert_close(flat[1:], (cells[:, 1:], counts, ids))


def test_the_stand_in_has_what_clients_look_for():
    python("""
        import pointbox.compat, numpy as np
        pointbox.compat.activate("spconv")
        import spconv, cumm.tensorview as tv
        assert float(spconv.__version__[2:]) >= 2.2
        spconv.constants.SPCONV_USE_DIRECT_TABLE = False
        from spconv.utils import Point2VoxelCPU3d
        generator = Point2VoxelCPU3d([1, 1, 1], np.float32([0, 0, 0, 3, 2, 1]), 3, 9, 2)
        _, cells, _ = generator.point_to_voxel(tv.from_numpy(np.float32([[2, 1, 0]])))
        assert cells.numpy().tolist() == [[0, 1, 2]]
        voxels = spconv.utils.VoxelGeneratorV2([1, 1, 1], [0, 0, 0, 3, 2, 1], 2)
        assert voxels.generate(np.float32([[2, 1, 0]]))["coordinates"].tolist() == [[0, 1, 2]]
        assert issubclass(spconv.SubMConv3d, spconv.conv.SparseConvolution)
        assert spconv.SubMConv3d(4, 5, 3).weight.shape == (3, 3, 3, 4, 5)
        import spconv.pytorch as spconv
        assert spconv.ops.get_conv_output_size([9], [3], [2], [1], [1]) == [5]
        assert spconv.functional.sparse_add_hash_based and spconv.assign_name_for_sparse_modules
        assert issubclass(spconv.SubMConv3d, spconv.conv.SparseConvolution)
        assert spconv.modules.is_spconv_module(spconv.SparseSequential())
    """)


def pairs_of(x, layer):
    shape = sparse.expected_cells(x.indices.cpu().numpy(), layer)[1]
    flags = (layer.mode == "submanifold", layer.mode == "transposed")
    return mmcv.get_indice_pairs_3d_forward(x.indices, 2, shape, *layer[:5], [0] * 3, *flags)


@pytest.mark.parametrize(
    ("layer", "inverse"),
    [(LAYERS["submanifold"], 0), (LAYERS["halving"], 0), (LAYERS["halving"], 1)],
)
def test_mmcvs_convolution_and_its_gradients(device, layer, inverse):
    x = tensor(device)
    new_cells, pairs, counts = pairs_of(x, layer)
    rows = (len(new_cells), 60) if inverse else (60, len(new_cells))
    shapes = (rows[0], 4), (3, 3, 3, 4, 5), (rows[1], 5)
    features, filters, upstream = (torch.randn(shape, requires_grad=True) for shape in shapes)
    weight = filters.movedim(-1, 0)
    wanted = sparse.expected_conv(x.indices.cpu().numpy(), layer, features, weight, None, inverse)
    wanted = [wanted, *torch.autograd.grad(wanted, (features, filters), upstream)]
    features, filters, upstream = (t.detach().to(device) for t in (features, filters, upstream))
    got = mmcv.indice_conv_forward(features, filters, pairs, counts, rows[1], inverse, 0)
    got = [got, *mmcv.indice_conv_backward(features, filters, upstream, pairs, counts, inverse, 0)]
    assert_close(got, wanted, check_device=False, atol=1e-4, rtol=1e-4)


def test_mmcvs_oddities():
    x, near = tensor(), LAYERS["submanifold"]
    flat = near._replace(kernel_size=(1, 3, 3), padding=(0, 1, 1))
    (_, pairs, counts), filters = pairs_of(x, flat), torch.randn(3, 3, 3, 4, 5)
    got = mmcv.indice_conv_forward(x.features, filters, pairs, counts, 60, 0, 1)
    first_taps = filters[:1].movedim(-1, 0)
    assert_close(got, sparse.expected_conv(x.indices.numpy(), flat, x.features, first_taps))
    _, gradient = mmcv.indice_conv_backward(x.features, filters, got, pairs, counts, 0, 1)
    assert gradient.flatten(1).any(1).tolist() == [True, False, False]

    _, pairs, counts = pairs_of(x, near._replace(dilation=(2, 2, 2)))
    grid = nn.functional.pad(x.dense(), (1, 3) * 3)  # off centre
    wanted = nn.functional.conv3d(grid, filters.permute(4, 3, 0, 1, 2), dilation=2)
    got = mmcv.indice_conv_forward(x.features, filters, pairs, counts, 60, 0, 1)
    assert_close(got, sparse.pick(wanted, x.indices.numpy()))

    cells, pairs, counts = pairs_of(x, LAYERS["halving"])
    leaf = x.features.clone().requires_grad_()
    wanted = sparse.expected_pool(x.indices.numpy(), LAYERS["halving"], leaf).relu()
    got = mmcv.indice_maxpool_forward(x.features, pairs, counts, len(cells))
    gradient = mmcv.indice_maxpool_backward(x.features, got, got + 1, pairs, counts)
    assert_close((got, gradient), (wanted, *torch.autograd.grad(wanted, leaf, got + 1)))
