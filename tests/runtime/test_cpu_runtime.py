"""The CPU kernels' threads, forks, compiles and disk cache."""

import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import pointbox
from pointbox._runtime.cpu import halves, jit, threads

PACKAGE = Path(pointbox.__file__).parent

# Prints an overlap, and whether it took a compile.
ONE_CALL = """
import pointbox
from numba.core import event
a, b = [[0, 0, 0, 4, 2, 1, 0]], [[1, 0, 0, 4, 2, 1, 0]]
with event.install_recorder("numba:compile") as compiles:
    area = pointbox.boxes_overlap_bev(a, b, aligned=True)
print(area[0], bool(compiles.buffer))
"""


def python(code, root=PACKAGE.parent, **variables):
    """Run code in a new process, without the variables given as None."""
    env = {**os.environ, "PYTHONPATH": str(root), **variables}
    env = {name: str(value) for name, value in env.items() if value is not None}
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def scene(seed, size=6000, count=300, batch=3):
    rng = np.random.default_rng(seed)
    points = rng.uniform(-10, 10, (batch, size, 5)).astype(np.float32)
    low, high = [-10, -10, -10, 1, 1, 1, -4, 0], [10, 10, 10, 6, 6, 6, 4, 1]
    return points, rng.uniform(low, high, (batch, count, 8)).astype(np.float32)


def everything(points, boxes, lengths=None):
    return [
        pointbox.furthest_point_sample(points, points.shape[1] // 4, lengths=lengths),
        *pointbox.roipoint_pool3d(points, points, boxes, 16, lengths=lengths),
        pointbox.points_in_boxes(points, boxes),
        pointbox.points_in_boxes_all(points, boxes),
        pointbox.boxes_iou3d(boxes, boxes),
        pointbox.boxes_iou_bev(boxes, boxes[:, ::-1], aligned=True),
        *pointbox.nms3d_padded(boxes, boxes[..., 2], 0.1, 50, lengths=lengths),
    ]


def same(results, expected):
    return all(np.array_equal(a, b) for a, b in zip(results, expected, strict=True))


@pytest.fixture(autouse=True)
def _default_threads(monkeypatch):
    monkeypatch.setattr(threads, "_chosen", None)
    monkeypatch.setattr(threads, "_GRAIN", 1)  # so that small inputs use the pool


def test_callers_on_several_threads_get_the_results_of_one_thread():
    scenes = [scene(seed) for seed in range(4)]
    pointbox.set_num_threads(1)
    expected = [everything(*arrays) for arrays in scenes]
    pointbox.set_num_threads(5)
    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(lambda arrays: everything(*arrays), scenes * 3))
    assert all(map(same, results, expected * 3))


@pytest.mark.parametrize("step", [1e-4, 1, 100])
def test_a_large_cloud_that_several_threads_sort(step, monkeypatch):
    monkeypatch.setattr("pointbox._geometry.cpu.forest._POINTS_PER_THREAD", 2**15)
    points = np.round(scene(0, size=100_000, batch=1)[0][0] / step)  # coarse steps make ties
    points[::7] = np.nan

    def search():
        picks = pointbox.furthest_point_sample(points, 100, lengths=99_000)
        return picks, *pointbox.knn(points, points[picks[:9]], 5)

    with pointbox.backend("portable"):
        expected = search()
    pointbox.set_num_threads(3)
    assert same(search(), expected)


def test_pooling_gradient_has_the_same_bits_on_any_threads():
    torch = pytest.importorskip("torch")
    points, boxes = map(torch.from_numpy, scene(0, batch=1))
    points.requires_grad_()
    pooled, _ = pointbox.roipoint_pool3d(points, points, boxes, 64, canonical=True)
    upstream = torch.randn(pooled.shape, generator=torch.Generator().manual_seed(0))
    gradients = []
    for count in (1, 7):
        pointbox.set_num_threads(count)
        gradients += torch.autograd.grad(pooled, points, upstream, retain_graph=True)
    assert gradients[0].any()
    assert torch.equal(*gradients)


def test_an_error_on_a_pool_thread_reaches_the_caller():
    meeting, caller = threading.Barrier(2, timeout=60), threading.current_thread()

    def work(counter):
        meeting.wait()
        if threading.current_thread() is not caller:
            raise MemoryError("no scratch")

    with pytest.raises(MemoryError, match="no scratch"):
        threads.spread(work, 2)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
def test_a_forked_child_gets_its_own_threads():
    code = """
import os, signal, threading, numpy as np, pointbox
pointbox.set_num_threads(3)
boxes = np.random.default_rng(0).uniform(1, 9, (1000, 7)).astype("f")
expected = pointbox.boxes_iou_bev(boxes, boxes)
print(threading.active_count(), flush=True)
if os.fork() == 0:
    signal.alarm(100)
    print((pointbox.boxes_iou_bev(boxes, boxes) == expected).all(), threading.active_count())
else:
    print(os.wait()[1])
"""
    assert python(code).split() == ["3", "True", "3", "0"]


