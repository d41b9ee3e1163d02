"""What only a real GPU shows: streams, waiting, launch limits and memory."""

import contextlib
import sys
import warnings

import numpy as np
import oracles
import pytest
from backends import fields, has_gpu
from calls import ONE_FOR_EACH_KERNEL, arguments, arrays_of, changed
from numpy.testing import assert_array_equal
from scenes import city, features, proposals, scan, street

import pointbox

if not has_gpu():
    pytest.skip("PyTorch finds no GPU", allow_module_level=True)

import torch

from pointbox._frameworks.torch import execution

every_kernel = pytest.mark.parametrize("name", ONE_FOR_EACH_KERNEL)
both_sizes = pytest.mark.parametrize("sizes", [(24, 6), (4800, 320)], ids=["small", "large"])


def cuda(values):
    return torch.tensor(values, device="cuda")


def run(name, given):
    return fields(getattr(pointbox, name)(**given))


def assert_equal(got, wanted):
    for array, other in zip(got, wanted, strict=True):
        torch.testing.assert_close(array, other, rtol=0, atol=0, check_device=False)


@contextlib.contextmanager
def no_waiting():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch calls this mode a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def working_memory(function, *given):
    """A call's results, and the most that it allocates besides them."""
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    results = fields(function(*given))
    return results, torch.cuda.max_memory_allocated() - before - sum(r.nbytes for r in results)


def test_cuda_tensors_get_the_triton_kernels():
    assert execution.backend_of(cuda([0.0])) == "gpu"


@every_kernel
@both_sizes
def test_cuda_side_stream_is_honoured(name, sizes):
    """The inputs are zero until a long kernel ends, so a launch on any other stream reads zeros."""
    given = arguments(name, *sizes)
    ready = changed(given, cuda)
    wanted = run(name, ready)
    late = changed(given, lambda values: cuda(values * 0))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        run(name, late)  # a stream's first allocations may wait for the device
        torch.cuda._sleep(300_000_000)
        for key in arrays_of(given):
            late[key].copy_(ready[key])
        got = [array.clone() for array in run(name, late)]
    torch.cuda.synchronize()
    assert_equal(got, wanted)


@every_kernel
@both_sizes
@pytest.mark.parametrize("integers", [cuda, np.ndarray.tolist, np.int32], ids=["gpu", "list", "np"])
def test_cuda_calls_do_not_wait(name, sizes, integers):
    given = changed(changed(arguments(name, *sizes), cuda, "f"), integers, "i")
    wanted = run(name, given)
    with no_waiting():
        got = run(name, given)
    assert_equal(got, wanted)


def test_cuda_pooling_gradient_does_not_wait():
    given = changed(arguments("roipoint_pool3d"), cuda)
    values = given["features"].requires_grad_()
    with no_waiting():
        pooled, empty, _ = run("roipoint_pool3d", given)
        pooled.sum().backward()
    assert values.grad.sum() == (~empty).sum() * given["num_samples"] * values.shape[2]


def test_cuda_padded_suppression_can_be_captured():
    given = arguments("nms3d_padded", 24, 320)
    static = changed(given, cuda)
    run("nms3d_padded", static)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = run("nms3d_padded", static)
    for _ in range(2):
        static["scores"].neg_()
        graph.replay()
        assert_equal(got, run("nms3d_padded", static))


@every_kernel
def test_cuda_runs_are_identical(name):
    given = changed(arguments(name, 4800, 320), cuda)
    wanted = run(name, given)
    for _ in range(20):
        assert_equal(run(name, given), wanted)


def test_cuda_sampling_on_several_streams_at_once():
    """Kernels whose blocks wait for each other must not hang when they share the GPU."""
    points = scan(40_000)
    cloud, streams, results = cuda(points), [torch.cuda.Stream() for _ in range(4)], []
    torch.cuda.synchronize()
    for stream in streams * 3:
        with torch.cuda.stream(stream):
            results.append(pointbox.furthest_point_sample(cloud, 1000))
    torch.cuda.synchronize()
    assert_array_equal(torch.stack(results).cpu(), [oracles.sample(points, 1000)[0]] * 12)


