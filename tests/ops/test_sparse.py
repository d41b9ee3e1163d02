"""Kernel maps, sparse convolution and pooling, against dense PyTorch."""

import numpy as np
import pytest
import sparse_oracles as sparse
from backends import require
from numpy.testing import assert_allclose, assert_array_equal
from sparse_oracles import LAYERS, normal, random_cells, random_layer

import pointbox
from pointbox._core.call import Call
from pointbox._ops.kernel_maps.spec import link_cells
from pointbox._ops.kernel_maps.window import Window

torch = require("torch")

every_layer = pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)


def make_map(ops, cells, **options):
    """The map's arrays in NumPy, with None for a submanifold's ``input_cells``."""
    shape = {}

    def arrays(cells):
        found = pointbox.kernel_map(cells, **options)
        shape["new"] = found.shape
        return (
            found.cells,
            found.table,
            found.cells[:0] if found.overflow is None else found.overflow,
        )

    with ops.context():
        results = arrays(ops.array(cells))
    assert [ops.dtype(array) for array in results[:2]] == ["int32", "int32"]
    return *map(ops.numpy, results), shape["new"]


def run(ops, layer, cells, function, *arrays, dtype=None, **options):
    """A layer's features. Under a tracer, which needs fixed shapes, spare rows follow them."""
    traced = getattr(ops, "traced", False) and layer.mode != "submanifold"
    rows = len(sparse.expected_cells(cells, layer)[0])
    fixed = {"max_cells": rows} if traced else {}

    def whole(cells, features, weight=None, bias=None):
        found = pointbox.kernel_map(cells, **layer.options(), **fixed)
        if weight is None:
            return function(features, found)
        return function(features, weight, found, bias=bias, **options)

    with ops.context():
        return ops.apply(whole, [ops.array(cells), *(ops.array(a, dtype) for a in arrays)], {})


def doubles(*arrays):
    return [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays]


def check_conv(ops, layer, channels, dtype, count=40, inverse=False, relu=False):
    cells = random_cells(layer.shape, count)
    rows = len(sparse.expected_cells(cells, layer)[0]) if inverse else count
    shapes = (rows, channels[0]), (channels[1], *layer.kernel_size, channels[0]), channels[1:]
    arrays = [normal(*shape, dtype=dtype) for shape in shapes]
    arrays[0] = arrays[0].clip(0) if relu else arrays[0]
    got = ops.numpy(run(ops, layer, cells, pointbox.sparse_conv, *arrays, inverse=inverse))
    wanted = sparse.expected_conv(cells, layer, *doubles(*arrays), inverse).detach().numpy()
    assert got.dtype == dtype
    assert_allclose(got, wanted, atol=30 * np.finfo(dtype).eps * np.abs(wanted).max())


@every_layer
def test_convolution_equals_the_dense_one(ops, layer, dtype):
    check_conv(ops, layer, (5, 7), dtype, 30)


def test_inverse_convolution_is_the_transpose(ops):
    check_conv(ops, LAYERS["halving"], (5, 7), np.float32, inverse=True)


@pytest.mark.needs("large")
@pytest.mark.parametrize("seed", range(12))
def test_random_layers_equal_dense_ones(ops, seed):
    layer = random_layer(seed)
    cells = random_cells(layer.shape, 60, seed)
    new_cells, _, _, shape = make_map(ops, cells, **layer.options())
    assert_array_equal(new_cells, sparse.expected_cells(cells, layer)[0])
    assert shape == sparse.expected_cells(cells, layer)[1]
    check_conv(ops, layer, (3, 4), np.float32, 60, inverse=seed % 4 == 0)


@pytest.mark.needs("large", "tuned")
def test_a_large_kernel_with_a_large_stride(ops):
    layer = sparse.Layer((20, 21, 22), (7, 7, 14), (7, 8, 7), (3, 2, 4), (2, 1, 1))
    check_conv(ops, layer, (3, 4), np.float32, 300)


