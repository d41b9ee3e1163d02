"""Every adapter's contract: each function, with each kind of option, gives what NumPy arrays get.

The operators' own tests hold those results to oracles. Their tests of types, empty axes and errors
are marked `adapters`, and are the rest of the contract.
"""

import inspect

import numpy as np
import pytest
from backends import ADAPTERS, BACKENDS, fields
from every_function import CALLS, inputs
from numpy.testing import assert_allclose, assert_array_equal
from scenes import features

import pointbox

GRID = (5, 6, 7)
SPARSE = {"kernel_map", "sparse_avg_pool", "sparse_conv", "sparse_max_pool"}


@pytest.fixture(params=sorted(ADAPTERS & BACKENDS.keys()))
def adapter(request):
    BACKENDS[request.param].prepare()
    return BACKENDS[request.param]


def assert_as_numpy(adapter, got, wanted):
    """Only the portable code may round in another way."""
    assert type(got) is type(wanted)
    for array, other in zip(fields(got), fields(wanted), strict=True):
        assert array.shape == other.shape
        assert array.dtype == (adapter.index if other.dtype == np.int64 else other.dtype)
        if other.dtype.kind == "f":
            tolerance = 100 * np.finfo(other.dtype).eps if other.itemsize > 2 else 2e-3
            assert_allclose(array, other, tolerance, tolerance)
        else:
            assert_array_equal(array, other)


@pytest.mark.parametrize(("name", "arrays", "options"), CALLS, ids=[call[0] for call in CALLS])
def test_a_call_gives_numpys_result(adapter, name, arrays, options):
    for kind in ("spoiled", "float64" if "float64" in adapter.traits else "float16"):
        given = [*map(inputs(kind).get, arrays.split())]
        with np.errstate(invalid="ignore"):
            wanted = getattr(pointbox, name)(*given, **options)
        assert_as_numpy(adapter, getattr(adapter, name)(*given, **options), wanted)


@pytest.mark.parametrize(
    "options", [{"mode": "submanifold"}, {"stride": 2, "padding": 1, "max_cells": 30}], ids=str
)
@pytest.mark.parametrize("count", [40, 0])
def test_sparse_layers_give_numpys_result(adapter, options, count):
    cells = np.random.default_rng(0).integers(0, [1, *GRID], (count, 4))
    given = cells, features(count, 3), features(2, 3, 3, 3, 3), features(2)

    def layers(cells, rows, weight, bias):
        found = pointbox.kernel_map(cells, GRID, 3, **options)
        out = pointbox.sparse_conv(rows, weight, found, bias=bias)
        pooled = pointbox.sparse_max_pool(rows, found), pointbox.sparse_avg_pool(rows, found)
        return found.cells, found.table, out, *pooled

    with adapter.context():
        got = adapter.apply(layers, [*map(adapter.array, given)], {})
    assert_as_numpy(adapter, tuple(map(adapter.numpy, got)), layers(*given))


def test_every_function_of_arrays_is_called():
    functions = {name for name in pointbox.__all__ if inspect.isfunction(getattr(pointbox, name))}
    settings = {"backend", "get_num_threads", "set_num_threads", "warmup"}
    assert {name for name, *_ in CALLS} | SPARSE == functions - settings
