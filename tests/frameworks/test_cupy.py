"""What is particular to CuPy. The operators themselves are tested on it through `backends`."""

import contextlib
from unittest import mock

import numpy as np
import pytest
from backends import has_gpu
from frameworks import kernels_used, python
from numpy.testing import assert_array_equal
from scenes import features, street

import pointbox
from pointbox._core.operator import Operator

cupy = pytest.importorskip("cupy", reason="CuPy is not installed")
pytestmark = pytest.mark.skipif(not has_gpu(), reason="PyTorch finds no GPU")

LATE_COPY = """
extern "C" __global__ void late_copy(const float* source, float* target, int size) {
    for (long long start = clock64(); clock64() - start < 1000000000LL;) {}  // half a second
    for (int i = threadIdx.x; i < size; i += blockDim.x) target[i] = source[i];
}
"""
STREAMS = {
    "default": contextlib.nullcontext,
    "blocking": lambda: cupy.cuda.Stream(),
    "non-blocking": lambda: cupy.cuda.Stream(non_blocking=True),
    "per-thread": lambda: cupy.cuda.Stream(ptds=True),
}


@pytest.mark.parametrize("stream", STREAMS)
def test_cuda_calls_keep_their_place_in_the_stream_and_do_not_wait(stream):
    """Sampling this many points takes a sort, several kernels and scratch memory."""
    points = street(30_000, 1)[0]
    wanted = points[pointbox.furthest_point_sample(points, 300, start=5)]
    late_copy = cupy.RawKernel(LATE_COPY, "late_copy")
    with STREAMS[stream]():
        source = cupy.array(points)
        for _ in range(2):  # the first round compiles, which takes longer than the copy
            target = cupy.zeros_like(source)
            late_copy((1,), (256,), (source, target, np.int32(source.size)))
            picks = pointbox.furthest_point_sample(target, 300, start=np.array(5))
            waited = cupy.cuda.get_current_stream().done
            got = source[picks]
            target.fill(0)
            assert_array_equal(got.get(), wanted)
        assert not waited


def test_cuda_kernels_work_on_the_arrays_own_memory():
    points, boxes = map(cupy.array, street(100, 4))
    lookup, seen = Operator.kernel, []

    def spy(operator, backend):
        def kernel(*arguments):
            seen.extend(each.data_ptr() for each in arguments if hasattr(each, "data_ptr"))
            lookup(operator, backend)(*arguments)

        return kernel

    with mock.patch.object(Operator, "kernel", spy), kernels_used() as used:
        got = pointbox.points_in_boxes(points[1::2], boxes)
    assert used == ["gpu"]
    assert seen == [array.data.ptr for array in (points[1::2], boxes, got)]


@pytest.mark.parametrize("step", [1, 2, 100])
def test_cuda_reversed_views(step):
    (points, boxes), values = street(100, 4), features(100, 3)

    def pool(points, values, boxes):
        return pointbox.roipoint_pool3d(points[::-step], values[::-step, ::-1], boxes[::-1], 8)

    got = pool(*map(cupy.array, (points, values, boxes)))
    assert_array_equal(got.pooled.get(), pool(points, values, boxes).pooled)


def test_cuda_arrays_explain_a_missing_pytorch():
    python("""
        import sys
        sys.modules["torch"] = None
        import cupy, pointbox, pytest
        with pytest.raises(ImportError, match="pip install torch"):
            pointbox.furthest_point_sample(cupy.ones((4, 3)), 2)
    """)
