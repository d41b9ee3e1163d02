"""Fused blocks give what their modules give one at a time."""
# ruff: noqa: E402

import copy

import pytest
from backends import require

torch = require("torch")

from sparse_models import UNet, batch_norm, block, inputs, operators_run, tensor
from torch.testing import assert_close

from pointbox import nn
from pointbox.nn import functional


def unfused(module, *arguments):
    with torch.nn.modules.module.register_module_forward_hook(lambda *_: None):
        return module(*arguments)


@pytest.mark.needs("torch")
@pytest.mark.parametrize("channels", [4, 64])
def test_an_evaluated_block_is_one_kernel(ops, channels):
    x = tensor(ops.device, 20, channels)
    x = x.with_features(x.features.T.contiguous().T)
    unit = block(nn.SubmanifoldConv(channels, channels, (1, 3, 3))).to(ops.device).eval()
    with torch.no_grad():
        with ops.context():
            got, names = operators_run(lambda: unit(x, x))
        wanted = (unit.norm(unit.conv(x)).features + x.features).relu()
    assert_close(got.features, wanted)
    assert names == ["link_cells", "convolve_rows"]


@pytest.mark.parametrize("training", [False, True])
def test_a_unet_and_its_gradients_are_the_same_unfused(device, training):
    model, (features, cells) = UNet().to(device).double().train(training), inputs(device)
    other, leaf = copy.deepcopy(model), features.double().requires_grad_()
    outs = model(leaf, cells), unfused(other, leaf, cells)
    gradients = [
        torch.autograd.grad(out.sin().sum(), [leaf, *each.parameters()])
        for out, each in zip(outs, (model, other), strict=True)
    ]
    assert_close(
        (outs[0], gradients[0], model.state_dict()), (outs[1], gradients[1], other.state_dict())
    )
    leaves = [leaf, *model.parameters()]
    assert torch.autograd.gradcheck(lambda *_: model(leaf, cells), leaves, fast_mode=True)
    with torch.no_grad():
        assert_close(model(leaf, cells), outs[0])


def test_results_and_gradients_repeat_bit_for_bit(device):
    model, given = UNet().to(device), inputs(device, 500)
    first, second = (
        torch.autograd.grad(model(*given).sin().sum(), model.parameters()) for _ in "ab"
    )
    assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("container", [nn.Sequential, nn.ConvBlock])
@pytest.mark.parametrize("at", range(3))
@pytest.mark.parametrize("change", ["hook", "instance", "class", "subclass"])
@torch.no_grad()
def test_a_changed_module_runs_as_written(monkeypatch, container, at, change):
    modules = [nn.SubmanifoldConv(4, 4, 3), batch_norm(4), nn.ReLU()]
    module, x = modules[at], tensor()
    forward = type(module).forward

    def doubled(self, x):
        out = forward(self, x)
        return out.with_features(2 * out.features)

    if change == "hook":
        module.register_forward_hook(lambda _, __, out: out.with_features(2 * out.features))
    elif change == "instance":
        module.forward = doubled.__get__(module)
    elif change == "class":
        monkeypatch.setattr(type(module), "forward", doubled)
    else:
        module.__class__ = type("Own", (type(module),), {"forward": doubled})
    got = container(*modules).eval()(x)
    assert_close(got.features, modules[2](modules[1](modules[0](x))).features)


def test_forward_mode_is_refused_rather_than_zero():
    unit, x = block(nn.SubmanifoldConv(4, 4, 3)).eval().requires_grad_(False), tensor()
    with pytest.raises((NotImplementedError, RuntimeError), match="jvp"):
        torch.func.jvp(
            lambda rows: unit(x.with_features(rows)).features, (x.features,), (x.features,)
        )


def test_pytorchs_modules_and_functions_get_the_features():
    x, conv = tensor(), nn.SubmanifoldConv(4, 4, 3)
    mlp = torch.nn.Sequential(torch.nn.LayerNorm(4), torch.nn.Linear(4, 2))
    model = nn.Sequential(torch.nn.Sequential(conv), mlp)
    assert_close(model(x).features, mlp(conv(x).features))
    options = {"target": x, "padding": "same", "residual": x, "activation": torch.tanh}
    got = functional.conv(x, conv.weight, conv.bias, norm=mlp[0], **options)
    assert_close(got.features, (mlp[0](conv(x).features) + x.features).tanh())
    assert [*nn.Sequential(conv, nn.ReLU()).state_dict()] == ["0.weight", "0.bias"]


@pytest.mark.parametrize(("half", "error"), [(torch.float16, 0.005), (torch.bfloat16, 0.04)])
@pytest.mark.parametrize("training", [False, True])
def test_autocast(device, half, error, training):
    model, given = UNet().to(device).train(training), inputs(device, 300)
    with torch.set_grad_enabled(training):
        wanted = model(*given)
        with torch.autocast(device, half):
            got = model(*given)
    assert got.dtype == half
    assert (got - wanted).norm() < error * wanted.norm()
    if training:
        weight = model.stem[0].weight
        ours, exact = (torch.autograd.grad(out.square().sum(), weight)[0] for out in (got, wanted))
        assert ours.dtype == torch.float32
        assert (ours - exact).norm() < 10 * error * exact.norm()


def test_the_flop_counter_counts_the_pairs():
    from torch.utils.flop_counter import FlopCounterMode

    x = nn.SparseTensor(torch.ones(2, 4, requires_grad=True), nn.Coordinates([[0, 1], [0, 2]]))
    for groups in (1, 4):
        with FlopCounterMode(display=False) as counter:
            nn.SubmanifoldConv(4, 4, 3, groups=groups, ndim=1)(x).features.sum().backward()
        assert counter.get_total_flops() == 3 * 2 * 4 * (4 * 4 // groups)


@torch.no_grad()
def test_a_repeated_call_sees_every_change_to_its_tensors(device):
    unit, x = block(nn.SubmanifoldConv(4, 4, 3)).to(device).eval(), tensor(device)
    changes = [
        lambda: unit.conv.weight.mul_(2),
        lambda: setattr(unit.norm, "eps", 0.5),
        lambda: setattr(unit.norm, "running_mean", torch.randn(8, device=device)[::2]),
        lambda: setattr(
            unit.conv.weight, "data", torch.randn(433, device=device)[1:].view(4, 3, 3, 3, 4)
        ),
        lambda: setattr(unit.conv, "bias", None),
        unit.train,
    ]
    for change in changes:
        for other in (x, x, tensor(device, 1), tensor(device, 90)):
            assert_close(unit(other, other).features, unfused(unit, other, other).features)
        change()
    unit.eval()(x)
    with pytest.raises(ValueError, match="a row for each of the 60"):
        functional.conv_features(
            x.features[:9],
            unit.conv.weight,
            None,
            x.coordinates.kernel_map(3),
            1,
            unit.norm,
            None,
            True,
        )
    with pytest.raises(ValueError, match="4 input channels"):
        unit(tensor(device, channels=5))
    with torch.enable_grad():
        assert unit(x).features.requires_grad
