"""The benchmark's machinery, and `warmup`. Nothing here depends on how long a call takes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pointbox
from benchmarks import report, results
from benchmarks.case import Case, Options, Peer, Target, Trial, affordable
from benchmarks.cases import sampling
from benchmarks.devices import by_name

ROOT = Path(__file__).parents[1]


def python(*arguments):
    env = os.environ | {"PYTHONPATH": str(Path(pointbox.__file__).parents[1])}
    env.pop("POINTBOX_DATA", None)
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, env=env, check=True, stdout=subprocess.PIPE).stdout


def test_a_partial_run_replaces_only_its_rows_and_is_reported(tmp_path):
    file = tmp_path / "results.jsonl"
    run = ("-m", "benchmarks", "--device", "cpu", "--seconds", 0, "--results", file, "--only")
    python(*run, "^(nms_100|overlap_100)$")
    nms, overlap = results.load(file)
    assert (nms["case"], nms["data"]) == ("nms_100", "simulated scene")
    assert overlap["peak_mb"] >= 100 * 100 * 4 / 1e6

    elsewhere = nms | {"hardware": "Other", "ms": 2, "floor": 4, "goal": 9, "against": "rival"}
    elsewhere["peers"] = {"rival": {"ms": 1, "version": "1.0"}}
    results.update(file, elsewhere)
    results.update(file, nms | {"ms": 123})
    assert results.load(file) == [nms | {"ms": 123}, overlap, elsewhere]

    assert results.verdict(elsewhere) == "MISSED"
    page = Path(shutil.copy(report.FOLDER / "performance.md", tmp_path))
    report.write(results.load(file), tmp_path)
    losses = page.read_text("utf-8").split("## Where a peer wins")[1]
    assert f"| `nms_100` | {nms['work']} | Other | 2 | rival | **0.5x** |" in losses
    tables = (tmp_path / "boxes.md").read_text("utf-8")
    assert "1 (**0.5x**)" in tables
    assert "MISSED" not in tables
    assert "rival" in page.with_suffix(".svg").read_text("utf-8")


def test_only_a_peer_that_agrees_gets_a_time():
    peers = {
        "numpy": lambda: Peer([lambda: np.arange(4)]),
        "wrong": lambda: Peer([lambda: np.zeros(4)]),
        "broken": lambda: Peer([lambda: 1 / 0]),
        "absent": lambda: __import__("not_a_package"),
        "slow": lambda: affordable(2, 1),
    }
    case = Case("count", "", lambda _: Trial(lambda: np.arange(4), cpu=peers), cpu=Target(1))
    row = case.measure(by_name("cpu"), Options(0))
    assert list(results.ratios(row)) == [row["against"]] == ["numpy"]
    notes = [peer["note"].split()[0] for peer in row["peers"].values() if "note" in peer]
    assert notes == ["disagrees", "failed:", "not", "skipped:"]


def test_sampling_may_differ_only_at_a_tie():
    cloud = np.array([[[0, 0, 0], [2, 0, 0], [-2, 0, 0], [1, 0, 0]]], np.float32)
    trial = sampling.sample(lambda: cloud, 3)(by_name("cpu"))
    assert trial.differs(trial.ours(), np.array([[0, 2, 1]])) == 0
    assert trial.differs(trial.ours(), np.array([[0, 3, 2]])) == 1


STREAM = """
import numpy as np, pointbox
from numba.core import event
from benchmarks import data

pointbox.warmup()
with event.install_recorder("numba:compiler_lock") as compiles:  # also held to load from disk
    for size in (7, 300, 5001, 70_000):
        (points,), (boxes, scores) = data.subsets(1, size, "kitti"), data.proposals(size // 20 + 1)
        pointbox.furthest_point_sample(points, size // 7)
        pointbox.roipoint_pool3d(points, points, boxes, 16)
        pointbox.points_in_boxes(points, boxes)
        pointbox.boxes_iou3d(boxes, boxes[:50])
        pointbox.nms3d(boxes, scores, 0.7)
print(len(compiles.buffer))
"""


def test_scans_of_any_size_compile_nothing_after_warmup():
    assert int(python("-c", STREAM)) == 0


def test_warmup_names_a_wrong_device():
    with pytest.raises(ValueError, match=r"`device` must be .* got 'gpu'"):
        pointbox.warmup("gpu")