@pytest.mark.needs("large", "tuned")
@pytest.mark.parametrize("channels", [(1, 1), (16, 32), (33, 65), (64, 64), (130, 300)], ids=str)
def test_any_channel_count(ops, channels):
    check_conv(ops, LAYERS["submanifold"], channels, np.float32, 400)


@pytest.mark.needs("large", "tuned")
@pytest.mark.parametrize("channels", [(32, 64), (64, 96), (144, 128)], ids=str)
def test_features_that_are_half_zeros(ops, channels):
    check_conv(ops, LAYERS["submanifold"], channels, np.float32, 400, relu=True)


@pytest.mark.parametrize("odd", ["neither", "feature", "weight"])
def test_on_a_cpu_zeros_in_other_rows_change_no_bit(odd):
    shape = LAYERS["submanifold"].shape
    cells = np.vstack([random_cells(shape, 400), np.full((400, 4), -1)])
    found = pointbox.kernel_map(cells, **LAYERS["submanifold"].options())
    features, weight = normal(800, 144).clip(0), normal(128, 3, 3, 3, 144)
    features[7, 63] = np.nan if odd == "feature" else 1
    weight[5, 1, 1, 1, 70] = np.inf if odd == "weight" else 1
    skipped = pointbox.sparse_conv(features, weight, found)
    features[400:] = 1  # nothing reads these rows
    assert_array_equal(skipped, pointbox.sparse_conv(features, weight, found))
    assert np.isnan(skipped).any() == (odd != "neither")


@pytest.mark.needs("large")
@pytest.mark.parametrize(("half", "error"), [("float16", 2**-10), ("bfloat16", 2**-7)])
@pytest.mark.parametrize("width", [32, 50, 64])
def test_half_types_are_summed_in_float32(ops, half, error, width):
    layer = LAYERS["submanifold"]
    cells = random_cells(layer.shape, 300)
    arrays = [
        ops.numpy(ops.array(normal(*shape), half)) for shape in [(300, 64), (width, 3, 3, 3, 64)]
    ]
    got = run(ops, layer, cells, pointbox.sparse_conv, *arrays, dtype=half)
    wanted = sparse.expected_conv(cells, layer, *doubles(*arrays)).detach()
    assert ops.dtype(got) == half
    assert_allclose(ops.numpy(got), wanted, rtol=error, atol=1e-3)


def gradients(ops, layer, cells, function, arrays, **options):
    """Ours, and a function that gives an oracle's from its result and its leaves."""
    leaves = [ops.array(array).requires_grad_() for array in arrays]
    with ops.context():
        found = pointbox.kernel_map(ops.array(cells), **layer.options())
        bias = {"bias": leaves[2]} if leaves[2:] else {}
        out = function(*leaves[:2], found, **bias, **options)
        upstream = normal(*out.shape, seed=1, dtype=arrays[0].dtype)
        got = [*map(ops.numpy, torch.autograd.grad(out, leaves, ops.array(upstream)))]
    return got, lambda out, leaves: torch.autograd.grad(out, leaves, *doubles(upstream))


@pytest.mark.needs("torch")
@pytest.mark.parametrize(
    ("name", "inverse"), [*((name, False) for name in LAYERS), ("halving", True)]
)
def test_gradients_equal_the_dense_ones(ops, name, inverse, dtype):
    layer, count = LAYERS[name], 30 if name == "transposed" or "large" not in ops.traits else 400
    cells = random_cells(layer.shape, count)
    rows = len(sparse.expected_cells(cells, layer)[0]) if inverse else count
    shapes = (rows, 5), (7, *layer.kernel_size, 5), (7,)
    arrays = [normal(*shape, dtype=dtype) for shape in shapes]
    got, oracle = gradients(ops, layer, cells, pointbox.sparse_conv, arrays, inverse=inverse)
    leaves = doubles(*arrays)
    for ours, wanted in zip(
        got, oracle(sparse.expected_conv(cells, layer, *leaves, inverse), leaves), strict=True
    ):
        assert_allclose(ours, wanted, atol=30 * np.finfo(dtype).eps * wanted.abs().max().item())


