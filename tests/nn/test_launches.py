"""A GPU's short way to a layer's launches gives what the operators give."""
# ruff: noqa: E402

import copy
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from backends import BACKENDS, has_gpu, require

torch = require("torch")

from sparse_models import block, tensor, through_operators
from torch.nn.functional import pad
from torch.testing import assert_close

from pointbox import nn

on_gpu = pytest.mark.skipif(not has_gpu(), reason="PyTorch finds no GPU")


@pytest.fixture
def gpu():
    backend = BACKENDS["cuda" if has_gpu() else "interpreter"]
    backend.prepare()
    torch.manual_seed(0)
    return backend


def step(unit, x, gradient):
    leaf = x.with_features(x.features.detach().requires_grad_())
    same = isinstance(unit.conv, nn.SubmanifoldConv) and unit.norm is not None
    out = unit(leaf, leaf if same else None).features
    leaves = [leaf.features, *[each for each in unit.parameters() if each.requires_grad]]
    return out, gradient(out, leaves), unit.state_dict()


def plainly(out, leaves):
    return torch.autograd.grad(out.sin().sum(), leaves)


def twice(out, leaves):
    return [torch.autograd.grad(out.sum(), leaves, retain_graph=True), plainly(out, leaves)]


def with_a_graph(out, leaves):
    return torch.autograd.grad(out.sin().sum(), leaves, create_graph=True)


def batched(out, leaves):
    upstream = torch.stack([out.detach().cos(), torch.ones_like(out)])
    return torch.autograd.grad(out, leaves, upstream, is_grads_batched=True)


def submanifold():
    return block(nn.SubmanifoldConv(4, 4, (1, 3, 3)))


def changed(change):
    def make():
        change(unit := submanifold())
        return unit

    return make


UNITS = {
    "submanifold": submanifold,
    "strided": lambda: block(nn.Conv(4, 6, 2, stride=2, groups=2, bias=False), relu=False),
    "bare": lambda: nn.ConvBlock(nn.SubmanifoldConv(4, 4, (1, 3, 3))),
    "pointwise": lambda: block(nn.SubmanifoldConv(4, 4, 1)),
    "frozen norm": changed(lambda unit: unit.norm.eval()),
    "frozen weight": changed(lambda unit: unit.conv.requires_grad_(False)),
    "no affine": changed(lambda unit: setattr(unit, "norm", nn.BatchNorm(4, affine=False))),
    "cumulative": changed(lambda unit: setattr(unit.norm, "momentum", None)),
    "untracked": changed(lambda unit: setattr(unit.norm, "track_running_stats", False)),
}


@pytest.mark.parametrize(
    ("name", "gradient"),
    [
        *[(name, plainly) for name in UNITS],
        *[("submanifold", gradient) for gradient in (twice, with_a_graph, batched)],
        ("pointwise", batched),
    ],
)
def test_results_gradients_and_statistics(gpu, name, gradient):
    unit = UNITS[name]()
    ours = copy.deepcopy(unit).to(gpu.device)
    with gpu.context():
        got = [step(ours, tensor(gpu.device, count), gradient) for count in (30, 21)]
    with through_operators():
        wanted = [step(unit, tensor("cpu", count), gradient) for count in (30, 21)]
    assert_close(got, wanted, atol=1e-4, rtol=1e-4, check_device=False)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("layout", ["taps first", "sliced", "misaligned"])
@pytest.mark.parametrize("repack", [torch.Tensor.detach, torch.Tensor.contiguous])
def test_a_weight_may_lie_in_any_layout_even_after_it_is_saved(gpu, dtype, layout, repack):
    values, x = torch.randn(6, 1, 3, 3, 4), tensor("cpu", 30)
    layouts = {
        "taps first": lambda weight: weight.movedim(0, -1).contiguous().movedim(-1, 0),
        "sliced": lambda weight: weight.repeat(1, 1, 1, 1, 2)[..., :4],
        "misaligned": lambda weight: pad(weight.flatten(), (1, 0))[1:].view_as(weight),
    }

    def results(x, weight):
        leaves = [x.features.detach().requires_grad_(), weight.requires_grad_()]
        with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved.detach(), repack):
            out = nn.functional.conv(x.with_features(leaves[0]), weight, target=x, padding="same")
        return out.features, *plainly(out.features, leaves)

    weight = layouts[layout](values.to(gpu.device, dtype))
    with gpu.context():
        got = results(x.to(gpu.device, dtype), weight)
    wanted = results(x.to(dtype).to(torch.float32), values.to(dtype).float())
    tolerance = 0.05 if dtype == torch.float16 else 1e-4
    assert_close(got, wanted, atol=tolerance, rtol=0, check_device=False, check_dtype=False)
    assert layout != "taps first" or got[2].stride() == weight.stride()


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("trains", [False, True])
def test_a_kernel_with_its_taps_first_gives_what_its_view_does(gpu, dtype, start, step, trains):
    x = tensor(gpu.device, 30, channels=40).to(dtype)
    memory = torch.randn(start + step * 9 * 40 * 36, device=gpu.device, dtype=dtype)
    kernel = memory[start::step].view(9, 40, 36).requires_grad_(trains)
    with gpu.context():
        kernel_map = x.coordinates.kernel_map((1, 3, 3))
        got, wanted = (
            nn.functional.conv_features(x.features, weight, None, kernel_map, taps_first=first)
            for weight, first in [(kernel, True), (kernel.permute(2, 0, 1).contiguous(), False)]
        )
        assert_close(got, wanted)
        if trains:
            assert_close(plainly(got, kernel), plainly(wanted, kernel), atol=1e-2, rtol=1e-2)


