"""Made-up clients, in a folder and a process of their own, and the devices of the drop-ins."""

import os
import subprocess
import sys
import textwrap
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
from backends import BACKENDS, require

import pointbox


@pytest.fixture
def write(tmp_path):
    def write(name, text=""):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(text), "utf-8")

    write("pcdet/__init__.py", "from .version import __version__")
    write("pcdet/ops/bev_pool/__init__.py")
    return write


@pytest.fixture
def python(tmp_path, write):
    def python(*arguments, status=0):
        paths = [tmp_path, Path(pointbox.__file__).parents[1], os.environ.get("PYTHONPATH", "")]
        env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return (done.stderr if status else done.stdout).strip()

    return python


@pytest.fixture(params=["cpu", *(name for name in ("cuda", "interpreter") if name in BACKENDS)])
def tensor(request):
    """Makes tensors. In the interpreter, the drop-ins' conversions run their GPU kernels too."""
    torch = require("torch")
    if request.param != "interpreter":
        yield partial(torch.tensor, device=request.param)
        return
    BACKENDS["interpreter"].prepare()
    with BACKENDS["interpreter"].context(), mock.patch("pointbox.compat._shared.copies.RECORDER"):
        yield torch.tensor
