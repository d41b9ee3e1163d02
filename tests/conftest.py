"""Runs every test that takes `ops` on Numba, the portable code and Triton.

Those marked `adapters` also run through each framework. Pick one with, say, ``-k interpreter``.
"""

import gc
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from backends import ADAPTERS, BACKENDS

if "interpreter" in BACKENDS:
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it on import
# Otherwise each process that runs tests would take most of the GPU's memory for its framework.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
os.environ["OMP_WAIT_POLICY"] = "passive"  # or an idle thread spins on another test's core
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")  # for tiny programs


def pytest_addoption(parser):
    parser.addoption("--all-adapters", action="store_true", help="mark every test `adapters`")


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*traits): only on back ends with these TRAITS")
    config.addinivalue_line("markers", "adapters: also through each framework in ADAPTERS")
    config.addinivalue_line("markers", "devices: stands in for other hardware. Run by -m devices")
    config.addinivalue_line("markers", "long: run first, so that no worker ends alone with it")


def pytest_collection_modifyitems(items):
    items[:] = filter(_suits_its_backend, items)
    items.sort(key=lambda item: not item.get_closest_marker("long"))


def pytest_collection_finish():
    """The compilers make many objects, and each full collection would walk every framework."""
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_unconfigure():
    gc.unfreeze()  # or Triton reports its objects as leaked


def _suits_its_backend(item):
    name = item.callspec.params.get("ops") if hasattr(item, "callspec") else None
    if name not in BACKENDS:
        return True
    needs = {trait for mark in item.iter_markers("needs") for trait in mark.args}
    wanted = item.get_closest_marker("adapters") or item.config.option.all_adapters
    return needs <= BACKENDS[name].traits and (wanted or name not in ADAPTERS or "torch" in needs)


@pytest.fixture(autouse=True)
def _no_earlier_plans():
    """A plan from another test would go round whatever this one patches."""
    if plans := sys.modules.get("pointbox._frameworks.torch.replay.calls"):
        plans.forget()
    if prepared := sys.modules.get("pointbox.nn._prepared"):
        prepared._PREPARED.clear()


@pytest.fixture(autouse=True, scope="session")
def _own_user_cache(tmp_path_factory):
    """Commands record their outputs there."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(params=BACKENDS)
def ops(request):
    """A `backends.Backend`."""
    backend = BACKENDS[request.param]
    backend.prepare()
    return backend


@pytest.fixture(params=[np.float32, pytest.param(np.float64, marks=pytest.mark.needs("float64"))])
def dtype(request):
    """Each type in which geometry is computed."""
    return request.param


@pytest.fixture(scope="session")
def data():
    """The folder of real scans and recorded results, which their licences keep out of here."""
    if not os.environ.get("POINTBOX_DATA"):
        pytest.skip("POINTBOX_DATA does not name the folder of real scans")
    return Path(os.environ["POINTBOX_DATA"])
