"""Runs every test that takes `ops` on each back end. Pick one with, say, ``-k interpreter``."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
from backends import BACKENDS

if "interpreter" in BACKENDS:
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it on import
# Otherwise each process that runs tests would take most of the GPU's memory for its framework.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
os.environ["OMP_WAIT_POLICY"] = "passive"  # or an idle thread spins on another test's core


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*traits): only on back ends with these TRAITS")


def pytest_collection_modifyitems(items):
    items[:] = filter(_suits_its_backend, items)


def _suits_its_backend(item):
    needs = {trait for mark in item.iter_markers("needs") for trait in mark.args}
    return not needs or needs <= BACKENDS[item.callspec.params["ops"]].traits


@pytest.fixture(autouse=True)
def _no_earlier_plans():
    """A plan from another test would go round whatever this one patches."""
    if plans := sys.modules.get("pointbox._frameworks.torch.replay.calls"):
        plans.forget()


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
