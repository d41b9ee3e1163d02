"""The stand-in for torch_scatter, against a loop over the result's elements."""

from functools import partial

import numpy as np
import pytest
from backends import require
from frameworks import python
from numpy.testing import assert_allclose

torch = require("torch")

from pointbox.compat import torch_scatter as ops  # noqa: E402


@pytest.fixture(params=["cpu", *["cuda"] * torch.cuda.is_available()])
def put(request):
    return partial(torch.tensor, device=request.param)


def expected(src, index, dim, size, reduce):
    """`index` has the shape of `src`."""
    src, index = np.moveaxis(src, dim, -1), np.moveaxis(index, dim, -1)
    values = np.full((*src.shape[:-1], size), reduce == "mul", float)
    places = np.full(values.shape, src.shape[-1])
    for *line, key in np.ndindex(values.shape):
        if len(members := np.flatnonzero(index[tuple(line)] == key)):
            own = src[tuple(line)][members]
            values[(*line, key)] = getattr(np, reduce.replace("mul", "prod"))(own)
            places[(*line, key)] = members[own.argmax() if reduce == "max" else own.argmin()]
    values = np.floor(values) if src.dtype.kind == "i" else values
    return np.moveaxis(values, -1, dim), np.moveaxis(places, -1, dim)


@pytest.mark.parametrize("reduce", ["sum", "mul", "mean", "min", "max"])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize(
    ("dim", "shape", "spread"),
    [
        (0, (5,), (5, 1, 1)),
        (-2, (6,), (1, 6, 1)),
        (1, (5, 6), (5, 6, 1)),
        (-1, (5, 6, 4), (5, 6, 4)),
    ],
)
def test_scatter(put, reduce, dtype, dim, shape, spread):
    rng = np.random.default_rng(0)
    src, index = rng.integers(-3, 3, (5, 6, 4)).astype(dtype), rng.choice([0, 2, 3], shape)
    values, places = expected(
        src, np.broadcast_to(index.reshape(spread), src.shape), dim, 5, reduce
    )
    got = ops.scatter(put(src), put(index), dim, dim_size=5, reduce=reduce)
    assert (got.dtype, got.is_contiguous()) == (put(src).dtype, True)
    assert_allclose(got.cpu(), values, rtol=1e-6)
    named = getattr(ops, f"scatter_{reduce}")(put(src), put(index), dim, None, 5)
    if reduce in ("min", "max"):
        assert named[1].tolist() == places.tolist()
        named = named[0]
    assert torch.equal(named, got)


def test_the_size_follows_the_index_and_gradients_reach_the_first_maximum(put):
    src = put([[1.0], [3.0], [3.0]], requires_grad=True)
    values, places = ops.scatter_max(src, put([2, 2, 2]), dim=0)
    values.sum().backward()
    assert (places.tolist(), src.grad.tolist()) == ([[3], [3], [1]], [[0], [1], [0]])
    assert ops.scatter_mean(src[:0], put([2])[:0], dim=0).shape == (0, 1)
    with pytest.raises(RuntimeError, match="`index` must be from 0 to 1, got -1 to 1"):
        ops.scatter_add(src, put([-1, 0, 1]), dim=0)


@pytest.mark.parametrize(
    ("reduce", "wanted"),
    [("sum", [9, 2, 3]), ("mul", [24, 2, 2]), ("mean", [4.5, 2, 3]), ("max", [4, 2, 2])],
)
def test_the_values_in_out_take_part(put, reduce, wanted):
    src, index, out = put([3.0, 4, 1]), put([0, 0, 2]), put([2.0, 2, 2])
    assert ops.scatter_max(src, index, out=out.clone())[1].tolist() == [1, 3, 3]
    assert ops.scatter(src, index, out=out, reduce=reduce) is out
    assert out.tolist() == wanted


@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
@pytest.mark.parametrize("dtype", [np.float64, np.int32])
def test_segment_csr(put, reduce, dtype):
    src = np.random.default_rng(0).integers(-3, 3, (2, 6, 3)).astype(dtype)
    indptr, runs = [[1, 3, 3, 5], [0, 1, 2, 6]], [[-1, 0, 0, 2, 2, -1], [0, 1, 2, 2, 2, 2]]
    values, places = expected(src, np.dstack([runs] * 3), 1, 3, reduce)
    assert_allclose(ops.segment_csr(put(src), put(indptr), reduce=reduce).cpu(), values)
    assert_allclose(ops.segment_csr(put(src), put(indptr[:1]), None, reduce)[0].cpu(), values[0])
    named = getattr(ops, f"segment_{reduce}_csr")(put(src[0]), put(indptr[0]))
    if reduce in ("min", "max"):
        assert named[1].tolist() == places[0].tolist()


