"""Gathering and interpolation, with their gradients, equal plain loops."""

import tracemalloc

import neighbour_oracles as oracles
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scenes import FLOAT64, LARGE, features, large

import pointbox

TORCH, VIEWS = pytest.mark.needs("torch"), pytest.mark.needs("views")
TOLERANCE = {"float64": 1e-12, "float32": 1e-5, "float16": 1e-3, "bfloat16": 8e-3}


def indices_into(size, *shape):
    """Indices with repeats, of which some are -1 or otherwise out of range."""
    indices = np.random.default_rng(size).integers(0, max(size, 1), shape)
    for offset, bad in enumerate([-1, size, -2, 2**31 - 1]):
        indices.reshape(-1)[1 + 3 * offset :: 23] = bad
    return indices


def weights_for(indices, size, dtype=np.float32):
    """The weights of missing neighbours are NaN, as normalised inverse distances can be."""
    weights = np.random.default_rng(2).uniform(-1, 1, indices.shape)
    return np.where((indices >= 0) & (indices < size), weights, np.nan).astype(dtype)


def each(oracle, *batches):
    return np.stack([oracle(*scene) for scene in zip(*batches, strict=True)])


def laid_out(ops, values, layout, dtype=None):
    if layout == "channels_last":
        return ops.array(values, dtype)
    return ops.array(values.swapaxes(1, 2), dtype).swapaxes(1, 2)


layouts = pytest.mark.parametrize(
    "layout", ["channels_last", pytest.param("channels_first", marks=VIEWS)]
)
shapes = pytest.mark.parametrize(
    ("size", "count", "k", "width"),
    [(1, 1, 1, 1), (9, 5, 3, 3), (40, 7, 6, 33), large(300, 70, 33, 96), large(3000, 900, 3, 259)],
)


@layouts
@shapes
def test_gathering(ops, layout, size, count, k, width):
    values, indices = features(2, size, width), indices_into(size, 2, count, k)
    values[:, 0] = np.nan  # a missing row is zeros, not a multiple of some other row
    got = ops.gather_points(laid_out(ops, values, layout), indices)
    assert_array_equal(got, each(oracles.gather, values, indices), strict=True)


@pytest.mark.parametrize("shape", [(), (5,), (3, 4), (2, 1, 3, 2), (0,), (3, 0)], ids=str)
@pytest.mark.adapters
def test_indices_may_have_any_shape(ops, shape):
    values, indices = features(2, 9, 3), indices_into(9, 2, *shape)
    wanted = each(oracles.gather, values, indices)
    assert_array_equal(ops.gather_points(values, indices), wanted, strict=True)
    assert_array_equal(ops.gather_points(values[1], indices[1, ...]), wanted[1], strict=True)


@layouts
@pytest.mark.parametrize(
    "kind",
    ["bool", "uint8", "int16", "int32", "float16", "bfloat16"]
    + [pytest.param(kind, marks=FLOAT64) for kind in ("int64", "float64")],
)
@pytest.mark.adapters
def test_gathering_keeps_the_type(ops, layout, kind):
    values = np.random.default_rng(0).integers(0, 2**62 if "64" in kind else 100, (2, 9, 5))
    values, indices = laid_out(ops, values, layout, kind), indices_into(9, 2, 14)
    with ops.context():
        got = pointbox.gather_points(values, ops.array(indices, "int32"))
    assert ops.dtype(got) == kind
    assert_array_equal(ops.numpy(got), each(oracles.gather, ops.numpy(values), indices))


@layouts
@shapes
def test_interpolation(ops, dtype, layout, size, count, k, width):
    values, indices = features(2, size, width, dtype=dtype), indices_into(size, 2, count, k)
    values[:, 0] = np.inf
    indices[indices == 0] = -1 if size > 1 else 0
    weights = weights_for(indices, size, dtype)
    got = ops.interpolate_points(laid_out(ops, values, layout), indices, weights)
    assert got.dtype == dtype
    wanted = each(oracles.blend, values, indices, weights)
    assert_allclose(got, wanted, rtol=0, atol=TOLERANCE[got.dtype.name])


@pytest.mark.parametrize(
    ("of_features", "of_weights", "promoted"),
    [
        ("float16", "float16", "float16"),
        ("bfloat16", "bfloat16", "bfloat16"),
        ("float16", "float32", "float32"),
        ("float32", "bfloat16", "float32"),
        ("bfloat16", "float16", "float32"),
        ("int16", "int32", "float32"),
        pytest.param("int32", "int32", "float64", marks=pytest.mark.needs("float64", "tuned")),
        pytest.param("float32", "float64", "float64", marks=FLOAT64),
        pytest.param("float64", "float16", "float64", marks=FLOAT64),
    ],
)
@pytest.mark.adapters
def test_interpolation_promotes_and_sums_halves_in_float32(ops, of_features, of_weights, promoted):
    values = ops.array(np.float32([[4096], [1], [-4096]]), of_features)
    weights = ops.array(np.float32([[1, 3, 1]]), of_weights)
    got = ops.call("interpolate_points", values, np.array([[0, 1, 2]]), weights)
    assert (ops.dtype(got), ops.numpy(got).tolist()) == (promoted, [[3]])