def test_numpy_integers_serve_as_sizes(gpu):
    x, weight = tensor(gpu.device, 20), torch.randn(4, 8, 2, device=gpu.device)

    def layers(coarse, fine, groups):
        cells = nn.Coordinates(x.cells, shape=x.coordinates.shape)
        halved = cells.downsample(2, 2, shape=coarse)
        kernel_map = cells.kernel_map(2, halved, stride=2)
        out = nn.functional.conv_features(x.features, weight, None, kernel_map, groups)
        return out, halved.generate(2, 2, shape=fine).cells

    with gpu.context():
        got = layers(np.array([3, 4, 4]), np.array([6, 7, 8]), np.int64(2))
        assert_close(got, layers((3, 4, 4), (6, 7, 8), 2))


@pytest.mark.parametrize(
    ("shape", "taps_first", "message"),
    [
        ((4,), False, r"axes for its input and output channels, got \(4,\)"),
        ((4,), True, r"axes for its input and output channels, got \(4,\)"),
        ((5, 4, 6), True, r"shape \(\*\(1, 1, 1\), Cin, Cout\).* Got \(5, 4, 6\)"),
        ((3, 4), True, r"3 input channels, in a weight of shape \(3, 4\)"),
    ],
)
def test_a_weight_of_the_wrong_shape_is_named_as_given(gpu, shape, taps_first, message):
    x = tensor(gpu.device, 20)
    layer = (x.features.new_ones(shape), None, x.coordinates.kernel_map(1))
    with gpu.context(), pytest.raises(ValueError, match=message):
        nn.functional.conv_features(x.features, *layer, taps_first=taps_first)


def test_a_table_of_another_type_never_reaches_a_kernel():
    found = tensor().coordinates.kernel_map(3)
    with pytest.raises(TypeError, match=r"table must be torch\.int32, got torch\.int64"):
        nn.KernelMap(found.cells, None, found.table.long(), found.kernel_size, None)


def test_a_block_in_training_is_one_node_and_has_no_second_derivative(gpu):
    unit, x = submanifold().to(gpu.device).requires_grad_(False), tensor(gpu.device, 20)
    leaf = x.features.requires_grad_()
    with gpu.context():
        out = unit(x, x).features
        assert {type(node).__name__ for node, _ in out.grad_fn.next_functions if node} == {
            "AccumulateGrad"
        }
        (gradient,) = torch.autograd.grad(out.sum(), leaf, create_graph=True)
        with pytest.raises(NotImplementedError, match="no second derivatives"):
            gradient.square().sum().backward()


@pytest.mark.parametrize(("offset", "launches"), [(0, 1), (1, 2)])
def test_a_strided_map_comes_with_its_cells_even_if_they_outgrow_the_guess(gpu, offset, launches):
    cells = torch.tensor([[0, 4 * at + offset, offset, offset] for at in range(5)])

    def table(device):
        fine = nn.Coordinates(cells.to(device))
        return fine.kernel_map(3, fine.downsample(3, 2, padding=1), stride=2, padding=1).table

    with gpu.context():
        from pointbox._ops.kernel_maps import gpu as maps

        names = ("reach_and_count", "link")
        spies = {name: mock.Mock(wraps=getattr(maps, name)) for name in names}
        with mock.patch.multiple(maps, **spies):
            got = table(gpu.device)
    assert [spy.call_count for spy in spies.values()] == [launches, 0]
    assert torch.equal(got.cpu(), table("cpu"))


def test_a_count_is_never_taken_from_another_launch():
    require("triton")
    from pointbox._runtime.gpu.mailbox import Mailbox

    mailbox = Mailbox(pinned=False)
    first, second = mailbox.new_ticket(), mailbox.new_ticket()
    assert mailbox.receive(first, torch.tensor([7])) == 7
    mailbox.word[0] = first << 40 | 2**33
    assert mailbox.receive(first, torch.tensor([7])) == 2**33
    assert mailbox.receive(second, torch.tensor([7])) == 7


