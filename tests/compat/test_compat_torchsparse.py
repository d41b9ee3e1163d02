"""Both versions of torchsparse, against explicit sums over each layer's offsets."""

import copy
from itertools import product

import numpy as np
import pytest
from backends import require

torch = require("torch")

from offset_oracles import (  # noqa: E402
    DEVICES,
    assert_same_with_gradients,
    convolved,
    grid_of,
    hook_every_layer,
    random_rows,
    seeds,
    served,
    spread,
)
from torch.testing import assert_close  # noqa: E402


class Version:
    """A version's modules. Its methods take and give batch-first rows."""

    def __init__(self, number):
        self.number, self.turn = number, int(number == 1)
        self.root, self.nn, self.F, self.helpers, self.blocks = (
            served(f"torchsparse{number}", f"torchsparse{name}")
            for name in ("", ".nn", ".nn.functional", ".nn.utils", ".backbones.modules")
        )

    def sparse(self, rows, device="cpu", dtype=torch.float64, channels=2, **options):
        features = torch.randn(len(rows), channels, dtype=dtype, device=device, requires_grad=True)
        coords = torch.tensor(np.roll(rows, -self.turn, 1), dtype=torch.int32, device=device)
        return self.root.SparseTensor(features, coords, **options)

    def rows(self, x):
        return np.roll(x.C.cpu().numpy(), self.turn, 1)


OLD, NEW = Version(1), Version(2)


@pytest.fixture(params=[OLD, NEW], ids=["1.4", "2.1"])
def version(request):
    return request.param


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


def draw(seed):
    """A generator, a kernel's size and its stride: none, tiled or any."""
    rng = np.random.default_rng(seed)
    size = rng.choice([1, 3, 5] if seed % 2 else [1, 2, 3, 4], 3)
    size[0] += 2 * (size.max() == 1)
    stride = [np.ones(3, int), np.where(rng.random(3) < 0.8, size, 1), rng.integers(1, 4, 3)]
    return rng, size, stride[seed % 3]


def offsets_from(starts, size):
    return grid_of([np.arange(k) + at for at, k in zip(starts, size, strict=True)], size.prod() % 2)


def check_there_and_back(version, x, options, cells, scale, offsets):
    """The layer gives `cells`, each of which reads `offsets` from itself times `scale`."""
    rows, layer = version.rows(x), version.nn.Conv3d(2, 3, bias=True, **options).to(x.F)
    layer(x)
    y = layer(x)  # from the maps that the first call left
    assert version.rows(y).tolist() == cells.tolist()
    assert y.s == tuple(np.multiply(x.s, options["stride"]))
    wanted = convolved(rows, x.F, cells * scale, offsets, layer)
    assert_same_with_gradients(y.F, wanted, [x.F, *layer.parameters()])
    layer = version.nn.Conv3d(3, 2, bias=True, transposed=True, **options).to(x.F)
    z = layer(y)
    assert (z.C.tolist(), z.s) == (x.C.tolist(), x.s)
    wanted = convolved(cells * scale, y.F, rows, -offsets, layer)
    assert_same_with_gradients(z.F, wanted, [x.F, *layer.parameters()])


