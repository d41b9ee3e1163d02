"""Where pointbox's kernels cannot run, a client keeps its own. The machine here is made up."""

import os
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-in tools are scripts")

SCRIPT = """
import sys, warnings, torch
from pointbox.compat._activation.switch import install
install("toy_hooks", named=True)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    import toy.wrapper, toy._other, whole
print(toy._ext.sqrt(4), toy._other.sqrt(4), toy.wrapper.floor(1.5), whole.__version__)
print(*[each.message for each in caught], sep="\\n")
"""
SERVED, COMPILED = "2.0 2.0 1 2.0", "own own own 1.0"


@pytest.fixture
def machine(write, python, tmp_path, monkeypatch):
    write(
        "toy_hooks.py",
        """
        from pointbox.compat._activation.importing import Hooks, Package, copy_from
        HOOKS = Hooks(
            patches={"toy.wrapper": copy_from("math", "floor")},
            stand_ins=dict.fromkeys(["toy._ext", "toy._other"], copy_from("math", "sqrt")),
            packages=[Package("whole", "2.0", {})],
        )
        """,
    )
    write("toy/__init__.py")
    write("toy/wrapper.py", "from . import _ext\ndef floor(x): return 'own'")
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CC", "cc")

    def machine(triton="3.4.0", card="8.0", torch="2.8.0", gpus=1, compiled=True):
        write("triton.py", f"__version__ = {triton!r}" if triton else "raise ImportError('gone')")
        write("torch.py", f"__version__ = {torch!r}\nclass cuda: device_count = lambda: {gpus}")
        write("nvidia-smi", f"#!/bin/sh\necho {card}")
        (tmp_path / "nvidia-smi").chmod(0o755)
        if compiled:
            write("whole.py", "__version__ = '1.0'")
            for name in ("_ext", "_other"):
                write(f"toy/{name}.py", "def sqrt(x): return 'own'")
        return python("-c", SCRIPT).splitlines()

    return machine


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"triton": "3.0.0"}, "needs triton 3.4 or newer, and this is 3.0.0. Upgrade to PyTorch"),
        ({"triton": None}, "Triton does not load: gone. Install it"),
        ({"card": "6.1"}, "this is sm_61"),
        ({"torch": "2.1.2+cu118", "gpus": 0}, "needs torch 2.4 or newer"),
    ],
)
def test_compiled_kernels_stay_with_one_warning(machine, fault, cause):
    results, warning = machine(**fault)
    assert results == COMPILED
    assert cause in warning


@pytest.mark.parametrize(
    "state", [{}, {"card": "12.0"}, {"triton": None, "gpus": 0}, {"card": "6.1", "compiled": False}]
)
def test_otherwise_they_are_served(machine, state):
    assert machine(**state) == [SERVED]