def test_neighbours_are_summed_in_order(ops):
    values, indices = np.float32([[2**30], [1], [-(2**30)]]), np.array([[0, 1, 2], [0, 2, 1]])
    got = ops.interpolate_points(values, indices, np.ones((2, 3), np.float32))
    assert got.tolist() == [[0], [1]]


@FLOAT64
@pytest.mark.adapters
def test_indices_beyond_32_bits_are_out_of_range(ops):
    values, indices = features(4, 2), np.array([[2**32 + 1, 1 - 2**32, 2**63 - 1, -(2**63)]])
    assert not ops.gather_points(values, indices).any()
    assert not ops.interpolate_points(values, indices, np.ones((1, 4), np.float32)).any()


@pytest.mark.parametrize(
    ("size", "count", "k", "width"), [(0, 2, 3, 4), (5, 0, 3, 4), (5, 2, 0, 4), (5, 2, 3, 0)]
)
@pytest.mark.adapters
def test_empty_axes(ops, size, count, k, width):
    values, indices = features(2, size, width), np.zeros((2, count, k), int)
    weights = np.ones(indices.shape, np.float32)
    assert_array_equal(ops.gather_points(values, indices), np.zeros((2, count, k, width)))
    assert_array_equal(
        ops.interpolate_points(values, indices, weights), np.zeros((2, count, width))
    )
    if "torch" in ops.traits:
        values, weights = (ops.array(array).requires_grad_() for array in (values, weights))
        rows = ops.call("gather_points", values, indices)
        blended = ops.call("interpolate_points", values, indices, weights)
        with ops.context():
            (rows.sum() + blended.sum()).backward()
        assert not values.grad.any()
        assert not weights.grad.any()


@LARGE
@pytest.mark.needs("numpy")
def test_channels_first_features_are_not_copied(ops):
    values = np.ones((1, 64, 50_000), np.float32).swapaxes(1, 2)
    indices, weights = np.zeros((1, 9, 3), int), np.ones((1, 9, 3))
    with ops.context():
        for measured in (False, True):  # the first calls load the kernels
            if measured:
                tracemalloc.start()
            pointbox.gather_points(values, indices)
            pointbox.interpolate_points(values, indices, weights)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 10


@TORCH
@layouts
@pytest.mark.parametrize("kind", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(("size", "count", "k", "width"), [(9, 5, 3, 3), large(300, 400, 6, 67)])
def test_gradients(ops, layout, kind, size, count, k, width):
    indices = indices_into(size, 2, count, k)
    values = laid_out(ops, features(2, size, width), layout, kind).requires_grad_()
    weights = ops.array(weights_for(indices, size), kind).requires_grad_()
    upstream = laid_out(ops, features(2, count, width), layout, kind)
    plain = [ops.numpy(upstream), ops.numpy(values), indices, ops.numpy(weights)]
    close = {"rtol": TOLERANCE[kind], "atol": TOLERANCE[kind]}

    blended = ops.call("interpolate_points", values, indices, weights)
    with ops.context():
        got = ops.torch.autograd.grad(blended, (values, weights), upstream)
    for b in range(2):
        wanted = oracles.blend_gradients(*(array[b] for array in plain))
        assert_allclose(ops.numpy(got[0][b]), wanted[0], **close)
        assert_allclose(ops.numpy(got[1][b]), wanted[1], **close)

    rows = ops.call("gather_points", values, indices)
    with ops.context():
        (got,) = ops.torch.autograd.grad(rows, values, upstream[:, :, None].expand(rows.shape))
    for b in range(2):
        wanted = oracles.blend_gradients(*(array[b] for array in plain[:3]), np.ones((count, k)))
        assert_allclose(ops.numpy(got[b]), wanted[0], **close)


@TORCH
def test_gradients_match_finite_differences(ops):
    indices = indices_into(4, 2, 3, 2)
    values = ops.array(features(2, 4, 2, dtype=np.float64)).requires_grad_()
    weights = ops.array(np.nan_to_num(weights_for(indices, 4, np.float64), nan=1)).requires_grad_()

    def both(values, weights):
        where = ops.array(indices)
        blended = pointbox.interpolate_points(values, where, weights)
        return pointbox.gather_points(values, where), blended

    with ops.context():
        assert ops.torch.autograd.gradcheck(
            both, (values, weights), nondet_tol=1e-12, fast_mode="large" not in ops.traits
        )
