"""Devices that have no kernels, and so run the portable code."""
# ruff: noqa: E402

import re
from unittest import mock

import pytest
from backends import fields, require

import pointbox
from pointbox._core.operator import Operator
from pointbox._primitives.portable import arrays

torch = require("torch")

from torch.utils._python_dispatch import TorchDispatchMode
from torch_steps import STEPS, inputs, python, with_gradients

# Sampling takes a step for each pick, so hold their number still.
KERNELS = {**STEPS, "sample": lambda x: pointbox.furthest_point_sample(x.points, 4)}
del KERNELS["corners"]


@pytest.mark.long
@pytest.mark.devices
def test_the_operator_suite_passes_on_a_private_use_device():
    folders = "tests/ops", "tests/nn", "tests/compat/test_compat_spconv.py"
    report = python("-m", "pytest", "-q", "-p", "simulated_device", "-k", "simulated", *folders)
    assert int(re.search(r"(\d+) passed", report)[1]) > 500


def temporaries(name, size, count, budget):
    """The size of what each array operation makes, in a step's forward and backward pass."""
    sizes, lookup = [], Operator.kernel

    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if not (function.is_view or function._schema.is_mutable):
                sizes.extend(r.numel() for r in fields(result) if isinstance(r, torch.Tensor))
            return result

    def watched(operator, backend):
        def kernel(*values):
            with Spy():
                lookup(operator, "portable")(*values)

        return kernel

    given = inputs(size, count, grad=True)
    with (
        pointbox.backend("portable"),
        mock.patch.object(Operator, "kernel", watched),
        mock.patch.object(arrays, "_HOST_BUDGET", budget),
    ):
        with_gradients(fields(KERNELS[name](given)), given)
    return sizes


@pytest.mark.parametrize("name", KERNELS)
def test_portable_code_has_no_loop_over_points_or_boxes(name):
    few, many = (len(temporaries(name, 10 * n, n, budget=2**40)) for n in (20, 100))
    assert 0 < many < 1.5 * few


@pytest.mark.parametrize("name", KERNELS)
def test_portable_code_builds_no_whole_table_of_pairs(name):
    size, count = {"pairwise": (24, 300), "suppress": (24, 2000)}.get(name, (2000, 500))
    assert max(temporaries(name, size, count, budget=2**18)) <= 2**18
