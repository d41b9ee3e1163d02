"""The commands over files: their results, and that no run loses anything."""

import csv
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from backends import has_gpu, require
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import pointbox
from pointbox import io
from pointbox.cli import _crop, _workers, main
from pointbox.cli._output import Output

DEVICES = [
    "cpu",
    "cpu:0",  # through PyTorch
    pytest.param("cuda", marks=pytest.mark.skipif(not has_gpu(), reason="no GPU")),
]
BOXES = np.array([[1, 0, 0, 6, 4, 9, 0.5], [0, 1, 0, 5, 5, 4, -1], [50, 0, 0, 1, 1, 1, 0]])
SAMPLE = "sample scans -n 20 -o out"
CROP = "crop scans --boxes labels -o out"


def cloud(seed, size=200):
    return np.random.default_rng(seed).uniform(-5, 5, (size, 4)).astype(np.float32)


def load(path):
    return np.fromfile(path, np.float32).reshape(-1, 4)


def contents(folder):
    """Each file's bytes, less the journal."""
    paths = [p for p in Path(folder).rglob("*") if p.is_file() and ".pointbox" not in p.parts]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def index(folder="out"):
    return list(csv.DictReader(Path(folder, "index.csv").read_text("utf-8").splitlines()))


def python(*arguments, **variables):
    source = str(Path(pointbox.__file__).parents[1])
    path = os.pathsep.join(filter(None, [source, os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, **variables}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working directory, with three scans and their labels."""
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["a", "b", "town/a"]):
        for kind in "scans", "labels":
            Path(kind, name).parent.mkdir(parents=True, exist_ok=True)
        cloud(seed).tofile(f"scans/{name}.bin")
        io.write_boxes(
            f"labels/{name}.csv", io.Boxes(BOXES, [0.5, 0.9, 0.1], ["Car", "Car", "Van"])
        )


@pytest.fixture
def run(capsys):
    """Runs a command line, checks its exit status, and gives all that it printed."""

    def run(line, status=0):
        got = main(line.split())
        printed = "".join(capsys.readouterr())
        assert got == status, printed
        return printed

    return run


@pytest.mark.parametrize("device", DEVICES)
def test_sample(run, device):
    Path("scans/notes.txt").write_text("not a scan")
    Path("scans/._a.bin").write_text("left by macOS")
    Path("scans/town/up").symlink_to("..")
    cloud(3, 19).tofile("scans/FEW.BIN")
    printed = run(f"{SAMPLE} --device {device}")
    assert "4 files done" in printed
    assert "FEW.BIN: kept whole, with 19 of the 20 points" in printed
    assert "\r" not in printed
    expected = {"FEW.BIN": cloud(3, 19).tobytes()}
    for seed, name in enumerate(["a.bin", "b.bin", "town/a.bin"]):
        expected[name] = cloud(seed)[furthest(cloud(seed), 20)].tobytes()
    assert contents("out") == expected


def furthest(points, count):
    picks, gaps = [0], np.inf
    while len(picks) < count:
        gaps = np.minimum(gaps, ((points[:, :3] - points[picks[-1], :3]) ** 2).sum(axis=1))
        picks.append(gaps.argmax())
    return picks


@pytest.mark.parametrize("ending", ["laz", "ply", "csv"])
def test_sampling_a_survey_keeps_millimetres_and_fields(run, ending):
    require("laspy")
    xyz = np.random.default_rng(0).uniform(0, 0.2, (60, 3)) + np.array([5e5, 5.4e6, 300])
    io.write_points("site.las", io.Cloud(xyz, {"intensity": np.arange(60)}))
    run(f"sample site.las -n 9 -o out --format {ending}")
    run(f"sample site.las -n 9 -o one/small.{ending}")
    assert contents("one") == {f"small.{ending}": contents("out")[f"site.{ending}"]}
    got = io.read_points(f"out/site.{ending}")
    assert got.fields["intensity"].tolist() == furthest(xyz, 9)
    assert_allclose(got.xyz, xyz[furthest(xyz, 9)], rtol=0, atol=1e-6)


@pytest.mark.parametrize("device", DEVICES)
def test_crop(run, device):
    run(f"{CROP} --device {device}")
    run(f"crop scans/a.bin --boxes labels/a.csv --relative -o centred --device {device}")
    rows = index()
    assert sorted(contents("out")) == sorted(["index.csv", *(row["file"] for row in rows)])
    assert [row["file"] for row in rows[5:7]] == ["b_2_Van.bin", "town/a_0_Car.bin"]
    assert len(rows) == 9
    for row in rows:
        points, box = load(Path("scans", row["scan"])), BOXES[int(row["box"])]
        assert [float(row[name]) for name in ("x", "y", "z", "dx", "dy", "dz", "yaw")] == [*box]
        x, y, z = (points[:, :3] - box[:3]).T
        turned = (x + 1j * y) * np.exp(-1j * box[6])
        inside = points[(abs(np.stack([turned.real, turned.imag, z], 1)) < box[3:6] / 2).all(1)]
        assert_array_equal(load(Path("out", row["file"])), inside)
        assert int(row["points"]) == len(inside)
        if row["scan"] == "a.bin":
            assert_allclose(load(Path("centred", row["file"])), inside - [*box[:3], 0], atol=1e-6)


def test_crop_with_boxes_that_outgrow_their_room(run, monkeypatch):
    monkeypatch.setattr(_crop, "_SLOTS", 1)  # so that they go in several steps
    sizes = np.random.default_rng(0).permutation(np.linspace(0.1, 11, 30))
    io.write_boxes("nested.npy", np.outer(sizes, [0, 0, 0, 1, 1, 1, 0]))
    run("crop scans/a.bin --boxes nested.npy -o out")
    for row, size in zip(index(), sizes, strict=True):
        inside = abs(cloud(0)[:, :3]).max(axis=1) < size / 2
        assert_array_equal(load(Path("out", row["file"])), cloud(0)[inside])


@pytest.mark.parametrize("ending", ["bin", "npy", "ply", "pcd", "laz", "csv", "xyz", "pts"])
def test_sampling_what_crop_wrote(run, ending):
    run(f"{CROP} --format {ending}")
    assert "9 files done, in" in run("sample out -n 5 -o small")
    assert "9 files done, in" in run("sample small -n 2 -o smaller --format npy")
    assert [len(np.load(f"smaller/a_{name}.npy")) for name in ("0_Car", "2_Van")] == [2, 0]


def test_a_link_to_itself_fails_at_most_itself(run):
    Path("scans/loop").symlink_to("loop")
    assert "3 files done" in run(SAMPLE)
    Path("scans/loop.bin").symlink_to("loop.bin")
    assert "3 done before, 1 failed" in run(SAMPLE, 1)


def test_a_drive_of_tracking_labels_is_taken_frame_by_frame(run):
    Path("calib.txt").write_text("R_rect 1 0 0 0 1 0 0 0 1\nTr_velo_cam 0 -1 0 0 0 0 -1 0 1 0 0 0")
    rows = [f"{frame} 5 Car 0 0 0 1 2 3 4 2 2 4 0 1 0 0 0.5\n" for frame in (0, 1, 1, 2)]
    Path("drive.txt").write_text("".join(rows))
    options = "--boxes drive.txt --calibration calib.txt -o out"
    assert "holds several frames" in run(f"crop scans/a.bin {options}", 1)
    Path("scans/a.bin").rename("000001.bin")
    run(f"crop 000001.bin {options}")
    assert len(index()) == 2
    run("nms drive.txt --calibration calib.txt --iou-threshold 0.5 -o kept.csv")
    assert io.read_boxes("kept.csv").fields["frame"].tolist() == [0, 1, 2]


def test_crop_with_the_boxes_beside_the_scans(run):
    run(CROP)
    shutil.copytree("labels", "scans", dirs_exist_ok=True)
    assert "3 files done" in run("crop scans --boxes scans -o beside")
    assert contents("beside") == contents("out")


def test_crop_real_scans(run, data):
    scans = Path(shutil.copytree(data / "scans", "kitti", ignore=shutil.ignore_patterns("[ns]*")))
    run(f"crop {scans} --boxes {scans} --calibration {scans} -o out")
    rows = index()
    assert [row["label"] for row in rows[:3]] == ["Truck", "Car", "Cyclist"]
    assert all(int(row["points"]) for row in rows[:3])
    assert [int(row["points"]) for row in rows[3:]] == [1325, 1900, 881, 659, 55, 162]


def test_a_label_is_neither_a_path_nor_a_formula(run):
    labels = ["../../up", "/root", "=cmd|' /C calc'!A0", "@x", "-2+3", "..", "a\\b:c", "車" * 300]
    io.write_boxes("odd.csv", io.Boxes(BOXES[[0] * len(labels)], labels=labels))
    Path("scans/a.bin").rename("=a.bin")
    before = contents(".")
    run("crop =a.bin --boxes odd.csv -o out")
    assert {Path(name).parent for name in contents(".").keys() - before} == {Path("out")}
    assert [row["label"].removeprefix("'") for row in index()] == labels
    assert not [r for r in index() for key in ("file", "scan", "label") if r[key][0] in "=+-@"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ("", "bcd"),
        ("--ignore-labels", "bd"),
        ("--max-keep 1", "b"),
        ("--iou 3d", "bcad"),
        ("--format npy", "bcd"),
    ],
)
def test_nms(run, device, options, kept):
    Path("found").mkdir()
    Path("found/none.csv").write_text("x,y,z,dx,dy,dz,yaw,score\n")
    Path("found/scene.csv").write_text(
        "id;Score;Label;x;y;z;dx;dy;dz;yaw\n"
        "a;0,5;car;0;0;9;4;2;2;0\nb;0,9;car;0,2;0;0;4;2;2;0,1\n"
        "c;0,7;van;0;0;0;4;2;2;0\nd;0,1;car;9;0;0;4;2;2;0\n"
    )
    run(f"nms found --iou-threshold 0.5 -o out --device {device} {options}")
    none, scene = map(io.read_boxes, sorted(Path("out").glob("[ns]*")))
    assert (len(none), "".join(scene.fields["id"])) == (0, kept)
    assert (scene.scores[0], scene.labels[0], scene.boxes[0, 0]) == (0.9, "car", 0.2)


def test_show(run):
    io.write_boxes("odd.csv", io.Boxes(BOXES[[0, 1, 2, 2, 2]], labels=["$a^$", "_b", *"cde"]))
    run("show scans/a.bin --boxes odd.csv -o view.PNG")
    pixels = np.asarray(Image.open("view.PNG").convert("RGB"))[:-100]  # less the legend
    for colour in (0x5C, 0xF2, 0xA0), (0xF2, 0x55, 0x8C), (0xFF, 0xD4, 0x3B):
        assert (pixels == colour).all(axis=-1).sum() > 20
    cloud(0, 1).tofile("one.bin")
    run("show one.bin -o view.svg")
    assert "<svg" in Path("view.svg").read_text("utf-8")


def test_bad_files_are_reported_and_the_others_done(run):
    Path("scans/cut.bin").write_bytes(bytes(20))
    Path("scans/empty.npy").touch()
    np.full(8, np.nan, np.float32).tofile("scans/void.bin")
    printed = run("sample scans gone.bin -n 20 -o out", 1)
    for cause in "cut.bin: its 20 bytes", "empty.npy: it is empty", "void.bin: it holds no finite":
        assert f"failed: scans/{cause}" in printed
    assert "failed: gone.bin: No such file" in printed
    assert "3 files done, 4 failed" in printed
    assert sorted(contents("out")) == ["a.bin", "b.bin", "town/a.bin"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("sample scans -n 5 -o scans --overwrite", "is an input folder"),
        ("sample scans/a.bin -n 5 -o scans --overwrite", "is an input, and would be lost"),
        ("sample scans/a.bin -n 5 -o link --overwrite", "is an input, and would be lost"),
        ("sample scans/a.bin -n 5 -o link/a.bin", "is an input, and would be lost"),
        ("sample scans/a.bin scans/town/a.bin -n 5 -o out", "would share the output a.bin"),
        ("sample scans/a.bin labels/a.csv -n 5 -o out --format npy", "would share the output"),
        ("crop scans/a.bin labels/a.csv --boxes labels/b.csv -o out", "would share the output"),
        ("sample scans/a.bin -n 5 -o scans/town", "exists. Give -o another folder"),
        ("sample scans -n 5 -o out.bin", "need a folder"),
        ("sample scans/a.bin -n 5 -o out.bin --format npy", "does not end in .npy"),
        ("sample scans/a.bin -n 5 -o link/a.bin/out", "Not a directory"),
        ("sample nothing -n 5 -o out", "holds no file that ends in .bin"),
        ("sample scans -n 5 -o out --device abacus", "cannot use the device"),
        ("crop scans --boxes lables -o out", "lables: No such file"),
        ("crop scans --boxes nothing -o out", "has no town/a that ends in"),
        ("crop scans --boxes labels -o link/a.bin", "needs a folder"),
        ("nms labels --iou-threshold 50 -o out", "from 0 to 1"),
        ("nms bare.npy --iou-threshold 0.5 -o out", "has no scores"),
        ("nms scans/a.bin --iou-threshold 0.5 -o out", "must end in one of .csv"),
        ("show scans -o view.png", "is a folder"),
    ],
)
def test_a_refusal_changes_no_file(run, line, cause):
    Path("link").symlink_to("scans")
    Path("nothing").mkdir()
    np.save("bare.npy", BOXES)
    before = contents(".")
    assert cause in run(line, 1)
    assert contents(".") == before


def test_a_rerun_does_only_what_is_missing_or_changed(run):
    command = "sample scans -n 20 -o scans/out"  # its outputs must not become inputs
    run(command)
    assert "0 files done, 3 done before" in run(command)
    cloud(9).tofile("scans/a.bin")
    Path("scans/out/b.bin").unlink()
    assert "2 files done, 1 done before" in run(command)
    assert_array_equal(load("scans/out/a.bin"), cloud(9)[furthest(cloud(9), 20)])
    assert len(load("scans/out/b.bin")) == 20
    Path("scans/a.bin").write_bytes(b"now broken")
    Path("scans/out/b.bin").write_bytes(b"edited")
    before = contents("scans/out")
    printed = run(command, 1)
    assert printed.count("Its earlier output is kept") == 2
    assert "b.bin has changed since it was written" in printed
    assert contents("scans/out") == before


def test_other_options_or_inputs_never_pass_for_the_same(run):
    run(SAMPLE)
    Path("out/mine.txt").write_text("keep")
    before = contents("out")
    assert "results of Sample(count=20" in run("sample scans -n 5 -o out", 1)
    assert "was made from" in run("sample scans/town -n 20 -o out", 1)
    assert "is an input" in run("sample out/a.bin -n 5 -o out --format npy --overwrite", 1)
    assert contents("out") == before
    run("sample scans/a.bin -n 5 -o out --format npy --overwrite")
    assert sorted(contents("out")) == ["a.npy", "mine.txt"]
    assert np.load("out/a.npy").shape == (5, 4)


def test_new_labels_replace_a_scans_crops(run):
    run(CROP)
    io.write_boxes("labels/b.csv", io.Boxes(BOXES[:1], labels=["Bus"]))
    assert "1 file done, 2 done before" in run(CROP)
    run("crop scans --boxes labels -o fresh")
    assert contents("out") == contents("fresh")


def test_crop_spares_a_file_in_its_way(run):
    Path("out").mkdir()
    Path("out/b_1_Car.bin").write_text("mine")
    assert "b_1_Car.bin exists" in run(CROP, 1)
    assert [name for name in contents("out") if name.startswith("b")] == ["b_1_Car.bin"]
    assert Path("out/b_1_Car.bin").read_text() == "mine"
    assert {row["scan"] for row in index()} == {"a.bin", "town/a.bin"}


def test_two_jobs_do_not_share_a_folder(run):
    other = Output(Path("out"), overwrite=False, is_input=lambda _: False)
    assert "another job is writing" in run(SAMPLE, 1)
    other.close()
    run(SAMPLE)


# Signals itself on moving its fifth output into place: the second of a scan's three.
STOPPED = """
import itertools, os, signal, sys
from pointbox.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)  # it may be inherited as ignored
moves, move = itertools.count(1), os.replace
def replace(*paths):
    if next(moves) == 5:
        os.kill(os.getpid(), int(sys.argv[1]))
    move(*paths)
os.replace = replace
sys.exit(main(sys.argv[2:]))
"""


@pytest.mark.parametrize(("sign", "status"), [("SIGKILL", -9), ("SIGINT", 130)])
def test_the_same_command_finishes_a_stopped_job(run, sign, status):
    run("crop scans --boxes labels -o whole")
    stopped = python("-c", STOPPED, int(getattr(signal, sign)), *CROP.split())
    assert (stopped.returncode, stopped.stderr) == (status, "")
    assert len(contents("out")) == 4
    assert contents("out").items() < contents("whole").items()
    assert "2 files done, 1 done before" in run(CROP)
    assert contents("out") == contents("whole")
    assert os.listdir("out/.pointbox") == ["journal.sqlite"]


# Its work never ends, and is deaf to signals, as a long kernel is.
BUSY = """
import os, signal, threading
from pointbox.cli import _sample, main
signal.signal(signal.SIGINT, signal.default_int_handler)  # it may be inherited as ignored
def endless(*arguments):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    os.kill(os.getpid(), signal.SIGINT) if first.acquire(blocking=False) else None
    threading.Event().wait()
first, _sample.compute = threading.Lock(), endless
raise SystemExit(main())
"""


@pytest.mark.parametrize("line", [SAMPLE, "sample scans/a.bin -n 20 -o out/a.bin"])
def test_ctrl_c_does_not_wait_for_running_files(line):
    stopped = python("-c", BUSY, *line.split())
    assert (stopped.returncode, stopped.stderr, contents("out")) == (130, "", {})


def test_processes_give_the_same_bytes(run, monkeypatch):
    run("sample scans -n 20 -o threads")
    monkeypatch.setattr(_workers, "WORTH_PROCESSES_S", 0)
    monkeypatch.setattr(_workers, "get_num_threads", lambda: 2)
    monkeypatch.setattr(_workers, "ThreadPoolExecutor", None)
    run(SAMPLE)
    assert contents("out") == contents("threads")


def test_a_terminal_gets_a_bar(run, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert " 0/3 [" in run(SAMPLE)


@pytest.fixture
def ray_environment():
    """Keeps Ray's files apart. Its sockets need a short path."""
    if not find_spec("ray"):  # importing it here would fix its choice of address
        require("ray")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        yield {"RAY_TMPDIR": scratch, "RAY_AUTH_TOKEN": os.urandom(32).hex()}


def test_two_ray_nodes_survive_a_killed_worker(run, ray_environment):
    for seed in range(3, 24):
        cloud(seed).tofile(f"scans/{seed}.bin")
    run("sample scans -n 20 -o here")
    done = python(
        Path(__file__).parents[1] / "support/ray_cluster.py", *SAMPLE.split(), **ray_environment
    )
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout.splitlines()[-1])
    assert report == {"status": 0, "nodes": ["127.0.0.1"] * 2, "killed": 1, "dashboards": []}
    assert contents("out") == contents("here")


def test_a_local_ray_reports_a_bad_file(run, ray_environment):
    Path("scans/b.bin").write_bytes(b"cut")
    run("crop scans --boxes labels -o here", 1)
    done = python("-m", "pointbox", *CROP.split(), "--ray", **ray_environment)
    assert done.returncode == 1
    assert "failed: scans/b.bin: its 3 bytes" in done.stderr
    assert contents("out") == contents("here")


def test_ray_refusals(run, ray_environment, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "cannot reach Ray" in run(f"{SAMPLE} --ray 127.0.0.1:{deaf.getsockname()[1]}", 1)
    assert "takes HOST:PORT" in run(f"{SAMPLE} --ray scans", 1)
    monkeypatch.setitem(sys.modules, "ray", None)
    assert "`ray` extra" in run(f"{SAMPLE} --ray", 1)
