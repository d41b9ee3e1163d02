"""No command, and no writer, loses a file or lets others at it."""

import errno
import os
from pathlib import Path

import numpy as np
import pytest

from pointbox import io
from pointbox.cli import main

BOXES = io.Boxes([[0, 0, 0, 9, 9, 9, 0]], [0.5], ["Car"])
NAMED = {
    "sample in/a.bin -n 5 -o": "out.bin",
    "nms boxes.csv --iou-threshold 0.5 -o": "out.csv",
    "score boxes.csv --labels boxes.csv -o": "out.csv",
    "score boxes.csv --labels boxes.csv --picture": "out.svg",
    "show in/a.bin -o": "out.svg",
}
JOB = "sample in -n 5 -o out"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for name in "ab":
        np.random.default_rng(0).random((20, 4), np.float32).tofile(f"in/{name}.bin")
    io.write_boxes("boxes.csv", BOXES)


def run(line):
    return main(line.split())


@pytest.mark.parametrize("command", NAMED)
def test_a_named_output_replaces_only_its_own_unedited_file(command, capsys):
    path = Path(NAMED[command])
    for _ in "a stranger", "edited":
        path.write_text("a week's work")
        assert run(f"{command} {path}") == 1
        assert "--overwrite" in capsys.readouterr().err
        assert path.read_text() == "a week's work"
        assert run(f"{command} {path} --overwrite") == 0
    assert run(f"{command} {path}") == 0


def test_the_demo_spares_a_picture():
    Path("view.png").write_text("mine")
    assert (run("demo --picture view.png"), Path("view.png").read_text()) == (1, "mine")


@pytest.mark.parametrize("name", ["a_0_Car.bin", "index.csv"])
def test_an_edited_crop_is_kept(name):
    command = "crop in --boxes boxes.csv -o out"
    assert run(command) == 0
    Path("out", name).write_text("edited")
    io.write_boxes("boxes.csv", BOXES[:0])
    assert (run(command), Path("out", name).read_text()) == (1, "edited")
    assert (run(f"{command} --overwrite"), sorted(os.listdir("out"))) == (
        0,
        [".pointbox", "index.csv"],
    )


def test_results_of_other_options_go_only_once_the_job_has_succeeded():
    assert run(JOB) == 0
    good, before = Path("in/b.bin").read_bytes(), Path("out/b.bin").read_bytes()
    Path("in/b.bin").write_bytes(b"cut")
    assert run(f"{JOB} --format npy --overwrite") == 1
    assert Path("out/b.bin").read_bytes() == before
    Path("in/b.bin").write_bytes(good)
    assert run(f"{JOB} --format npy") == 0
    assert sorted(os.listdir("out")) == [".pointbox", "a.npy", "b.npy"]


def test_a_job_stopped_before_it_replaced_an_output_finishes(monkeypatch):
    assert run(JOB) == 0
    np.ones((9, 4), np.float32).tofile("in/a.bin")

    def interrupt(*paths):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", interrupt)
        assert run(JOB) == 130
    assert run(JOB) == 0
    assert (np.fromfile("out/a.bin", np.float32) == 1).all()


WRITERS = {
    "function": lambda: io.write_points("out/a.bin", np.ones((5, 4))),
    "file": lambda: run("sample in/a.bin -n 5 -o out/a.bin --overwrite"),
    "job": lambda: run(f"{JOB} --overwrite"),
}


@pytest.mark.skipif(os.name != "posix", reason="no permissions")
@pytest.mark.parametrize("other_disk", [False, True])
@pytest.mark.parametrize("writer", WRITERS)
def test_a_rewrite_is_flushed_and_keeps_links_and_permissions(writer, other_disk, monkeypatch):
    assert run("sample in -n 9 -o out") == 0
    Path("out/a.bin").rename("private.bin").chmod(0o600)
    Path("out/a.bin").symlink_to("../private.bin")
    flushed, flush, move = set(), os.fsync, os.replace

    def replace(draft, target):
        assert os.stat(draft).st_ino in flushed
        if other_disk and "drafts" in str(draft) and target.name == "private.bin":
            raise OSError(errno.EXDEV, "")
        move(draft, target)

    monkeypatch.setattr(os, "fsync", lambda file: (flushed.add(os.fstat(file).st_ino), flush(file)))
    monkeypatch.setattr(os, "replace", replace)
    assert not WRITERS[writer]()
    status = Path("private.bin").stat()
    assert (Path("out/a.bin").is_symlink(), status.st_size, status.st_mode & 0o777) == (
        True,
        80,
        0o600,
    )
    assert writer != "job" or run(JOB) == 0


def test_velocities_are_no_scores_in_any_command(capsys):
    np.save("moving.npy", [[0, 0, 0, 9, 9, 9, 0, -7.5, 0]])
    Path("found.txt").write_text("0 0 0 9 9 9 0 2 0.5\n")
    box = "x,y,z,dx,dy,dz,yaw"
    for command, option in {
        "crop in --boxes moving.npy -o out": f"--box-columns {box},vx,vy",
        "score boxes.csv --labels moving.npy": f"--label-columns {box} vx vy",
        "nms found.txt --iou-threshold 0.5 -o kept.csv": f"--columns {box},label,score",
    }.items():
        assert run(command) == 1
        assert f"with {option.split()[0]} " in capsys.readouterr().err
        assert run(f"{command} {option}") == 0
    assert Path("out/a_0_box.bin").exists()
    assert io.read_boxes("kept.csv").labels.tolist() == [2]
