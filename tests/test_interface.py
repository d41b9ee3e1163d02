"""A program, a command line or a half-done job from the last release must keep working."""

import inspect
import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any, get_args, get_origin

import interface
import numpy as np
import pytest
from backends import require
from frameworks import python

import pointbox
from pointbox.cli import main

TESTS = Path(__file__).parent
RELEASED = json.loads((TESTS / "data/interface.json").read_text("utf-8"))


@pytest.mark.parametrize("module", [name for name in RELEASED if name != "flags"])
def test_released_signatures_hold(module):
    if module.startswith("pointbox.compat."):
        require("tensorflow" if module.endswith(".tf") else "torch")
    now = interface.signatures(module)
    assert RELEASED[module].keys() - now.keys() == set()
    for name, old in RELEASED[module].items():
        assert [*interface.signature_breaks(old, now[name])] == [], name


def test_released_flags_hold():
    assert [*interface.flag_breaks(RELEASED["flags"], interface.flags())] == []


def test_released_results_unpack_as_they_did():
    assert pointbox.Ball._fields == ("indices", "count")
    assert pointbox.Kept._fields == ("keep", "count")
    assert pointbox.Nearest._fields == pointbox.Samples._fields == ("indices", "distances")
    assert pointbox.Pooled._fields == ("pooled", "empty")
    assert pointbox.PooledWithIndices._fields == ("pooled", "empty", "indices")


@pytest.mark.parametrize(
    ("function", "breaks"),
    [
        (lambda a, b=1, new=0, *, newer=0, c=2: 0, False),
        (lambda a=0, b=1, c=2: 0, False),
        (lambda a, b=1: 0, True),
        (lambda renamed, b=1, *, c=2: 0, True),
        (lambda a, new=0, b=1, *, c=2: 0, True),
        (lambda a, *, b=1, c=2: 0, True),
        (lambda a, b=5, *, c=2: 0, True),
        (lambda a, b=1, *, c=2, new: 0, True),
    ],
)
def test_additions_pass_and_breaks_do_not(function, breaks):
    old = interface.parameters(lambda a, b=1, *, c=2: 0)
    assert any(interface.signature_breaks(old, interface.parameters(function))) == breaks


@pytest.mark.parametrize(
    ("change", "breaks"),
    [
        ({"choices": ["csv", "npy", "json"]}, False),
        ({"choices": ["csv"]}, True),
        ({"default": "csv"}, True),
        ({"takes": "_StoreTrueAction 0 True"}, True),
    ],
)
def test_likewise_for_flags(change, breaks):
    old = RELEASED["flags"]
    new = {**old, "nms --format": {**old["nms --format"], **change}}
    assert any(interface.flag_breaks(old, new)) == breaks


@pytest.mark.parametrize(
    ("line", "options", "task", "output", "inputs"),
    [
        (
            "sample a.bin -n 9",
            "Sample(count=9, format=None, columns=None)",
            *("a.bin", "a.bin", ["a.bin"]),
        ),
        (
            "crop a.bin --boxes a.csv --format npy",
            "Crop(relative=False, format='npy', columns=None)",
            *("a", "a_0.npy", ["a.bin", "a.csv"]),
        ),
        (
            "nms a.csv --iou-threshold 0.3",
            "Nms(iou_threshold=0.3, iou='bev', ignore_labels=False, max_keep=None, format=None)",
            *("a.csv", "a.csv", ["a.csv"]),
        ),
    ],
    ids=["sample", "crop", "nms"],
)
def test_a_released_journal_resumes(
    tmp_path, monkeypatch, capsys, line, options, task, output, inputs
):
    monkeypatch.chdir(tmp_path)
    np.ones((20, 4), np.float32).tofile("a.bin")
    Path("a.csv").write_text("x,y,z,dx,dy,dz,yaw,score\n0,0,0,9,9,9,0,0.5\n")
    Path("out/.pointbox").mkdir(parents=True)
    Path("out", output).write_text("made before")
    stamp = "".join(f"{s.st_size} {s.st_mtime_ns} {s.st_ctime_ns};" for s in map(os.stat, inputs))
    made, source = os.stat(f"out/{output}"), os.fsencode(os.path.realpath(inputs[0]))
    with closing(sqlite3.connect("out/.pointbox/journal.sqlite")) as journal, journal:
        journal.executescript("""
            CREATE TABLE job (options TEXT);
            CREATE TABLE tasks (name BLOB PRIMARY KEY, source BLOB, stamp TEXT, rows TEXT);
            CREATE TABLE files (name BLOB PRIMARY KEY, task BLOB, stamp TEXT);
        """)
        journal.execute("INSERT INTO job VALUES (?)", [options])
        journal.execute("INSERT INTO tasks VALUES (?, ?, ?, '[]')", [task.encode(), source, stamp])
        record = [output.encode(), task.encode(), f"{made.st_size} {made.st_mtime_ns}"]
        journal.execute("INSERT INTO files VALUES (?, ?, ?)", record)
    assert main([*line.split(), "-o", "out"]) == 0
    assert "0 files done, 1 done before" in capsys.readouterr().out
    assert Path("out", output).read_text() == "made before"


def test_subpackages_load_at_their_first_use():
    python("""
        import sys, pointbox
        assert "pointbox.io" not in sys.modules and not hasattr(pointbox, "absent")
        assert callable(pointbox.io.read_points) and callable(pointbox.compat.activate)
    """)


def test_every_public_result_has_a_type():
    """`make lint` checks those types, on support/typed.py."""
    functions = filter(inspect.isfunction, (getattr(pointbox, name) for name in pointbox.__all__))
    for function in functions:
        result = inspect.signature(function).return_annotation
        assert result is not Any, function.__name__
        for kind in (get_origin(each) or each for each in (result, *get_args(result))):
            assert not hasattr(kind, "_fields") or kind.__name__ in pointbox.__all__