@on_gpu
def test_cuda_threads_and_busy_streams_get_their_own_counts():
    def counts(step):
        with torch.cuda.stream(torch.cuda.Stream()):
            found = []
            for rows in range(1, 60):
                cells = nn.Coordinates(pad(step * torch.arange(rows).cuda()[:, None], (1, 0)))
                torch.cuda._sleep(rows % 3 * 10**6)
                found.append(len(cells.downsample(2, 2)))
            return found

    wanted = [[(rows + 1) // 2 for rows in range(1, 60)], [*range(1, 60)]]
    with ThreadPoolExecutor(2) as threads:
        assert [*threads.map(counts, (1, 2))] == wanted


@pytest.mark.parametrize(("rows", "ndim"), [(1, 1), (1025, 3), (20_000, 4)])
def test_cells_are_copied_and_measured(gpu, rows, ndim):
    cells = torch.randint(-(10**6), 10**6, (1 + ndim, rows), dtype=torch.int32).T
    cells[:, 0] %= 5
    with gpu.context():
        got = nn.Coordinates(cells.to(gpu.device))
    assert torch.equal(got.cells.cpu(), cells)
    assert (got.batch_size, *got.bounds.high) == tuple((cells.amax(0) + 1).tolist())
    assert got.bounds.low == tuple(cells.amin(0)[1:].tolist())


def test_a_loss_keeps_no_map_after_its_backward_pass(gpu):
    x = tensor(gpu.device, 20)
    with gpu.context():
        loss = submanifold().to(gpu.device)(x).features.sum()
        forms = weakref.ref(x.coordinates.kernel_map((1, 3, 3)).forms)
        del x
        loss.backward()
    assert forms() is None


@on_gpu
@pytest.mark.parametrize("channels", [(32, 32), (64, 64), (96, 96), (192, 128), (384, 256)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_cuda_wide_layers_on_many_rows_repeat_and_equal_float64_products(channels, dtype):
    torch.manual_seed(0)
    conv = nn.SubmanifoldConv(*channels, 3, bias=False).to("cuda", dtype)
    x = tensor("cuda", 150_000, channels[0], shape=(90, 90, 90)).to(dtype)
    leaves = [x.features.requires_grad_(), conv.weight]
    upstream = torch.randn(150_000, channels[1], device="cuda", dtype=dtype)
    first, *others = (  # the map's rows are ordered by the time of the last
        [out := conv(x).features, *torch.autograd.grad(out, leaves, upstream)] for _ in range(12)
    )
    assert_close(others[-1], first, atol=0, rtol=0)
    features, weight = (each.detach().double().requires_grad_() for each in leaves)
    padded, table = pad(features, (0, 0, 0, 1)), x.coordinates.kernel_map(3).table
    exact = sum(
        (padded[rows.clamp_min(0)] * (rows >= 0)[:, None]) @ weight.flatten(1, 3)[:, tap].T
        for tap, rows in enumerate(table.long())
    )
    wanted = [exact, *torch.autograd.grad(exact, [features, weight], upstream.double())]
    for ours, other in zip(first, wanted, strict=True):
        assert (ours - other).norm() < max(torch.finfo(dtype).eps, 1e-5) * other.norm()


@on_gpu
@pytest.mark.parametrize("channels", [(96, 96), (128, 128), (384, 256)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_cuda_wide_pointwise_layers_on_either_layout_equal_linear_ones(channels, dtype):
    x = tensor("cuda", 5000, channels[0], shape=(30, 30, 30)).to(dtype)
    matrix = torch.randn(channels, device="cuda", dtype=dtype, requires_grad=True)
    leaves, upstream = [x.features.requires_grad_(), matrix], torch.randn(5000, channels[1]).cuda()
    exact = x.features.double() @ matrix.double()
    wanted = [exact, *torch.autograd.grad(exact, leaves, upstream.double())]
    for weight in (matrix.T, matrix.T.contiguous()):
        out = nn.functional.conv_features(x.features, weight, None, None)
        got = [out, *torch.autograd.grad(out, leaves, upstream.to(dtype))]
        for ours, other in zip(got, wanted, strict=True):
            error = (ours.double() - other).norm() / other.double().norm()
            assert error < max(torch.finfo(dtype).eps, 1e-5)


def test_a_float32_weight_is_split_alike_in_either_layout(gpu):
    from pointbox._ops.sparse_conv.gpu.convolution import Convolution, kind_of

    weight = torch.randn(3, 13, 40, device=gpu.device).permute(2, 0, 1)
    with gpu.context():
        got, wanted = (
            Convolution(kind_of(each, each, 1, False)._replace(precision="tf32x3"))._arranged(each)
            for each in (weight, weight.contiguous())
        )
    assert_close(
        [each.flatten() for each in got], [each.flatten() for each in wanted], atol=0, rtol=0
    )


@on_gpu
@torch.no_grad()
def test_cuda_a_graph_orders_no_table_from_outside_it(monkeypatch):
    conv, x = nn.SubmanifoldConv(4, 4, 3).cuda(), tensor("cuda")
    wanted = conv(x).features
    monkeypatch.setattr("pointbox._ops.sparse_conv.gpu.tables.time_to_order", lambda rows: 0)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        conv(x)
    assert x.coordinates.kernel_map(3).forms.ordered is None
    assert torch.equal(conv(x).features, wanted)