@pytest.mark.needs("torch", "large", "tuned")
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("channels", [(16, 32), (64, 64), (130, 150)], ids=str)
def test_gradients_of_many_rows_are_right_and_repeat_bit_for_bit(ops, channels, dtype):
    layer = LAYERS["submanifold"]._replace(shape=(8, 16, 16))
    cells = random_cells(layer.shape, 2000)
    shapes = (2000, channels[0]), (channels[1], 3, 3, 3, channels[0])
    arrays = [normal(*shape, dtype=dtype) for shape in shapes]
    threads, runs = pointbox.get_num_threads(), []
    try:
        for count in (1, 3):
            pointbox.set_num_threads(count)
            runs.append(gradients(ops, layer, cells, pointbox.sparse_conv, arrays))
    finally:
        pointbox.set_num_threads(threads)
    (got, oracle), (again, _) = runs
    leaves = doubles(*arrays)
    for ours, same, wanted in zip(
        got, again, oracle(sparse.expected_conv(cells, layer, *leaves), leaves), strict=True
    ):
        assert_array_equal(ours, same)
        assert_allclose(
            ours, wanted, atol=max(np.finfo(dtype).eps, 4e-6) * wanted.abs().max().item()
        )


@pytest.mark.parametrize(("groups", "columns"), [(2, 10), (6, 6), (6, 12)])
def test_groups_equal_a_block_diagonal_weight(ops, groups, columns):
    layer = LAYERS["halving"]
    cells, features = random_cells(layer.shape, 30), normal(30, 6)
    weight, bias = normal(columns, 3, 3, 3, 6 // groups), normal(columns)
    got = run(ops, layer, cells, pointbox.sparse_conv, features, weight, bias, groups=groups)
    own = np.arange(columns)[:, None] * groups // columns == np.arange(6) * groups // 6
    whole = np.tile(weight, groups) * own[:, None, None, None]
    wanted = sparse.expected_conv(cells, layer, *doubles(features, whole, bias))
    assert_allclose(ops.numpy(got), wanted.detach(), atol=1e-5)


def test_an_average_keeps_channels_apart_and_does_not_overflow(ops):
    layer = sparse.Layer((2, 4), (2, 2), (2, 2), (0, 0), (1, 1))
    cells = np.int32([[0, 0, 0], [0, 0, 1], [0, 1, 3]])
    features = np.float16([[1, np.inf, 40000], [2, 3, 40000], [5, 6, 7]])
    got = ops.numpy(run(ops, layer, cells, pointbox.sparse_avg_pool, features))
    assert_array_equal(got, np.float16([[1.5, np.inf, 40000], [5, 6, 7]]), strict=True)


def test_pooling_equals_the_dense_one(ops, dtype):
    layer = LAYERS["halving"]
    cells, features = random_cells(layer.shape, 40), normal(40, 35, dtype=dtype) - 1
    features[3, 2], features[5] = np.nan, -np.inf
    got = ops.numpy(run(ops, layer, cells, pointbox.sparse_max_pool, features))
    assert_array_equal(got, sparse.expected_pool(cells, layer, torch.tensor(features)), strict=True)


@pytest.mark.needs("torch")
def test_pooling_gives_a_ties_gradient_to_the_first_tap(ops):
    layer = LAYERS["halving"]
    cells, features = random_cells(layer.shape, 60), normal(60, 3).round()
    (got,), oracle = gradients(ops, layer, cells, pointbox.sparse_max_pool, [features])
    leaves = doubles(features)
    assert_allclose(got, oracle(sparse.expected_pool(cells, layer, *leaves), leaves)[0], atol=1e-6)


@pytest.mark.needs("sized")
@every_layer
def test_padding_is_skipped_and_repeats_count_once(ops, layer):
    cells = random_cells(layer.shape, 30)
    off = np.tile(cells[:1], (6, 1))
    off[0], off[1:, 0], off[2, -1], off[3, 1], off[4, 0] = -1, -1, 2**31 - 1, -9, -(2**31)
    new_cells, table, *_ = make_map(ops, cells, **layer.options())
    got_cells, got, *_ = make_map(ops, np.concatenate([off, cells, cells[:3]]), **layer.options())
    table = np.where(table < 0, -1, table + 6)
    if layer.mode == "submanifold":
        repeats = np.full((len(table), 3), -1)
        repeats[len(table) // 2] = [36, 37, 38]
        table = np.concatenate([np.full((len(table), 6), -1), table, repeats], 1)
    else:
        assert_array_equal(got_cells, new_cells)
    assert_array_equal(got, table)


@pytest.mark.needs("sized")
@pytest.mark.parametrize(("size", "own"), [(3, []), (5, [6])])
def test_a_repeat_reads_only_itself_in_a_kernel_that_is_off_centre(ops, size, own):
    """mmcv pads a dilated submanifold kernel as if it had no dilation."""
    window = Window(1, (9, 9), (9, 9), (size, size), (1, 1), (size // 2,) * 2, (2, 2))
    with ops.context():
        call = Call(flat=True)
        cells = call.integers("cells", ops.array(np.int32([[0, 4, 4], [0, 4, 4]])), "ND", "int32")
        (table,) = call.run(link_cells, cells, cells, "submanifold", *window)
    assert ops.numpy(table)[:, 1].tolist() == [1 if tap in own else -1 for tap in range(size**2)]


@pytest.mark.needs("sized", "float64")
@pytest.mark.parametrize("mode", ["submanifold", "regular"])
@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ([0, 4, 1], r"Row 1 of `cells`, \[0, 4, 1\], is off the grid of `shape` \(4, 4\)"),
        ([0, 1, -1], r"\[0, 1, -1\], is off the grid"),
        ([1, 1, 1], "has the batch index 1, but `batch_size` is 1"),
        ([0, 2**32 + 1, 1], "is off the grid"),
        ([0, -(2**63), 1], "is off the grid"),
        ([2**32, 1, 1], "has the batch index"),
    ],
)
def test_a_cell_off_the_grid_is_named_or_sets_overflow(ops, mode, cell, message):
    cells, options = np.array([[0, 1, 2], cell]), {"shape": (4, 4), "kernel_size": 3, "mode": mode}
    with pytest.raises(Exception, match=message):
        make_map(ops, cells, **options)
    _, table, overflow, _ = make_map(ops, cells, **options, max_cells=9)
    assert overflow.tolist() is True
    assert table.max() == 0


@pytest.mark.needs("sized")
@pytest.mark.parametrize("spare", [-5, 0, 5])
def test_max_cells_pads_or_reports_an_overflow(ops, spare):
    layer = LAYERS["halving"]
    cells = random_cells(layer.shape, 30)
    new_cells, table, *_ = make_map(ops, cells, **layer.options())
    size = len(new_cells) + spare
    got_cells, got, overflow, _ = make_map(ops, cells, **layer.options(), max_cells=size)
    assert_array_equal(got_cells, np.pad(new_cells, [(0, 5), (0, 0)], constant_values=-1)[:size])
    assert_array_equal(got, np.pad(table, [(0, 0), (0, 5)], constant_values=-1)[:, :size])
    assert overflow.tolist() is (spare < 0)


@pytest.mark.needs("sized")
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(
    ("side", "clumps"),
    [
        (260, 9),
        *(pytest.param(side, 80, marks=pytest.mark.needs("large")) for side in (99, 400, 800)),
    ],
)
def test_maps_of_shuffled_clumps_all_over_a_grid(ops, side, clumps, stride):
    """These sizes take each form of a GPU's index. A third of the cells are repeats."""
    rng, kernel = np.random.default_rng(side), (5, 3, 3)
    places = rng.integers(0, side - 3, (clumps, 1, 3)) + rng.integers(0, 4, (clumps, 60, 3))
    cells = np.insert(rng.permutation(places.reshape(-1, 3)), 0, 0, axis=1)
    mode = "submanifold" if stride == 1 else "regular"
    options = {"kernel_size": kernel, "stride": stride, "padding": (2, 1, 1), "mode": mode}
    new_cells, table, *_ = make_map(ops, cells, shape=(side,) * 3, **options)

    offsets = np.array([(0, *tap) for tap in np.ndindex(kernel)]) - (0, 2, 1, 1)
    if stride == 2:
        reached = (cells[:, None] - offsets).reshape(-1, 4)
        inside = ((reached % 2 == 0) & (reached >= 0) & (reached < side)).all(1)
        assert_array_equal(new_cells, np.unique(reached[inside] // 2, axis=0))
    first = {tuple(cell): row for row, cell in reversed([*enumerate(cells.tolist())])}
    read = (new_cells * stride + offsets[:, None]).tolist()
    wanted = np.array([[first.get(tuple(cell), -1) for cell in tap] for tap in read])
    if stride == 1:
        (repeats,) = np.nonzero(wanted[22] != np.arange(len(cells)))
        wanted[:, repeats], wanted[22, repeats] = -1, repeats
    assert_array_equal(table, wanted)


@pytest.mark.needs("sized", "large")
@pytest.mark.parametrize("name", ["submanifold", "halving"])
@pytest.mark.parametrize("side", [1500, 10_000, 1_000_000])
def test_huge_grids_need_memory_for_their_cells_alone(ops, name, side):
    """Two small scenes in opposite corners of the grid have the maps that they have in a batch."""
    small = LAYERS[name]._replace(shape=(8, 8, 8), padding=(1, 1, 1))
    cells = random_cells((7, 7, 7), 200)
    cells[:, 1:] += cells[:, :1]
    new_cells, table, *_ = make_map(ops, cells, **small.options())
    cells[:, 1:] += cells[:, :1] * (side - 8)
    new_cells = new_cells + np.outer(new_cells[:, 0], [0, 1, 1, 1]) * (side - 8) // small.stride[0]
    got_cells, got, *_ = make_map(ops, cells, **small._replace(shape=(side,) * 3).options())
    assert_array_equal(got_cells, new_cells)
    assert_array_equal(got, table)


@pytest.mark.needs("sized")
@every_layer
def test_no_rows_in_gives_no_rows_out(ops, layer):
    with ops.context():
        found = pointbox.kernel_map(ops.array(random_cells(layer.shape, 0)), **layer.options())
        features, weight = ops.array(normal(0, 3)), ops.array(normal(4, *layer.kernel_size, 3))
        assert tuple(pointbox.sparse_conv(features, weight, found).shape) == (0, 4)
        assert tuple(pointbox.sparse_conv(features, weight, found, inverse=True).shape) == (0, 4)
        assert tuple(pointbox.sparse_max_pool(features, found).shape) == (0, 3)


@pytest.mark.needs("torch")
def test_no_rows_give_a_zero_gradient_and_padded_rows_the_bias(ops):
    layer = LAYERS["halving"]
    arrays = [normal(0, 3), normal(4, 3, 3, 3, 3), normal(4)]
    got, _ = gradients(ops, layer, random_cells(layer.shape, 0), pointbox.sparse_conv, arrays)
    assert_array_equal(got[1], np.zeros((4, 3, 3, 3, 3)))
    features, weight, bias = map(ops.array, arrays)
    with ops.context():
        found = pointbox.kernel_map(
            ops.array(np.zeros((0, 4), int)), **layer.options(), max_cells=2
        )
        assert_array_equal(
            ops.numpy(pointbox.sparse_conv(features, weight, found, bias=bias)), [arrays[2]] * 2
        )
        assert_array_equal(ops.numpy(pointbox.sparse_max_pool(features, found)), np.zeros((2, 3)))


@pytest.mark.needs("views")
def test_strided_and_misaligned_arrays(ops):
    layer = LAYERS["submanifold"]
    cells, features, weight = random_cells(layer.shape, 40), normal(40, 16), normal(16, 3, 3, 3, 16)
    with ops.context():
        found = pointbox.kernel_map(ops.array(np.ascontiguousarray(cells.T)).T, **layer.options())
        wanted = pointbox.sparse_conv(ops.array(features), ops.array(weight), found)
        shifted = ops.array(np.append(np.float32(0), features))[1:].reshape(40, 16)
        got = pointbox.sparse_conv(shifted, ops.array(weight.repeat(2, -1))[..., ::2], found)
    assert_allclose(ops.numpy(got), ops.numpy(wanted), atol=1e-5)


CELLS = random_cells((4, 4), 5)
HALVED = {"cells": CELLS, "shape": (4, 4), "kernel_size": 2, "stride": 2, "batch_size": 2}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cells": CELLS[:, 1:]}, r"`cells` must have shape \(N, 3\).*batch index"),
        ({"cells": CELLS * 1.0}, "`cells` must hold integers"),
        ({"shape": (4,) * 5}, "`shape` must be one to four sizes"),
        ({"shape": (4, 2**31)}, r"2\^30 cells a side"),
        ({"kernel_size": (2, 2, 2)}, "`kernel_size` must be one number or 2"),
        ({"kernel_size": 5}, "does not fit a grid of shape"),
        ({"kernel_size": 65, "padding": 40}, "4,096 taps at most"),
        ({"stride": 0}, "`stride` must be at least 1"),
        ({"mode": "submanifold"}, "`stride` must be 1"),
        ({"mode": "submanifold", "stride": 1}, "must be odd"),
        ({"mode": "subm"}, "`mode` must be one of"),
        ({"output_padding": 1}, "is for a transposed map"),
        ({"max_cells": 0}, "`max_cells` must be at least 1"),
    ],
)
def test_a_wrong_map_is_refused(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pointbox.kernel_map(**HALVED | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"features": normal(6, 3)}, "as many rows as `the kernel map's input cells`, 5"),
        ({"features": normal(5, 2)}, r"\(Cout, 2, 2, 2\).*2 channels.*got \(4, 2, 2, 3\)"),
        ({"weight": normal(4, 4, 3)}, r"`weight` must have shape \(Cout, 2, 2, 3\)"),
        ({"groups": 2}, "`groups`, 2, must divide the 3 channels"),
        ({"bias": normal(3)}, "`bias` must have as many rows as `weight`, 4"),
        ({"kernel_map": CELLS}, "`kernel_map` must be what `pointbox.kernel_map` gives"),
    ],
)
def test_a_wrong_convolution_is_refused(change, message):
    given = {"features": normal(5, 3), "weight": normal(4, 2, 2, 3)}
    with pytest.raises((TypeError, ValueError), match=message):
        pointbox.sparse_conv(**given | {"kernel_map": pointbox.kernel_map(**HALVED)} | change)


def test_jax_differentiates_a_map_that_is_passed_through_jit():
    jax, layer = require("jax"), LAYERS["halving"]
    cells, arrays = random_cells(layer.shape, 40), [normal(40, 3), normal(4, 3, 3, 3, 3), normal(4)]

    def loss(features, weight, bias, found):
        pooled = pointbox.sparse_max_pool(features, found)
        return (pointbox.sparse_conv(features, weight, found, bias=bias) ** 2).sum() + pooled.sum()

    found = pointbox.kernel_map(jax.numpy.array(cells), **layer.options())
    got = jax.jit(jax.grad(loss, (0, 1, 2)))(*map(jax.numpy.array, arrays), found)
    leaves = doubles(*arrays)
    total = (sparse.expected_conv(cells, layer, *leaves) ** 2).sum()
    total = total + sparse.expected_pool(cells, layer, leaves[0]).sum()
    for ours, wanted in zip(got, torch.autograd.grad(total, leaves), strict=True):
        assert_allclose(ours, wanted, atol=1e-3)
    with pytest.raises(TypeError, match="Pass `max_cells`"):
        jax.jit(lambda cells: pointbox.kernel_map(cells, **layer.options()).table)(cells)