@pytest.mark.parametrize(("device", "seed"), seeds(18))
def test_convolution_in_version_1(device, seed):
    rng, size, stride = draw(seed)
    step = np.r_[1, rng.integers(1, 4, 3)]
    rows, offsets = random_rows(rng, count=60) * step, offsets_from(-((size - 1) // 2), size) * step
    lattice, cells = step * np.r_[1, stride], rows
    if stride.max() > 1 and ((stride == 1) | (stride == size)).all():
        cells = np.unique(rows // lattice * lattice, axis=0)
    elif stride.max() > 1:
        cells = spread(rows, offsets)
        cells = cells[((cells % lattice == 0) & (cells >= rows.min(0))).all(1)]
    options = {"kernel_size": size, "stride": stride, "dilation": 1 + seed % 2}
    x = OLD.sparse(rows, device, stride=step[1:])
    check_there_and_back(OLD, x, options, cells, 1, offsets)


@pytest.mark.parametrize(("device", "seed"), seeds(18))
@pytest.mark.parametrize("mode", ["hashmap_on_the_fly", "hashmap"])
def test_convolution_in_version_2(device, seed, mode):
    rng, size, stride = draw(seed)
    rows, given = random_rows(rng, low=rng.choice([0, 2, -2]), count=60), rng.integers(0, 3, 3)
    padding = np.where((size % 2 == 1) & (stride == 1), size // 2, given)
    scale, cells = np.r_[1, stride], rows
    grid = rng.integers(9, 12, 3) if seed % 4 == 0 else None
    config = {"kmap_mode": mode, "downsample_mode": "minkowski" if seed % 5 == 0 else "spconv"}
    floors = seed % 5 == 0 or ((stride == 1) | (stride == size)).all()
    if stride.max() > 1 and mode == "hashmap" and floors:
        cells = np.unique(rows // scale, axis=0)
    elif stride.max() > 1:
        extent = rows[:, 1:].max(0) + 1 if grid is None else grid
        cells = spread(rows, -offsets_from(-padding, size))
        cells = cells[(cells % scale == 0).all(1)] // scale
        last = (extent + 2 * padding - size) // stride
        cells = cells[((cells[:, 1:] >= 0) & (cells[:, 1:] <= last)).all(1)]
    if mode == "hashmap":
        padding = (size - 1) // 2
    elif stride.max() == 1 and size.prod() % 2 == 0:
        padding = 0 * size
    options = {"kernel_size": size, "stride": stride, "padding": given, "config": config}
    x = NEW.sparse(rows, device, spatial_range=None if grid is None else (2, *grid))
    check_there_and_back(NEW, x, options, cells, scale, offsets_from(-padding, size))


@pytest.mark.parametrize(("device", "seed"), seeds(6))
def test_generative_convolution(device, seed):
    rng, size, stride = draw(seed)
    rows, offsets = random_rows(rng, low=0, side=4, count=8), offsets_from(-((size - 1) // 2), size)
    x = NEW.sparse(rows, device, stride=60, spatial_range=(2, 4, 4, 4))
    layer = NEW.nn.Conv3d(2, 3, size, stride, bias=True, transposed=True, generative=True).to(x.F)
    y, scaled = layer(x), rows * np.r_[1, stride]
    cells = np.unique(spread(scaled, offsets).clip(0, np.r_[1, 4 * stride - 1]), axis=0)
    assert (y.C.tolist(), y.spatial_range) == (cells.tolist(), (2, *4 * stride))
    wanted = convolved(scaled, x.F, cells, offsets, layer)
    assert_same_with_gradients(y.F, wanted, [x.F, *layer.parameters()])


@pytest.mark.parametrize("in_place", [True, False])
def test_new_coordinates_get_new_maps(version, in_place):
    x, layer = version.sparse([[0, 0, 0, 0], [0, 0, 0, 1]]), version.nn.Conv3d(2, 2).double()
    layer(x)
    x.C = x.C.mul_(2) if in_place else x.C * 2
    assert_close(layer(x).F, x.F @ layer.kernel[13])


def test_a_tensor_with_no_rows_passes_through_layers(version, device):
    x = version.sparse(np.zeros((0, 4)), device)
    assert small_unet(version).to(x.F)(x).F.shape == (0, 3)


def test_hashes_are_fnv_folded_into_60_bits(version, device):
    def fnv(row):
        value = 14695981039346656037
        for word in row:
            value = (value ^ word % 2**32) * 1099511628211 % 2**64
        return value >> 60 ^ value % 2**60

    rows = np.random.default_rng(0).integers(-(2**30), 2**30, (20, 4), np.int32)
    coords = torch.tensor(rows, device=device)
    offsets = version.helpers.get_kernel_offsets(3, device=device)
    wanted = [[*map(fnv, (rows + np.r_[offset, 0]).tolist())] for offset in offsets.tolist()]
    hashes = version.F.sphash(coords, offsets)
    assert hashes.tolist() == wanted
    found = version.F.sphashquery(hashes, version.F.sphash(coords).repeat(2))
    assert found.tolist() == [[*range(20)] if tap == 13 else [-1] * 20 for tap in range(27)]
    assert version.F.sphashquery(hashes, hashes[0, :0]).eq(-1).all()


@pytest.mark.parametrize("size", [(2, 2, 2), (3, 1, 5), (3, 2, 1)])
def test_the_hash_table(device, size):
    rng, table = (
        np.random.default_rng(0),
        served("torchsparse2", "torchsparse.backend").GPUHashTable(),
    )
    stored, asked = random_rows(rng), rng.integers(0, 2, (20, 4))
    table.insert_coords(OLD.sparse(stored, device).C)
    found = table.lookup_coords(OLD.sparse(asked, device).C, size, (2, 1, 1), np.prod(size))
    rows, size = {tuple(row): at for at, row in enumerate(stored, 1)}, np.array(size)
    places = (asked * [1, 2, 1, 1])[:, None] + offsets_from(-((size - 1) // 2), size)
    assert found[:20].tolist() == [[rows.get(tuple(at), 0) for at in row] for row in places]


def test_points_to_voxels_and_back(version, device):
    features = torch.randn(5, 2, device=device, requires_grad=True)
    rows = torch.tensor([2, -1, 2, 0, 2], device=device)
    voxels = version.F.spvoxelize(features, rows, version.F.spcount(rows.int(), 3))
    wanted = torch.stack([features[3], 0 * features[0], features[::2].mean(0)])
    assert_same_with_gradients(voxels, wanted, [features])

    corners = torch.tensor([[0, -1, 1, 2, -1, 3, 4, 4]], device=device)
    point = torch.tensor([[-1.5, 3.0, 0.4, 7]], device=device)
    weights = version.F.calc_ti_weights(point, corners.T if version is OLD else corners, 2)
    shares = np.prod([*product([0.75, 0.25], [0.5, 0.5], [0.8, 0.2])], 1) * [1, 0, 1, 1, 0, 1, 1, 1]
    shares = features.new_tensor(shares / shares.sum())
    blended = version.F.spdevoxelize(features, corners, weights.view(1, 8))
    wanted = shares @ features[corners.clone()]
    corners.clamp_(0)  # as SPVNAS does to its rows
    assert_same_with_gradients(blended, wanted, [features])


def test_samples_stay_apart(version, device):
    rows = random_rows(np.random.default_rng(0), samples=3)
    x, norm = version.sparse(rows, device, channels=4), version.nn.GroupNorm(2, 4).double()
    y, means = norm.to(device)(x), version.nn.GlobalAvgPool()(x)
    for sample in range(3):
        own = torch.tensor(rows[:, 0] == sample)
        assert_close(y.F[own], torch.nn.functional.group_norm(x.F[own].T[None], 2)[0].T)
        assert_close(means[sample], x.F[own].mean(0))
    cropped = version.nn.SparseCrop((0, -9, -9), (9, 9, 1))(x)
    assert version.rows(cropped).tolist() == rows[(rows[:, 1] >= 0) & (rows[:, 3] < 1)].tolist()


def small_unet(version):
    blocks = version.blocks
    return torch.nn.Sequential(
        blocks.SparseConvBlock(2, 4, 3),
        blocks.SparseConvBlock(4, 4, 2, 2),
        blocks.SparseResBlock(4, 8, 3),
        blocks.SparseResBlock(8, 8, 3),
        blocks.SparseConvTransposeBlock(8, 4, 2, 2),
        version.nn.Conv3d(4, 3, 1, bias=True),
        version.nn.BatchNorm(3),
        version.nn.LeakyReLU(),
    )


@pytest.mark.parametrize("training", [True, False])
def test_fused_layers_give_what_they_do_one_by_one(version, device, training):
    x = version.sparse(random_rows(np.random.default_rng(0), low=0, count=80), device)
    model = small_unet(version).to(x.F)
    model(x)  # for statistics that are not the first ones
    watched = copy.deepcopy(model.train(training))
    outputs = hook_every_layer(watched)
    with torch.set_grad_enabled(training):
        got, wanted = model(x), watched(x)
    assert {type(each) for each in outputs} == {version.root.SparseTensor}
    assert_close(got.F, wanted.F)
    assert_close(model.state_dict(), watched.state_dict())
    if training:
        assert_same_with_gradients(got.F, wanted.F, [x.F])


def test_a_sequential_is_fused_only_where_nothing_can_tell(monkeypatch):
    """The ReLU's kernel does not run by itself where the layers are fused."""
    conv, norm, relu = OLD.nn.Conv3d(2, 2).double(), OLD.nn.BatchNorm(2).double(), OLD.nn.ReLU()
    x, calls = OLD.sparse(random_rows(np.random.default_rng(0))), []
    rectify = torch.Tensor.relu
    monkeypatch.setattr(torch.Tensor, "relu", lambda self: calls.append(self) or rectify(self))

    class Doubled(OLD.nn.BatchNorm):
        def forward(self, x):
            return super().forward(x) + x

    class Backwards(torch.nn.Sequential):
        def __iter__(self):
            return reversed(self._modules.values())

    class Wrapper(torch.nn.Module):
        def forward(self, x):
            return conv(x) + x

    for model in [
        torch.nn.Sequential(conv, norm, relu),
        torch.nn.Sequential(conv, norm, relu, conv, relu),
        torch.nn.Sequential(conv, Doubled(2).double(), relu),
        torch.nn.Sequential(conv, relu, Wrapper(), norm),
        Backwards(conv, norm, relu),
    ]:
        wanted = x
        for layer in model:
            wanted = layer(wanted)
        assert_close(model(x).F, wanted.F)
    calls.clear()
    torch.nn.Sequential(conv, norm, relu)(x)
    assert not calls
    norm.register_forward_pre_hook(lambda module, inputs: assert_close(inputs[0].F, conv(x).F))
    torch.nn.Sequential(conv, norm, relu)(x)
    assert len(calls) == 1


@pytest.mark.parametrize("autocast", [True, False])
def test_bfloat16_is_close_and_repeats(version, device, autocast):
    x = version.sparse(random_rows(np.random.default_rng(0), 3, 0, 7, 200), device, torch.float32)
    model = small_unet(version).to(device).eval()

    def step(model, features):
        model.zero_grad()
        out = model(version.root.SparseTensor(features, x.C)).F
        out.float().square().sum().backward()
        return out, model[0][0].kernel.grad.clone()

    wanted = step(model, x.F)[0]
    half = (model, x.F) if autocast else (model.bfloat16(), x.F.bfloat16())
    with torch.autocast(device, torch.bfloat16, autocast):
        first, second = step(*half), step(*half)
    assert first[0].dtype == torch.bfloat16
    assert_close(first, second, rtol=0, atol=0)
    assert_close(first[0].float(), wanted, rtol=0.02, atol=0.02)


def test_state_has_the_librarys_names_and_shapes(version):
    state = small_unet(version).state_dict()
    wanted = {"1.0.kernel": (8, 4, 4), "2.main.4.running_var": (8,), "2.shortcut.0.kernel": (4, 8)}
    assert {name: state[name].shape for name in [*wanted, "5.bias"]} == wanted | {"5.bias": (3,)}


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda v, x: v.nn.Conv3d(2, 2, 2, 2, transposed=True)(x), "nothing to return to"),
        (lambda v, x: v.nn.Conv3d(2, 2)(v.root.SparseTensor(x.F, x.C[:, :3])), r"\(N, 4\).*batch"),
        (lambda v, x: v.nn.Conv3d(2, 2)(v.root.SparseTensor(x.F, x.C.float())), "integers"),
        (lambda v, x: v.nn.Conv3d(2, 2)(v.root.SparseTensor(x.F, x.C - 1)), "order of the"),
        (lambda v, x: v.nn.Conv3d(2, 2)(v.root.SparseTensor(x.F[:1], x.C)), "a row for each"),
        (lambda v, x: v.nn.Conv3d(3, 2)(x), "3 input channels"),
        (lambda v, x: v.nn.Conv3d(2, 2)(x.F), "takes a SparseTensor"),
        (lambda v, x: v.nn.Conv3d(2, 2, (3, 3)), "kernel_size"),
        (lambda v, x: v.F.sphash(x.C[:, :3]), r"\(N, 4\)"),
    ],
)
def test_errors_name_their_cause(version, action, message):
    with pytest.raises((ValueError, TypeError), match=message):
        action(version, version.sparse([[0, 0, 0, 0], [0, 0, 0, 2]], dtype=torch.float32))


class TestChoosingAVersion:
    REPORT = "import torchsparse; print(torchsparse.__version__)"

    @pytest.fixture
    def run(self, python, write):
        def run(program, *libraries, status=0):
            write("program.py", program)
            flags = [f"--compat={name}" for name in libraries]
            return python("-m", "pointbox", "run", *flags, "program.py", status=status)

        return run

    def test_a_program_that_has_not_chosen_is_told_the_choices(self, run):
        last = run(self.REPORT, status=1).splitlines()[-1]
        assert last.startswith("ModuleNotFoundError")
        assert "--compat torchsparse1" in last
        assert "--compat torchsparse2" in last

    def test_a_program_that_only_looks_for_it_finds_none(self, run):
        program = """
            from importlib import metadata, util
            print(util.find_spec("torchsparse"), [*metadata.distributions(name="torchsparse")])
            """
        assert run(program) == "None []"

    def test_mmdetection3d_gets_version_1_unless_one_is_installed(self, run, write):
        write("mmdet3d.py", self.REPORT)
        assert run("import mmdet3d") == "1.4.0"
        write("torchsparse.py", "__version__ = 'installed'")
        assert run("import mmdet3d") == run(self.REPORT) == "installed"

    @pytest.mark.parametrize(("number", "reported"), [(1, "1.4.0"), (2, "2.1.0")])
    def test_the_named_version_replaces_an_installed_one(self, run, write, number, reported):
        write("torchsparse.py", "__version__ = 'installed'")
        write("mmdet3d.py")
        program = f"""
            import importlib, mmdet3d, pointbox.compat
            pointbox.compat.activate("torchsparse{number}")
            {self.REPORT}
            for name in torchsparse.__loader__.modules:
                importlib.import_module(name)
            """
        assert run(program) == reported

    def test_naming_both_is_an_error(self, run):
        assert "Name only one" in run(self.REPORT, "torchsparse1", "torchsparse2", status=1)