@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
def test_segment_coo_and_the_gathers_that_undo_it(put, reduce):
    src = np.random.default_rng(0).normal(size=(2, 5, 3))
    index, indptr = [[0, 0, 2, 2, 2], [0, 1, 1, 1, 2]], [[0, 2, 2, 5], [0, 1, 4, 5]]
    values, _ = expected(src, np.dstack([index] * 3), 1, 3, reduce)
    got = ops.segment_coo(put(src), put(index), reduce=reduce)
    assert_allclose(got.cpu(), values)
    spread = np.take_along_axis(values, np.dstack([index] * 3), 1)
    assert_allclose(ops.gather_coo(got, put(index)).cpu(), spread)
    assert_allclose(ops.gather_csr(got, put(indptr)).cpu(), spread)
    assert_allclose(ops.gather_csr(got[0], put(indptr[0])).cpu(), spread[0])


def test_composites(put):
    src, index = put(np.random.default_rng(0).normal(size=(2, 6)) * 99), put([3, 0, 3, 3, 0, 2])
    softmax, logarithms = ops.scatter_softmax(src, index), ops.scatter_log_softmax(src, index)
    sums, spreads = ops.scatter_logsumexp(src, index), ops.scatter_std(src, index)
    for group in (0, 3):
        own = src[:, index == group]
        torch.testing.assert_close(softmax[:, index == group], own.softmax(1))
        torch.testing.assert_close(logarithms[:, index == group], own.log_softmax(1))
        torch.testing.assert_close(sums[:, group], own.logsumexp(1))
        divisor = own.shape[1] - 1
        torch.testing.assert_close(spreads[:, group] ** 2, own.var(1) * divisor / (divisor + 1e-6))
    assert sums[:, 1].tolist() == spreads[:, 1].tolist() == spreads[:, 2].tolist() == [0, 0]
    with pytest.raises(ValueError, match="`src` must hold floats"):
        ops.scatter_softmax(index, index)


@pytest.mark.parametrize(
    "function",
    [
        lambda src, index, indptr: ops.scatter_add(src, index, 0),
        lambda src, index, indptr: ops.scatter_mean(src.T, index, out=src[:3].T.clone()),
        lambda src, index, indptr: ops.gather_csr(ops.segment_mean_csr(src, indptr), indptr),
        lambda src, index, indptr: ops.scatter_softmax(src, index, 0),
        lambda src, index, indptr: ops.scatter_logsumexp(src, index, 0),
    ],
)
def test_first_and_second_derivatives(put, function):
    src = put(np.random.default_rng(0).normal(size=(4, 2)), requires_grad=True)
    function = partial(function, index=put([2, 0, 2, 2]), indptr=put([0, 1, 1, 4]))
    assert torch.autograd.gradcheck(function, src, nondet_tol=1e-9)
    assert torch.autograd.gradgradcheck(function, src, nondet_tol=1e-9)


def test_calls_with_a_known_size_export():
    class Pooling(torch.nn.Module):
        def forward(self, src, index, indptr):
            return (
                ops.scatter_mean(src, index, dim=0, dim_size=4),
                ops.scatter_max(src.T, index, dim_size=4)[1],
                ops.scatter_softmax(src, index, 0, 4),
                ops.segment_csr(src, indptr, reduce="max"),
            )

    def inputs(size):
        return torch.rand(size, 2), torch.arange(size) % 4, torch.tensor([0, 2, size])

    rows = {0: torch.export.Dim.DYNAMIC}
    program = torch.export.export(Pooling(), inputs(9), dynamic_shapes=(rows, rows, None))
    given = inputs(14)
    torch.testing.assert_close(program.module()(*given), Pooling()(*given))


def test_wrong_offsets_are_named():
    with pytest.raises(ValueError, match="`indptr` must rise within 0 to 3"):
        ops.segment_csr(torch.ones(3), torch.tensor([0, 2, 4]))


@pytest.mark.parametrize("name", ["torch_scatter", "openpcdet"])
def test_activation_supplies_the_package(name):
    python(f"""
        import pointbox.compat
        pointbox.compat.activate({name!r})
        import torch, torch_scatter
        assert torch_scatter.scatter_mean(torch.tensor([2, 4]), torch.tensor([0, 0])).item() == 3
        from torch_scatter.scatter import scatter
        from torch_scatter.composite import scatter_std
        assert torch_scatter.scatter is scatter
    """)