@every_kernel
def test_cuda_new_sizes_compile_nothing(name, monkeypatch):
    """These sizes share their block sizes, and differ in what Triton would specialise on.

    `Kernel` would reuse its first kernel whatever Triton made of them, so every launch must go
    through Triton.
    """
    from triton import knobs

    from pointbox._runtime.gpu.jit import Kernel

    def launch(kernel, programs, *given, **options):
        kernel._launch_through_triton(programs, given, options)
        launched.append(kernel)

    launched, compiled = [], []
    monkeypatch.setattr(Kernel, "__call__", launch)
    monkeypatch.setattr("pointbox._frameworks.torch.replay.calls.call", lambda f, a, k: f(*a, **k))
    run(name, changed(arguments(name, 4801, 321), cuda))
    monkeypatch.setattr(
        knobs.runtime, "jit_post_compile_hook", lambda **call: compiled.append(call["repr"])
    )
    launched.clear()
    for sizes in [(4800, 320), (4896, 337), (4999, 350)]:
        run(name, changed(arguments(name, *sizes), cuda))
    assert launched
    assert compiled == []


@every_kernel
def test_cuda_batches_above_65535(name):
    def repeated(tensor):
        return torch.tile(tensor, (33_000, *[1] * (tensor.ndim - 1)))

    given = arguments(name)
    wanted = map(repeated, run(name, changed(given, cuda)))
    assert_equal(run(name, changed(given, lambda values: repeated(cuda(values)))), wanted)


def test_cuda_more_than_65535_blocks_of_rows():
    points, boxes = map(cuda, street(100, 10))
    many = boxes.tile(450_000, 1)
    for function, turned in [
        (lambda rows: pointbox.boxes_iou_bev(rows, boxes), False),
        (lambda rows: pointbox.boxes_iou_bev(boxes, rows), True),
        (lambda rows: pointbox.points_in_boxes_all(points[:9], rows), True),
        (lambda rows: pointbox.roipoint_pool3d(points, None, rows, 2).pooled.flatten(1), False),
    ]:
        got, wanted = function(many), function(boxes)
        assert_repeats(*((got.T, wanted.T) if turned else (got, wanted)))


def assert_repeats(got, part):
    """`got` starts and ends with `part`. Other block positions may round it differently."""
    for rows in (got[: len(part)], got[-len(part) :]):
        torch.testing.assert_close(rows, part)


def test_cuda_results_of_more_than_2_to_the_31_elements():
    if torch.cuda.mem_get_info()[0] < 12e9:
        pytest.skip("needs 12 GB of free GPU memory")
    points, boxes = map(cuda, street(1000, 100))
    wide, values = boxes.tile(10, 1), cuda(features(1000, 125, dtype=np.float16))
    for function, rows, repeats in [
        (lambda rows: pointbox.points_in_boxes_all(rows, wide), points, 2150),
        (lambda rows: pointbox.boxes_iou_bev(rows, wide), boxes, 21_500),
        (lambda rows: pointbox.roipoint_pool3d(points.half(), values, rows).pooled, boxes, 330),
    ]:
        got = function(rows.tile(repeats, 1))
        assert got.numel() > 2**31
        assert_repeats(got, function(rows))
        del got
        torch.cuda.empty_cache()


def test_cuda_pooling_builds_no_table_of_points_by_boxes():
    points, boxes = cuda(scan(200_000)), cuda(proposals(4096)[0])
    _, extra = working_memory(pointbox.roipoint_pool3d, points, None, boxes, 64)
    assert extra < len(points) * len(boxes) / 32  # a quarter of such a table in bits


def test_cuda_suppresses_200000_boxes_in_500_megabytes():
    boxes, scores, wanted = city(200)
    (got,), extra = working_memory(pointbox.nms3d, cuda(boxes), cuda(scores), 0.4)
    assert extra < 500e6
    assert_array_equal(got.cpu(), wanted)


def test_cuda_without_triton_warns_once_and_runs_the_portable_code(monkeypatch, request):
    points = scan(100)
    monkeypatch.setitem(sys.modules, "triton.runtime", None)
    execution._triton_works.cache_clear()
    request.addfinalizer(execution._triton_works.cache_clear)
    with pytest.warns(RuntimeWarning, match=r"portable.*triton\.runtime.*apt install") as caught:
        results = [pointbox.furthest_point_sample(cuda(points), 9) for _ in range(2)]
    assert sum("pointbox" in str(warning.message) for warning in caught) == 1
    for got in results:
        assert got.is_cuda
        assert_array_equal(got.cpu(), oracles.sample(points, 9)[0])


def test_cuda_and_cpu_tensors_do_not_mix():
    with pytest.raises(ValueError, match=r"`b` must be on cuda:0 like `a`, got .* on cpu"):
        pointbox.boxes_iou_bev(torch.ones(1, 7, device="cuda"), torch.ones(1, 7))


@every_kernel
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_cuda_kernels_run_on_the_inputs_device(name):
    given = arguments(name, 4800, 320)
    got = run(name, changed(given, lambda values: torch.tensor(values, device="cuda:1")))
    assert {array.device.index for array in got} == {1}
    assert_equal(got, run(name, changed(given, cuda)))
