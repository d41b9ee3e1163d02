"""The ``pointbox doctor`` command."""

from importlib.util import find_spec

import pytest
from backends import has_gpu, require

import pointbox
from pointbox._ops.suppression.spec import suppress_boxes
from pointbox.cli import _doctor, main


@pytest.fixture
def in_this_process(monkeypatch):
    monkeypatch.setattr(_doctor, "_examine_apart", _doctor._examine)


def test_each_framework_passes_on_each_device(in_this_process, capsys):
    installed = [name for name in _doctor._PLACES if find_spec(name)]
    assert main(["doctor"]) == 0
    text = capsys.readouterr().out
    for name in _doctor._PLACES:
        version = f" {require(name).__version__}" if name in installed else ": not installed"
        assert f"\n{name}{version}\n" in text
    assert text.count("Numba kernels") == len({*installed} - {"cupy"})
    assert text.count("self-check: passed") == text.count("back end:")
    assert ("Triton kernels" in text) == has_gpu()


def test_a_wrong_answer_fails(in_this_process, monkeypatch, capsys):
    def keep_the_first(*values):
        values[-2][...], values[-1][...] = 0, 1

    monkeypatch.setattr(suppress_boxes, "_kernels", {"cpu": keep_the_first})
    assert main(["doctor", "--framework", "numpy"]) == 1
    text, errors = capsys.readouterr()
    assert "FAILED, wrong answer from nms3d\n" in text
    assert errors == "pointbox doctor: the check failed for numpy.\n"


def test_an_error_fails(in_this_process, monkeypatch, capsys):
    monkeypatch.setattr(pointbox, "nms3d", lambda *_: 1 / 0)
    assert main(["doctor", "--framework", "numpy"]) == 1
    assert "FAILED, ZeroDivisionError" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("source", "report"),
    [("import os; os._exit(9)", "its process crashed"), ("import a_library", "a_library")],
)
def test_a_broken_framework_fails_alone(tmp_path, monkeypatch, capfd, source, report):
    (tmp_path / "cupy.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    assert main(["doctor", "--framework", "cupy", "--framework", "numpy"]) == 1
    text, errors = capfd.readouterr()
    assert report in text
    assert "self-check: passed" in text
    assert errors.endswith("the check failed for cupy.\n")