def test_sizes_and_layouts_compile_nothing(monkeypatch):
    everything(*scene(0, 100, 10))
    monkeypatch.setattr(jit, "_sources", lambda: pytest.fail("built a kernel"))
    for size, count, batch in [(4, 1, 1), (65, 17, 2), (5000, 130, 1)]:
        points, boxes = scene(size, size, count, batch)
        expected = everything(points, boxes)
        for layout in (np.asfortranarray, lambda a: np.repeat(a, 2, 1)[:, ::2]):
            assert same(everything(layout(points), layout(boxes), [size + count] * batch), expected)
        points.flags.writeable = boxes.flags.writeable = False
        assert same(everything(points, boxes[..., :7]), expected)
        assert same(everything(points[..., :3], boxes)[2:], expected[2:])


@pytest.fixture
def install(tmp_path):
    """A copy of the package. A file in the way of its cache stops even root from writing there."""
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(PACKAGE, tmp_path / "pointbox", ignore=ignore)
    (tmp_path / "pointbox/__pycache__").touch()
    return tmp_path


def test_a_read_only_install_runs(install):
    nowhere = install / "pointbox/__pycache__/home"
    places = {"HOME": nowhere, "XDG_CACHE_HOME": nowhere, "NUMBA_CACHE_DIR": None}
    assert python(ONE_CALL, install, **places) == "6.0 True"
    assert not list(install.rglob("*.nbc"))


def test_a_second_process_compiles_nothing_until_a_helper_changes(install):
    places = {"HOME": install, "XDG_CACHE_HOME": install / "cache", "NUMBA_CACHE_DIR": None}
    assert python(ONE_CALL, install, **places) == "6.0 True"
    assert python(ONE_CALL, install, **places) == "6.0 False"
    with (install / "pointbox/_geometry/cpu/boxes.py").open("a") as helper:
        helper.write("MEASURES['area'] = BEV\n")
    assert python(ONE_CALL, install, **places) == "0.6 True"


def test_a_damaged_cache_file_is_compiled_again(tmp_path):
    assert python(ONE_CALL, NUMBA_CACHE_DIR=tmp_path) == "6.0 True"
    for file in tmp_path.rglob("*.nbc"):
        content = bytearray(file.read_bytes())
        content[len(content) // 2] ^= 1
        file.write_bytes(content)
    assert python(ONE_CALL, NUMBA_CACHE_DIR=tmp_path) == "6.0 True"
    assert python(ONE_CALL, NUMBA_CACHE_DIR=tmp_path) == "6.0 False"


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="no CPU affinity here")
@pytest.mark.parametrize(
    ("variable", "expected"), [("", 6), ("2", 2), ("4,2", 4), ("64", 6), ("0", 6), ("many", 6)]
)
def test_default_threads(monkeypatch, variable, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)))
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr("loky.backend.context._cpu_count_cgroup", lambda cores: cores)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert pointbox.get_num_threads() == expected
    pointbox.set_num_threads(9)
    assert pointbox.get_num_threads() == 9


@pytest.mark.skipif(sys.platform != "linux", reason="quotas are Linux's")
def test_a_containers_quota_limits_the_threads():
    code = """
import os, loky, pointbox
from unittest import mock
os.cpu_count, os.sched_getaffinity = lambda: 128, lambda _: set(range(128))
with mock.patch("os.path.exists", lambda path: path == "/sys/fs/cgroup/cpu.max"):
    with mock.patch("builtins.open", mock.mock_open(read_data="400000 100000")):
        print(pointbox.get_num_threads())
"""
    assert python(code, OMP_NUM_THREADS=None) == "4"


def test_one_thread_in_a_data_loader_worker():
    pytest.importorskip("torch")
    code = """
import pointbox, torch
options = dict(collate_fn=lambda _: pointbox.get_num_threads(), multiprocessing_context="fork")
print(*torch.utils.data.DataLoader([0], num_workers=1, **options))
"""
    assert python(code, OMP_NUM_THREADS=None) == "1"


@pytest.mark.parametrize(("n", "error"), [(0, ValueError), (5000, ValueError), (2.0, TypeError)])
def test_wrong_thread_counts(n, error):
    with pytest.raises(error, match="`n` must be"):
        pointbox.set_num_threads(n)


@jit.kernel
def _convert(source: np.ndarray, target: np.ndarray):
    for i in range(len(source)):
        target[i] = halves.narrow(halves.widen(source[i]), target)


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_half_types_convert_as_in_pytorch(name, tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(jit, "_folders", lambda: [tmp_path])
    half, bits = getattr(torch, name), np.int16 if name == "float16" else np.uint16
    every = np.arange(1 << 16).astype(bits)
    widened = np.empty(len(every), np.float32)
    _convert(every, widened)
    np.testing.assert_array_equal(widened, torch.from_numpy(every).view(half).float())

    ties = np.arange(0, 1 << 32, 1 << 12)
    values = np.concatenate([ties - 1, ties, ties + 1]).astype(np.uint32).view(np.float32)
    narrowed = np.empty(len(values), bits)
    _convert(values, narrowed)
    expected = torch.from_numpy(values).to(half).float()
    np.testing.assert_array_equal(torch.from_numpy(narrowed).view(half).float(), expected)
