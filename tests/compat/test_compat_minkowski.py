"""MinkowskiEngine, against explicit sums over each layer's offsets."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
from backends import BACKENDS, require

torch = require("torch")

from offset_oracles import (  # noqa: E402
    DEVICES,
    assert_same_with_gradients,
    convolved,
    gathered,
    grid_of,
    hook_every_layer,
    random_rows,
    seeds,
    served,
    spread,
)
from torch.testing import assert_close  # noqa: E402

ME = served("minkowski", "MinkowskiEngine")
utils = served("minkowski", "MinkowskiEngine.utils")
blocks = served("minkowski", "MinkowskiEngine.modules.resnet_block")
Mode = ME.SparseTensorQuantizationMode


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


def sparse(rows, device="cpu", dtype=torch.float64, channels=2, **options):
    features = torch.randn(len(rows), channels, dtype=dtype, device=device, requires_grad=True)
    return ME.SparseTensor(features, torch.tensor(rows, device=device), **options)


def rows_of(x):
    return x.C.cpu().numpy()


def assert_same_set(x, wanted):
    assert sorted(x.C.tolist()) == np.unique(wanted, axis=0).tolist()


class Drawn:
    """A layer's sizes and an input for it, from a seed."""

    def __init__(self, seed, device, cross=False, coarse=False):
        rng = np.random.default_rng(seed)
        self.ndim = ndim = int(rng.integers(1, 5))
        widths = [1, 3, 5] if cross else [1, 2, 3, 4, 5]
        self.size = rng.choice(widths, ndim).clip(max=5 if ndim < 4 else 3)
        self.stride, self.dilation, self.fine = rng.integers(1, [[5], [3], [4]], (3, ndim))
        self.stride[0] += self.size.max() == 1
        self.step = self.fine * (self.stride if coarse else 1)
        self.rows = random_rows(rng, ndim, side=7 - ndim // 2, count=12 if coarse else 40)
        self.rows[:, 1:] *= self.step.astype(np.int32)
        self.x = sparse(self.rows, device, tensor_stride=self.step)
        region = ME.RegionType(int(cross))
        sizes = (self.size, self.stride, self.dilation)
        shape = ME.KernelGenerator(*sizes, region_type=region, dimension=ndim)
        self.options = {"kernel_generator": shape, "dimension": ndim}
        axes = [np.arange(k) - (k // 2 if k % 2 else 0) for k in self.size]
        offsets = grid_of(axes, first_fastest=True)
        if cross:
            arms = [np.roll(at, -(len(at) // 2))[1:, None] for at in axes]
            units = np.eye(ndim + 1, dtype=int)
            offsets = np.vstack([0 * units[:1], *[a * units[i] for i, a in enumerate(arms, 1)]])
        self.offsets = offsets * np.r_[0, self.dilation * self.fine]
        self.lattice = np.r_[1, self.fine * self.stride]

    def layer(self, kind, *channels, **options):
        return kind(*channels, bias=True, **self.options, **options).to(self.x.F)


@pytest.mark.parametrize(("device", "seed"), seeds(24))
def test_convolution(device, seed):
    case, expands = Drawn(seed, device, cross=seed % 4 == 0), seed % 3 == 0
    layer = case.layer(ME.MinkowskiConvolution, 2, 3, expand_coordinates=expands)
    y = layer(case.x)
    cells = spread(case.rows, case.offsets) if expands else case.rows // case.lattice * case.lattice
    assert_same_set(y, cells[(cells % case.lattice == 0).all(1)])
    assert y.tensor_stride == case.lattice[1:].tolist()
    wanted = convolved(case.rows, case.x.F, rows_of(y), case.offsets, layer)
    assert_same_with_gradients(y.F, wanted, [case.x.F, *layer.parameters()])


@pytest.mark.parametrize(("device", "seed"), seeds(18))
def test_transposed_convolution(device, seed):
    """It generates if it is generative, or if the manager has no set of the finer stride."""
    case = Drawn(seed, device, cross=seed % 4 == 0, coarse=True)
    cells, kind = spread(case.rows, case.offsets), ME.MinkowskiConvolutionTranspose
    if seed % 3 and case.stride.max() > 1:
        first = np.random.default_rng(0).permutation(cells)[::2]
        sparse(first, device, tensor_stride=case.fine, coordinate_manager=case.x.coordinate_manager)
    if seed % 3 == 1 or case.stride.max() == 1:
        kind = ME.MinkowskiGenerativeConvolutionTranspose
    layer = case.layer(kind, 2, 3)
    y = layer(case.x)
    if seed % 3 == 2 and kind is ME.MinkowskiConvolutionTranspose:
        assert y.C.tolist() == first.tolist()
    else:
        assert_same_set(y, cells)
    wanted = convolved(case.rows, case.x.F, rows_of(y), -case.offsets, layer)
    assert_same_with_gradients(y.F, wanted, [case.x.F, *layer.parameters()])


@pytest.mark.parametrize(("device", "seed"), seeds(12))
def test_pools_and_channelwise_convolution(device, seed):
    case = Drawn(seed, device, cross=seed % 4 == 0)
    layer = case.layer(ME.MinkowskiChannelwiseConvolution, 2)
    y = layer(case.x)
    values, found = gathered(case.rows, case.x.F, rows_of(y), case.offsets)
    wanted = (values * layer.kernel[:, None]).sum(0) + layer.bias
    assert_same_with_gradients(y.F, wanted, [case.x.F, *layer.parameters()])
    if (case.size == case.stride).all():
        return
    for kind, wanted in {
        ME.MinkowskiSumPooling: values.sum(0),
        ME.MinkowskiAvgPooling: values.sum(0) / found.sum(0).clamp_min(1),
        ME.MinkowskiMaxPooling: values.where(found, torch.finfo(values.dtype).min).amax(0),
    }.items():
        assert_same_with_gradients(kind(**case.options)(case.x).F, wanted, [case.x.F])


def test_a_pool_as_wide_as_its_stride_is_not_centred(device):
    x = sparse([[0, -1], [0, 0], [0, 2], [0, 3]], device)
    y = ME.MinkowskiSumPooling(3, 3, dimension=1)(x)
    assert y.C[:, 1].tolist() == [-3, 0, 3]
    assert_close(y.F, torch.stack([x.F[0], x.F[1] + x.F[2], x.F[3]]))
    assert_close(ME.MinkowskiPoolingTranspose(3, 3, dimension=1)(y).F, y.F[[0, 1, 1, 2]])
    keys = x.coordinate_map_key, y.coordinate_map_key
    (pairs,) = x.coordinate_manager.kernel_map(*keys, 3, 3, is_pool=True).values()
    assert sorted(pairs.T.tolist()) == [[0, 0], [1, 1], [2, 1], [3, 2]]
    by_tap = x.coordinate_manager.kernel_map(keys[0], keys[0])
    assert by_tap[0].T.tolist() == [[0, 1], [2, 3]]


def test_coordinates_as_a_target_get_the_layers_stride(device):
    rows, layer = (
        [[0, 0], [0, 1], [0, 5]],
        ME.MinkowskiConvolution(2, 3, 3, 2, 1, True, dimension=1),
    )
    x, target = sparse(rows, device), np.array([[0, 6], [0, 2], [1, 0]])
    y = layer.to(x.F)(x, torch.tensor(target, device=device))
    assert (y.C.tolist(), y.tensor_stride) == (target.tolist(), [2])
    assert_close(y.F, convolved(np.array(rows), x.F, target, grid_of([[-1, 0, 1]], True), layer))


def test_samples_stay_apart(device):
    """Also where they are interleaved, and where a batch index is unused."""
    rows = random_rows(np.random.default_rng(0), count=60, samples=5)
    x = sparse(rows[rows[:, 0] != 2], device)
    own = [x.F[x.C[:, 0] == sample] for sample in (0, 1, 3, 4)]
    pooled = ME.MinkowskiGlobalPooling()(x)
    assert pooled.C.tolist() == [[sample, 0, 0, 0] for sample in (0, 1, 3, 4)]
    assert_close(pooled.F, torch.stack([each.mean(0) for each in own]))
    assert_close(ME.MinkowskiGlobalMaxPooling()(x).F, torch.stack([each.amax(0) for each in own]))
    added = ME.MinkowskiBroadcastAddition()(x, pooled).decomposed_features
    normal = ME.MinkowskiInstanceNorm(2).to(x.F)(x).decomposed_features
    assert len(added.pop(2)) == len(normal.pop(2)) == 0
    assert_close(added, [each + each.mean(0) for each in own])
    assert_close(normal, [(each - each.mean(0)) / each.std(0, correction=0) for each in own])


def test_a_tensor_that_is_pruned_to_nothing_passes_through_layers(device):
    x = sparse(random_rows(np.random.default_rng(0)), device)
    nothing = ME.MinkowskiPruning()(x, torch.zeros(len(x), dtype=torch.bool))
    assert [*map(len, nothing.decomposed_coordinates)] == [0, 0]
    model = torch.nn.Sequential(
        ME.MinkowskiConvolution(2, 4, 3, 2, dimension=3),
        ME.MinkowskiBatchNorm(4),
        ME.MinkowskiMaxPooling(3, dimension=3),
        ME.MinkowskiInstanceNorm(4),
        ME.MinkowskiGenerativeConvolutionTranspose(4, 2, 2, 2, dimension=3),
    ).to(x.F)
    total = model(nothing) + x
    assert_same_set(total, rows_of(x))
    total.F.sum().backward()


@pytest.mark.parametrize("operation", ["add", "sub", "mul", "truediv"])
def test_arithmetic_on_a_union(device, operation):
    x = sparse([[0, 0], [0, 1]], device)
    y = sparse([[0, 2], [0, 1]], device, coordinate_manager=x.coordinate_manager)
    apply = getattr(torch, {"truediv": "div"}.get(operation, operation))
    wanted = torch.stack([x.F[0], apply(x.F[1], y.F[1]), apply(0 * y.F[0].detach(), y.F[0])])
    assert_same_with_gradients(getattr(x, f"__{operation}__")(y).F, wanted, [x.F, y.F])


def test_fields(device):
    points = torch.tensor([[0, 2.5], [0, -0.5], [0, 2.25], [0, 3.5], [1, 2.5]], device=device)
    field = ME.TensorField(-torch.arange(1.0, 6, device=device)[:, None], points)
    x = field.sparse(quantization_mode=Mode.MAX_POOL)
    assert x.C.tolist() == [[0, 2], [0, -1], [0, 3], [1, 2]]
    assert x.F[:, 0].tolist() == [-1, -2, -4, -5]
    coarse = ME.MinkowskiSumPooling(2, 2, dimension=1)(x)
    assert coarse.slice(field).F[:, 0].tolist() == [-5, -2, -5, -5, -5]
    first = field.sparse(1, coarse.coordinate_map_key, Mode.RANDOM_SUBSAMPLE)
    assert first.slice(field).F[:, 0].tolist() == [-1, -2, -1, -1, -5]
    assert field.sparse(2).F[:, 0].tolist() == pytest.approx([-8 / 3, -2, -5])
    assert field.splat().F.sum() == field.F.sum()
    blended, (rows, queries), weights = ME.MinkowskiInterpolation(True, True)(x, points)
    assert blended[:, 0].tolist() == [-2.5, -1, -1.75, -2, -2.5]
    assert_close(
        torch.zeros_like(blended).index_add(0, queries, x.F[rows] * weights[:, None]), blended
    )


def test_dense_and_back(device):
    x = sparse(random_rows(np.random.default_rng(0)) * [1, 2, 2, 2], device, tensor_stride=2)
    with pytest.raises(ValueError, match="min_coordinate"):
        x.dense()
    back = ME.to_sparse(x.dense(min_coordinate=torch.IntTensor([-6, -6, -6]))[0])
    values, found = gathered(rows_of(x), x.F, (rows_of(back) - [0, 3, 3, 3]) * [1, 2, 2, 2], [0])
    assert found.all()
    assert len(back) == len(x)
    assert_close(back.F, values[0])


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_conflicting_labels_blank_their_own_voxel(convert):
    points = convert([[0.1, 0], [0.2, 0], [-0.1, 0], [1.5, 0], [1.6, 0], [-0.2, 0]])
    labels = convert([3, 3, 4, 5, 6, 4])
    found = utils.sparse_quantize(points, None, labels, 255, True, True)
    assert {type(each) for each in found} == {type(points)}
    wanted = [[[0, 0], [-1, 0], [1, 0]], [3, 4, 255], [0, 2, 3], [0, 0, 1, 2, 2, 1]]
    assert [each.tolist() for each in found] == wanted


def test_hashes_of_rows():
    wanted = 14695981039346656037
    for value in (7, -2):
        wanted = (wanted * 1099511628211 ^ value) % 2**64
    assert utils.fnv_hash_vec(np.array([[7.0, -2.0]])).tolist() == [wanted]
    assert utils.ravel_hash_vec(np.array([[1, -1], [2, 1], [1, 0]])).tolist() == [0, 5, 1]


def small_unet():
    def unit(kind, *sizes):
        return [kind(*sizes, dimension=3), ME.MinkowskiBatchNorm(sizes[1]), ME.MinkowskiReLU(True)]

    shortcut = torch.nn.Sequential(*unit(ME.MinkowskiConvolution, 4, 8, 1, 2)[:2])
    return torch.nn.Sequential(
        *unit(ME.MinkowskiConvolution, 2, 4, 3),
        blocks.BasicBlock(4, 8, 2, downsample=shortcut, dimension=3),
        blocks.Bottleneck(8, 2, dimension=3),
        *unit(ME.MinkowskiConvolutionTranspose, 8, 4, 2, 2),
        ME.MinkowskiConvolution(4, 3, 1, bias=True, dimension=3),
    )


@pytest.mark.parametrize("training", [True, False])
def test_fused_layers_give_what_they_do_one_by_one(device, training):
    x = sparse(random_rows(np.random.default_rng(0), count=80), device)
    model = small_unet().to(x.F)
    model(x)  # for statistics that are not the first ones
    watched = copy.deepcopy(model.train(training))
    outputs = hook_every_layer(watched)
    with torch.set_grad_enabled(training):
        got, wanted = model(x), watched(x)
    assert all(isinstance(each, ME.SparseTensor | torch.Tensor) for each in outputs)
    assert torch.equal(got.C, x.C)
    assert_close(got.F, wanted.F)
    assert_close(model.state_dict(), watched.state_dict())
    if training:
        assert_same_with_gradients(got.F, wanted.F, [x.F])


@pytest.mark.parametrize("autocast", [True, False])
def test_bfloat16_is_close_and_repeats(device, autocast):
    rows, model = random_rows(np.random.default_rng(0), count=200), small_unet().to(device).eval()
    features = sparse(rows, device, torch.float32).F

    def step(model, features):
        model.zero_grad()
        out = model(ME.SparseTensor(features, torch.tensor(rows), device=device)).F
        out.float().square().sum().backward()
        return out, model[0].kernel.grad.clone()

    wanted = step(model, features)[0]
    half = (model, features) if autocast else (model.bfloat16(), features.bfloat16())
    with torch.autocast(device, torch.bfloat16, autocast):
        first, second = step(*half), step(*half)
    assert first[0].dtype == torch.bfloat16
    assert_close(first, second, rtol=0, atol=0)
    assert_close(first[0].float(), wanted, rtol=0.02, atol=0.02)


@pytest.mark.skipif("interpreter" not in BACKENDS, reason="Triton is not installed")
@pytest.mark.parametrize("cross", [False, True])
def test_the_gpu_kernels_read_the_stored_layout(cross):
    rows = random_rows(np.random.default_rng(0), 2, side=4, count=12)
    shape = ME.KernelGenerator((3, 5), region_type=ME.RegionType(cross), dimension=2)
    layer = ME.MinkowskiConvolution(2, 3, kernel_generator=shape, dimension=2)
    features = sparse(rows, dtype=torch.float32).F

    def step():
        out = layer(ME.SparseTensor(features, torch.tensor(rows))).F
        return out, torch.autograd.grad(out.sin().sum(), [features, layer.kernel])

    wanted = step()
    BACKENDS["interpreter"].prepare()
    with BACKENDS["interpreter"].context():
        assert_close(step(), wanted)


def test_state_has_the_librarys_names_and_shapes():
    model = ME.MinkowskiSyncBatchNorm.convert_sync_batchnorm(small_unet())
    assert type(model[3].norm2) is ME.MinkowskiSyncBatchNorm
    state = pickle.loads(pickle.dumps(model.append(ME.MinkowskiPReLU(3)))).state_dict()
    wanted = {
        "0.kernel": (27, 2, 4),
        "1.bn.running_var": (4,),
        "3.downsample.0.kernel": (1, 4, 8),
        "4.conv3.kernel": (2, 8),
        "4.norm3.bn.weight": (8,),
        "8.bias": (1, 3),
        "9.module.weight": (3,),
    }
    assert {name: state[name].shape for name in wanted} == wanted


def test_writing_to_coordinates_changes_no_other_tensor():
    x = sparse([[0, 0], [0, 1]])
    y = ME.MinkowskiReLU()(x)
    x.C[:, 1] += 5
    assert y.C.tolist() == [[0, 0], [0, 1]]


def test_a_step_frees_its_maps_without_the_garbage_collector():
    model = small_unet().double()
    gc.disable()
    try:
        x = sparse(random_rows(np.random.default_rng(0)))
        manager = weakref.ref(x.coordinate_manager)
        model(x).F.sum().backward()
        del x
        assert manager() is None
    finally:
        gc.enable()


def _conv(kind=ME.MinkowskiConvolution, stride=1, dimension=1):
    return kind(2, 2, 3, stride, dimension=dimension).double()


def _wrap(features, x, manager):
    return ME.SparseTensor(features, None, 1, x.coordinate_map_key, manager)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda x: x + sparse([[0, 0], [0, 1]]), "different coordinate managers"),
        (lambda x: ME.cat(x, sparse([[0, 0], [0, 1]])), "different coordinate managers"),
        (lambda x: _conv()(x, sparse([[0, 0]])), "different coordinate managers"),
        (lambda x: ME.cat(x, _conv(stride=2)(x)), "one key"),
        (lambda x: x + _conv(stride=2)(x), "one tensor stride"),
        (lambda x: _conv(ME.MinkowskiConvolutionTranspose, 2)(x), "no finer grid to return to"),
        (lambda x: _conv(dimension=3)(x), "`dimension` 3, got coordinates with 1 axes"),
        (lambda x: _conv(dimension=6), "1 to 4"),
        (lambda x: _conv()(x.F), "takes a SparseTensor"),
        (lambda x: sparse([[0] * 7]), "1 to 4 axes"),
        (lambda x: sparse([[0, 0, 0]], coordinate_manager=x.coordinate_manager), r"\(N, 2\)"),
        (lambda x: sparse([[0, 3]], tensor_stride=2), "multiples of their tensor stride"),
        (lambda x: sparse([[-1, 3]]), "batch index must not be negative"),
        (lambda x: sparse([[0, np.nan]]), "finite"),
        (lambda x: sparse([[0, 1]] * 2, quantization_mode=Mode.NO_QUANTIZATION), "cannot turn"),
        (lambda x: _wrap(x.F[:1], x, x.coordinate_manager), "a row for each"),
        (lambda x: _wrap(x.F, x, ME.CoordinateManager(1)), "another manager's"),
        (lambda x: ME.MinkowskiBroadcast()(x, x), "global pool"),
        (lambda x: ME.MinkowskiPruning()(x, torch.ones(2)), "boolean"),
        (lambda x: ME.KernelGenerator(3, region_type=2, dimension=1), "no drop-in"),
    ],
)
def test_errors_name_their_cause(action, message):
    with pytest.raises((ValueError, TypeError, NotImplementedError), match=message):
        action(sparse([[0, 0], [0, 1]]))


def test_its_files_import_and_a_missing_name_says_so(python, write):
    write(
        "program.py",
        """
        import MinkowskiEngine as ME
        import MinkowskiEngine.MinkowskiOps as me
        from MinkowskiEngine.MinkowskiConvolution import MinkowskiConvolution
        assert ME.MinkowskiConvolution is MinkowskiConvolution and me.cat is ME.cat
        assert ME.utils.sparse_collate and ME.MinkowskiFunctional.relu
        assert ME.__version__ == "0.5.4"
        try:
            ME.spmm
        except AttributeError:
            from MinkowskiEngine.MinkowskiOps import spmm
        """,
    )
    error = python("-m", "pointbox", "run", "program.py", status=1)
    assert "pointbox's 'MinkowskiEngine' has no attribute 'spmm'" in error
    assert "cannot import name 'spmm' from pointbox's 'MinkowskiEngine.MinkowskiOps'" in error
