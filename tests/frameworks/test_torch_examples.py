"""The PyTorch examples run, and learn."""

import multiprocessing
import re
import runpy
from pathlib import Path

import pytest
from backends import require

torch = require("torch")

from torch_steps import python  # noqa: E402

BRIEFLY = ["examples/train_refiner.py", "--cpu", "--scans=1", "--workers=1"]


def test_a_box_is_fitted():
    names = runpy.run_path(str(Path(__file__).parents[2] / "examples/fit_box_torch.py"))
    torch.testing.assert_close(names["box"], names["target"], rtol=0, atol=0.01)


def assert_learns(report):
    first, *_, last = (float(loss) for loss in re.findall(r"loss ([\d.]+)", report))
    assert last < 0.9 * first, report


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_refiner_learns_on_two_ranks_with_forked_workers():
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    torchrun.append("--local-addr=127.0.0.1")
    assert_learns(python(*torchrun, *BRIEFLY, "--epochs=3", "--steps=20", "--start-method=fork"))


def test_refiner_learns_with_spawned_workers():
    assert_learns(python(*BRIEFLY, "--epochs=3", "--steps=20", "--start-method=spawn"))


def test_the_detector_trains_through_a_frame_with_no_objects():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/detector.py"))
    points, boxes, classes = example["street"](0, "cpu")
    model = example["Detector"]()
    before = model.head.bias.clone()
    example["train"](model, [(points[::9], boxes[:0], classes[:0])], 4)
    assert all(weights.isfinite().all() for weights in model.state_dict().values())
    assert (model.head.bias < before)[:3].all()  # it learns that nothing is there


def test_the_segmenter_learns_and_draws(tmp_path):
    require("matplotlib")
    picture = tmp_path / "classes.png"
    report = python("examples/segmenter.py", "--steps=25", "--streets=1", f"--output={picture}")
    assert float(re.search(r"ground +([\d.]+)", report)[1]) > 0.8, report
    assert picture.stat().st_size > 10_000


def test_no_example_imports_a_private_module():
    for path in (Path(__file__).parents[2] / "examples").glob("*.py"):
        assert not re.search(r"pointbox(\.\w+)*\._", path.read_text()), path.name
