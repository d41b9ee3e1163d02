"""Old libraries and old cards get one line that names the cause."""

import re
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest
from backends import require

import pointbox
from pointbox._core import versions
from pointbox.cli import _ray, main


@pytest.mark.parametrize("version", ["2.4.0", "2.4.0a0+f70bd71.nv24.06", "2.10.0+cu128", "3.0"])
def test_builds_and_previews_of_a_supported_version_pass(version):
    assert versions.shortfall("torch", version) is None


def test_the_extras_ask_for_the_same_versions():
    project = (Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8")
    extras = dict(re.findall(r'^(\w+) = \[\s*"\1>=([\d.]+)"', project, re.MULTILINE))
    assert {**extras, "triton": "3.4"} == versions.OLDEST


@pytest.mark.parametrize(
    ("name", "old", "adapter"),
    [
        ("torch", "2.3.1", "torch.state"),
        ("jax", "0.7.1", "jax"),
        ("tensorflow", "2.19.0", "tensorflow"),
    ],
)
def test_an_old_framework_is_refused(monkeypatch, name, old, adapter):
    monkeypatch.setattr(require(name), "__version__", old)
    monkeypatch.delitem(sys.modules, f"pointbox._frameworks.{adapter}", raising=False)
    with pytest.raises(ImportError, match=rf"^pointbox needs {name} .* this is {old}\.$"):
        import_module(f"pointbox._frameworks.{adapter}")


def test_an_old_ray_is_refused(monkeypatch):
    monkeypatch.setattr(_ray, "find_spec", lambda name: True)
    monkeypatch.setattr(_ray, "metadata", SimpleNamespace(version=lambda name: "2.48.0"))
    with pytest.raises(_ray.UserError, match=r"needs ray 2\.49 or newer, and this is 2\.48\.0"):
        _ray.check_ray(_ray.LOCAL, "cpu")


def test_a_ray_without_the_private_names_is_never_started(monkeypatch):
    ray = ModuleType("ray")
    ray.__version__, ray.init = "9.0.0", pytest.fail
    monkeypatch.setitem(sys.modules, "ray", ray)
    with pytest.raises(_ray.UserError, match=r"ray 9\.0\.0 lacks\. It supports ray 2\.49 to"):
        _ray._connect(_ray.LOCAL)


@pytest.mark.parametrize(
    ("card", "triton", "cause"),
    [((6, 1), "3.6.0", "this is sm_61"), ((8, 0), "3.3.1", "Upgrade to PyTorch 2.8")],
)
def test_an_old_card_or_triton_warns_once_and_gets_portable_code(
    monkeypatch, request, card, triton, cause
):
    monkeypatch.setattr(require("triton"), "__version__", triton)
    monkeypatch.setattr(require("torch").cuda, "get_device_capability", lambda gpu: card)
    execution = import_module("pointbox._frameworks.torch.execution")
    execution._triton_works.cache_clear()
    request.addfinalizer(execution._triton_works.cache_clear)
    tensor = SimpleNamespace(is_cuda=True, is_cpu=False, get_device=lambda: 0)
    with pytest.warns(RuntimeWarning, match=cause) as caught:
        chosen = [execution.backend_of(tensor) for _ in range(2)]
    assert (chosen, len(caught)) == (["portable", "portable"], 1)


def test_the_version_is_printed(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"pointbox {pointbox.__version__}\n"
