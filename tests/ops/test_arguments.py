"""The rules that every operator shares: layouts, types, empty inputs, limits and errors.

Here a call is compared with the same call on plain arrays, which the other files hold to oracles.
"""

import os
import subprocess
import sys
import tracemalloc

import numpy as np
import oracles
import pytest
from backends import fields, require
from calls import FUNCTIONS, ONE_FOR_EACH_KERNEL, arguments, arrays_of, assert_same, changed
from numpy.testing import assert_allclose, assert_array_equal
from scenes import FLOAT64, LARGE, TUNED, city, large, proposals, scan, street

import pointbox

pytestmark = pytest.mark.adapters

every_function = pytest.mark.parametrize("name", FUNCTIONS)
every_kernel = pytest.mark.parametrize("name", ONE_FOR_EACH_KERNEL)
COPYING = ("gather_points", "interpolate_points", "roipoint_pool3d")


def call(ops, name, given):
    return getattr(ops, name)(**given)


def strided(ops, values):
    """Every second element along each axis."""
    spaced = np.full([2 * size for size in values.shape], 3, values.dtype)
    where = (slice(1, None, 2),) * values.ndim
    spaced[where] = values
    return ops.array(spaced)[where]


def transposed(ops, values):
    return ops.array(values.swapaxes(0, -1)).swapaxes(0, -1)


def misaligned(ops, values):
    """Contiguous, but one element past an aligned address."""
    return ops.array(np.insert(values, 0, 3))[1:].reshape(values.shape)


def read_only(ops, values):
    return np.frombuffer(values.tobytes(), values.dtype).reshape(values.shape)


def reversed_(ops, values):
    return np.flip(np.flip(values).copy())


def byte_swapped(ops, values):
    return values.astype(values.dtype.newbyteorder())


def packed(ops, values):
    """A field of a packed record, as point cloud files have them: its strides are odd."""
    records = np.zeros(values.shape, [("ring", np.uint8), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


LAYOUTS = [
    pytest.param(strided, marks=pytest.mark.needs("views")),
    *(pytest.param(f, marks=pytest.mark.needs("views", "large")) for f in (transposed, misaligned)),
    *(
        pytest.param(f, marks=pytest.mark.needs("numpy"))
        for f in (read_only, reversed_, byte_swapped, packed)
    ),
]


@every_kernel
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(ops, name, layout):
    given = arguments(name)
    wanted = call(ops, name, given)
    assert_same(call(ops, name, changed(given, lambda values: layout(ops, values))), wanted)


@LARGE
@TUNED
@every_kernel
@pytest.mark.parametrize("layout", LAYOUTS[:3])
def test_layouts_of_large_inputs(ops, name, layout):
    given = arguments(name, 4800, 320)
    wanted = call(ops, name, given)
    assert_same(call(ops, name, changed(given, lambda values: layout(ops, values))), wanted)


@every_kernel
@pytest.mark.needs("views")
@pytest.mark.parametrize("axis", [0, 1])
@LARGE
def test_expanded_arrays(ops, name, axis):
    """Every second array has a stride of 0 across the batch or across its rows."""
    plain, expanded = arguments(name), {}
    for key in arrays_of(plain)[::2]:
        first = plain[key].take([0], min(axis, plain[key].ndim - 1))
        expanded[key] = ops.expand(ops.array(first), plain[key].shape)
        plain[key] = np.broadcast_to(first, plain[key].shape).copy()
    assert_same(call(ops, name, plain | expanded), call(ops, name, plain))


@every_kernel
@pytest.mark.parametrize("width", [9, large(16)])
def test_further_columns_are_ignored(ops, name, width):
    given = arguments(name)
    wide = {
        key: np.pad(value, [(0, 0), (0, 0), (0, width - value.shape[2])], constant_values=np.nan)
        for key, value in given.items()
        if key in ("points", "boxes", "a", "b")
    }
    assert_same(call(ops, name, given | wide), call(ops, name, given))


@every_kernel
@LARGE
def test_the_batch_axis_is_optional(ops, name):
    given = arguments(name)
    got = call(ops, name, changed(given, lambda values: values[1, ...]))
    assert_same(got, tuple(array[1] for array in fields(call(ops, name, given))))


@every_function
@pytest.mark.needs("numpy")
def test_lists_go_through_numpy(ops, name):
    given = changed(arguments(name), np.float64, "f")
    assert_same(call(ops, name, changed(given, np.ndarray.tolist)), call(ops, name, given))


@pytest.mark.parametrize("name", ["furthest_point_sample", "roipoint_pool3d", "nms3d_padded"])
@LARGE
def test_lengths_starts_and_labels_may_be_python_numpy_or_narrow(ops, name):
    given = arguments(name)
    wanted = call(ops, name, given)
    assert_same(call(ops, name, changed(given, np.ndarray.tolist, "i")), wanted)
    assert_same(call(ops, name, changed(given, np.uint8, "i")), wanted)
    for host in (np.int32, np.uint64, lambda values: reversed_(ops, values)):
        with ops.context():
            got = getattr(pointbox, name)(**changed(changed(given, ops.array, "f"), host, "i"))
        assert_same(tuple(map(ops.numpy, got)), wanted)


@every_kernel
@pytest.mark.parametrize("narrow", ["float16", "bfloat16", "int16"])
@LARGE
def test_half_and_short_integer_inputs_are_computed_in_float32(ops, name, narrow):
    given = arguments(name)
    keys = [key for key in arrays_of(given, "f") if key != "features"]
    given |= {key: ops.array(given[key] * 40, narrow) for key in keys}  # squares overflow float16
    widened = {key: np.float32(ops.numpy(given[key])) for key in keys}
    assert_same(call(ops, name, given), call(ops, name, given | widened))


@pytest.mark.parametrize("name", [n for n in ONE_FOR_EACH_KERNEL if n not in COPYING])
@pytest.mark.parametrize("kind", ["int32", large("uint32")])
def test_long_integers_are_computed_in_float64_and_give_float32(ops, name, kind):
    given = changed(arguments(name), lambda values: abs(np.round(np.float64(values) * 40)), "f")
    if name == "group_points":
        del given["features"]
    for key in {"points", "queries", "centres", "boxes", "a", "b"} & given.keys():
        given[key][..., :3] += 500_000_000 if kind == "int32" else 3_000_000_000
    wanted = fields(getattr(pointbox, name)(**given))
    integers = changed(given, lambda values: values.astype(kind), "f")
    if not ops.widens_integers and max(given[key].max() for key in arrays_of(given)) >= 2**24:
        with pytest.raises(ValueError, match="would be rounded"):
            call(ops, name, integers)
        return
    got = fields(call(ops, name, integers))
    for array, other in zip(got, wanted, strict=True):
        if other.dtype.kind == "f":
            assert_allclose(array, np.float32(other), 1e-6, 1e-7)
            assert array.dtype == np.float32
        else:
            assert_array_equal(array, other)


_ORIGIN, _UNIT = np.zeros((1, 3), np.float32), np.float32([[0, 0, 0, 1, 1, 1, 0]])
CARRIERS = {
    "pooled features": lambda ops, x: ops.roipoint_pool3d(_ORIGIN, x[:, :1], _UNIT, 1)[0][..., 3],
    "pooled points": lambda ops, x: ops.roipoint_pool3d(x[:, :3], None, x, 1)[0][..., 0],
    "maximum": lambda ops, x: ops.roiaware_pool3d(_ORIGIN, x[:, :1], _UNIT, 1),
    "mean": lambda ops, x: ops.roiaware_pool3d(_ORIGIN, x[:, :1], _UNIT, 1, reduce="mean"),
    "scattered": lambda ops, x: ops.scatter_points(x[:, :1], [0], 1, reduce="mean"),
    "grouped": lambda ops, x: ops.group_points(_ORIGIN, _ORIGIN, [[0]], x)[..., 3],
    "blended": lambda ops, x: ops.interpolate_points(x[:, :1], [[0]], ones(1, 1)),
    "voxels": lambda ops, x: ops.hard_voxelize_padded(
        x[:, [1, 2, 6, 0]], 1, (0, 0, 0, 1, 1, 1), 1, 1
    )[0][..., 3],
    "corners": lambda ops, x: ops.box_corners(x)[0, 0, 0] - 1,
    "layouts": lambda ops, x: ops.convert_boxes(x, "bottom_center", "pointbox")[0, 0],
}


@pytest.mark.parametrize("carrier", CARRIERS)
def test_integers_that_reach_a_result_keep_every_digit_or_are_refused(ops, carrier):
    wide = "float64" in ops.traits and ops.widens_integers
    bits, kind = (53, np.int64) if wide else (24, np.int32)
    box = np.array([[2**bits - 3, 0, 0, 2, 2, 2, 0]], kind)
    assert CARRIERS[carrier](ops, box).item() == 2**bits - 3
    if getattr(ops, "device", None) != "cuda":  # where a failed assertion ends the GPU's use
        box[0, 0] += 4
        with pytest.raises(Exception, match=rf"Integers of 2\^{bits} or more would be rounded"):
            CARRIERS[carrier](ops, box)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_masked_values_count_as_not_finite(dtype):
    points = np.ma.masked_equal(np.array([[0, 0, 0], [-9999, 0, 0], [5, 0, 0]], dtype), -9999)
    assert pointbox.furthest_point_sample(points, 2).tolist() == [0, 2]
    assert pointbox.furthest_point_sample([points], 2).tolist() == [[0, 2]]
    with pytest.raises(ValueError, match="`indices` has masked values"):
        pointbox.gather_points(points, np.ma.masked_equal([0, 1], 1))


@pytest.mark.parametrize("kind", [list, np.array, lambda names: np.array(names, object)])
def test_labels_may_be_strings(ops, kind):
    with ops.context():
        boxes, scores = ops.array(ones(3, 7)), ops.array(np.float32([3, 2, 1]))
        keep = pointbox.nms3d_padded(boxes, scores, 0.5, 3, labels=kind(["Van", "Car", "Van"]))[0]
    assert ops.numpy(keep).tolist() == [0, 1, -1]


def test_clouds_of_different_sizes_are_told_of_lengths():
    with pytest.raises(ValueError, match=r"from 4 to 9 rows\. Pad them.*`lengths`"):
        pointbox.furthest_point_sample([ones(4, 3), ones(9, 3)], 2)


@FLOAT64
@every_kernel
@pytest.mark.parametrize("which", [0, -1])
@LARGE
def test_one_float64_input_makes_the_geometry_float64(ops, name, which):
    given = changed(arguments(name), np.float16, "f")
    key = [key for key in arrays_of(given, "f") if key != "boxes" or "features" not in given][which]
    given[key] = np.float64(given[key])
    assert_same(call(ops, name, given), call(ops, name, changed(given, np.float64, "f")))


@FLOAT64
@pytest.mark.parametrize("wide", ["features", "boxes"])
def test_one_float64_input_makes_the_pooling_geometry_float64(ops, wide):
    """Float32 would round this margin to 0, and leave out the point on the side."""
    given = {"features": np.float32([[5]]), "boxes": np.float32([[0, 0, 0, 2, 2, 2, 0]])}
    point = np.float32([[1, 0, 0]])
    assert ops.roipoint_pool3d(point, **given, num_samples=1, margin=1e-12).empty[0]
    given[wide] = np.array(given[wide], np.float64)
    assert not ops.roipoint_pool3d(point, **given, num_samples=1, margin=1e-12).empty[0]


@every_kernel
@pytest.mark.needs("torch")
@LARGE
def test_inputs_may_require_gradients(ops, name):
    given = arguments(name)
    leaves = changed(given, lambda values: ops.array(values).requires_grad_(), "f")
    assert_same(call(ops, name, leaves), call(ops, name, given))


@pytest.mark.needs("torch")
def test_distances_have_no_gradient(ops):
    points = ops.array(street(9, 1)[0]).requires_grad_()
    assert not ops.call("furthest_point_sample", points, 3, return_distances=True)[1].requires_grad


@every_kernel
@LARGE
def test_an_empty_batch(ops, name):
    given = arguments(name)
    got = call(ops, name, changed(given, lambda values: values[:0]))
    assert_same(got, tuple(array[:0] for array in fields(call(ops, name, given))))


@pytest.mark.parametrize(("size", "count"), [(0, 0), (0, 2), (5, 0)])
def test_no_points_or_no_boxes(ops, size, count):
    points, boxes = np.zeros((size, 3), np.float32), np.ones((count, 7), np.float32)
    assert ops.points_in_boxes(points, boxes).tolist() == [-1] * size
    assert ops.points_in_boxes_all(points, boxes).shape == (size, count)
    assert ops.furthest_point_sample(points, 0).shape == (0,)
    got = ops.roipoint_pool3d(points, points, boxes, 4, return_indices=True)
    assert_array_equal(got.pooled, np.zeros((count, 4, 6), np.float32), strict=True)
    assert (got.empty.tolist(), got.indices.tolist()) == ([True] * count, [[-1] * 4] * count)
    assert ops.boxes_iou_bev(np.ones((size, 7), np.float32), boxes).shape == (size, count)


def test_nothing_to_suppress_or_align(ops):
    boxes, scores = np.ones((2, 0, 7), np.float32), np.ones((2, 0), np.float32)
    assert ops.nms3d(boxes[0], scores[0], 0.5, labels=[]).shape == (0,)
    assert ops.nms3d_normal(boxes[0], scores[0], 0.5, max_keep=3).shape == (0,)
    keep, count = ops.nms3d_padded(boxes, scores, 0.5, 3, lengths=[0, 4])
    assert (keep.tolist(), count.tolist()) == ([[-1] * 3] * 2, [0, 0])
    assert ops.boxes_iou3d(boxes, boxes, aligned=True).shape == (2, 0)


def test_options_may_be_numpy_scalars(ops):
    points, boxes = street(24, 6)
    got = ops.furthest_point_sample(points, np.int32(3), start=np.uint8(2))
    assert_array_equal(got, oracles.sample(points, 3, 2)[0])
    got = ops.roipoint_pool3d(points, None, boxes, np.int64(2), margin=np.float32(0)).pooled
    assert_array_equal(got, oracles.pool(points, points[:, :0], boxes, 2)[0])


@LARGE
@pytest.mark.parametrize("name", ["boxes_iou_bev", "points_in_boxes_all", "roipoint_pool3d"])
def test_a_result_too_large_for_memory_is_refused(ops, name):
    rows = ops.array(np.ones((2_000_000, 7), np.float16))
    given = (rows[:9], None, rows, 10**6) if name == "roipoint_pool3d" else (rows, rows)
    size = r"\d ?([GT]i?B|bytes)"
    with ops.context(), pytest.raises((MemoryError, RuntimeError), match=size) as error:
        ops.apply(getattr(pointbox, name), given, {})
    assert "MemoryError" in error.typename or "RESOURCE_EXHAUSTED" in str(error.value)  # XLA's


@TUNED
@pytest.mark.needs("numpy")
def test_a_result_of_more_than_2_to_the_31_elements(ops):
    points, boxes = street(1000, 100)
    table = pointbox.points_in_boxes_all(np.tile(points, (2148, 1)), np.tile(boxes, (10, 1)))
    assert table.size > 2**31
    for rows in (table[:1000], table[-1000:]):
        assert_array_equal(rows, np.tile(oracles.inside(points, boxes), 10))


def peak_memory(function, *given):
    """A call's result, and the most that NumPy and Numba held during it."""
    function(*given)  # compiles
    tracemalloc.start()
    try:
        return function(*given), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_200000_boxes_are_suppressed_in_500_megabytes():
    boxes, scores, wanted = city(200)
    got, peak = peak_memory(pointbox.nms3d, boxes, scores, 0.4)
    assert_array_equal(got, wanted)
    assert peak < 500e6


def test_pooling_builds_no_table_of_points_by_boxes():
    points, boxes = scan(100_000), proposals(4096)[0]
    _, peak = peak_memory(pointbox.roipoint_pool3d, points, None, boxes, 8)
    assert peak < len(points) * len(boxes) / 32  # a quarter of such a table in bits


def test_importing_pointbox_imports_no_framework_or_compiler():
    heavy = "{'torch', 'jax', 'tensorflow', 'cupy', 'numba', 'llvmlite', 'triton'}"
    code = f"import sys, pointbox; print(sorted({heavy} & sys.modules.keys()))"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.strip() == "[]"


def ones(*shape):
    return np.ones(shape, np.float32)


SAMPLE, POOL, FIRST, _, IOU, ALIGNED, PADDED, BALL, KNN, GATHER, BLEND, _, MATRIX, *_ = (
    ONE_FOR_EACH_KERNEL
)

WRONG = [
    # The function, its wrong argument, the error, and what the message says besides that name.
    (SAMPLE, {"points": ones(3)}, ValueError, r"\(N, 3\) or \(B, N, 3\).*got \(3,\)"),
    (SAMPLE, {"points": ones(1, 2, 24, 3)}, ValueError, r"got \(1, 2, 24, 3\)"),
    (SAMPLE, {"points": ones(2, 24, 2)}, ValueError, r"got \(2, 24, 2\)\. A point needs x, y"),
    (SAMPLE, {"points": ones(2, 3, 24)}, ValueError, r"got \(2, 3, 24\).*channels-first"),
    (SAMPLE, {"points": ones(2, 24, 17)}, ValueError, "16 columns.*features"),
    (SAMPLE, {"points": np.complex64(ones(2, 24, 3))}, TypeError, "real numbers.*complex64"),
    (SAMPLE, {"points": None}, TypeError, "None"),
    (SAMPLE, {"points": "scan.bin"}, TypeError, "str"),
    (SAMPLE, {"points": [[0, 0, 0], [0, 0]]}, ValueError, "rectangular"),
    (SAMPLE, {"num_samples": 25}, ValueError, "at most.*24, got 25"),
    (SAMPLE, {"num_samples": -1}, ValueError, "at least 0, got -1"),
    (SAMPLE, {"num_samples": 4.0}, TypeError, "integer, got float 4.0"),
    (SAMPLE, {"num_samples": True}, TypeError, "integer, got bool"),
    (SAMPLE, {"num_samples": None}, TypeError, "integer, got None"),
    (SAMPLE, {"start": 24}, ValueError, "below.*24, got 24"),
    (SAMPLE, {"start": -1}, ValueError, "at least 0, got -1"),
    (SAMPLE, {"start": 1.5}, TypeError, "integer, got float"),
    (SAMPLE, {"start": None}, TypeError, "integer.*got None"),
    (SAMPLE, {"start": [0, 1, 2]}, ValueError, r"\(2,\).*got \(3,\)"),
    (SAMPLE, {"lengths": ones(2)}, TypeError, "integers.*float32"),
    (SAMPLE, {"lengths": [True, False]}, TypeError, "integers.*bool"),
    (SAMPLE, {"lengths": 5}, ValueError, r"\(2,\).*got \(\)"),
    (SAMPLE, {"lengths": [[5], [5]]}, ValueError, r"got \(2, 1\)"),
    (SAMPLE, {"lengths": [[5], [5, 5]]}, ValueError, "rectangular"),
    (SAMPLE, {"return_distances": "yes"}, TypeError, "True or False, got str"),
    (POOL, {"features": ones(2, 2, 24)}, ValueError, r"24, got shape \(2, 2, 24\)"),
    (POOL, {"features": ones(24, 2)}, ValueError, r"\(2, N, C\).*got \(24, 2\)"),
    (POOL, {"boxes": ones(3, 6, 7)}, ValueError, r"\(2, M, 7\).*got \(3, 6, 7\)"),
    (POOL, {"num_samples": 0}, ValueError, "at least 1, got 0"),
    (POOL, {"margin": np.nan}, ValueError, "number.*got nan"),
    (POOL, {"margin": np.inf}, ValueError, "finite.*got inf"),
    (POOL, {"margin": (1, 1, 1)}, TypeError, "number, got tuple"),
    (POOL, {"canonical": 1}, TypeError, "True or False, got int"),
    (POOL, {"return_indices": None}, TypeError, "True or False"),
    (FIRST, {"boxes": ones(2, 6, 5)}, ValueError, r"\(M, 7\).*got \(2, 6, 5\)"),
    (FIRST, {"boxes": ones(6, 7)}, ValueError, "same batch size, or no batch axis"),
    (IOU, {"a": ones(7)}, ValueError, r"\(M, 7\).*got \(7,\)"),
    (IOU, {"b": ones(2, 7, 40)}, ValueError, "channels-first"),
    (IOU, {"b": ones(1, 5, 7)}, ValueError, "same batch size"),
    (IOU, {"aligned": "no"}, TypeError, "True or False"),
    (ALIGNED, {"b": ones(2, 5, 7)}, ValueError, r"as many rows as `a`, 6, got shape \(2, 5, 7\)"),
    ("nms3d", {"boxes": ones(2, 6, 7)}, ValueError, "one scene.*nms3d_padded"),
    ("nms3d", {"scores": ones(5)}, ValueError, r"6, got shape \(5,\)"),
    ("nms3d", {"scores": ones(6, 1)}, ValueError, r"\(N,\).*got \(6, 1\)"),
    ("nms3d", {"labels": ones(6)}, TypeError, "integers.*float32"),
    ("nms3d", {"labels": [0] * 5}, ValueError, r"6, got shape \(5,\)"),
    ("nms3d", {"iou_threshold": 50}, ValueError, "from 0 to 1, got 50"),
    ("nms3d", {"iou_threshold": -0.1}, ValueError, "from 0 to 1, got -0.1"),
    ("nms3d", {"iou_threshold": np.nan}, ValueError, "from 0 to 1, got nan"),
    ("nms3d", {"iou_threshold": "0.5"}, TypeError, "number, got str"),
    ("nms3d", {"iou": "2d"}, ValueError, "'bev', '3d', 'normal', got '2d'"),
    ("nms3d_normal", {"max_keep": -1}, ValueError, "at least 0, got -1"),
    (BALL, {"queries": ones(2, 3, 24)}, ValueError, "channels-first"),
    (BALL, {"radius": -1}, ValueError, "from 0 to inf, got -1"),
    (BALL, {"radius": np.nan}, ValueError, "got nan"),
    (BALL, {"min_radius": 3}, ValueError, "from 0 to 2, got 3"),
    (BALL, {"k": 0}, ValueError, "at least 1, got 0"),
    (KNN, {"k": 0}, ValueError, "at least 1, got 0"),
    (KNN, {"query_lengths": [1, 2, 3]}, ValueError, r"\(2,\).*got \(3,\)"),
    (GATHER, {"indices": ones(2, 6)}, TypeError, "integers.*float32"),
    (GATHER, {"indices": [0, 1, 2]}, ValueError, r"\(2, \.\.\.\).*got \(3,\)"),
    (BLEND, {"weights": ones(2, 6, 4)}, ValueError, r"\(2, 6, 3\), got \(2, 6, 4\)"),
    (MATRIX, {"distances": ones(2, 6, 5)}, ValueError, "furthest_feature_sample"),
    (PADDED, {"max_keep": None}, TypeError, "integer, got None"),
    (PADDED, {"lengths": [1, 2, 3]}, ValueError, r"\(2,\).*got \(3,\)"),
]


@pytest.mark.parametrize(
    ("name", "wrong", "error", "message"), WRONG, ids=[f"{c[0]}-{min(c[1])}" for c in WRONG]
)
@pytest.mark.needs("sized")
def test_a_wrong_argument_is_named_before_any_work(ops, monkeypatch, name, wrong, error, message):
    monkeypatch.delattr("pointbox._core.call.Call.run")
    with pytest.raises(error, match=f"^`{min(wrong)}` .*{message}"):
        call(ops, name, arguments(name) | wrong)


@pytest.mark.needs("views")
def test_too_many_rows_are_refused(ops):
    points = ops.expand(ops.array(ones(1, 3)), (2**31, 3))
    with pytest.raises(ValueError, match=r"`points` .* at most, got 2,147,483,648"):
        pointbox.furthest_point_sample(points, 1)


@pytest.mark.parametrize("kind", ["int16", "int32", "int64"])
@pytest.mark.parametrize(
    "function",
    [
        lambda rows: pointbox.scatter_points(rows, rows[:, 0], 3),
        lambda rows: pointbox.scatter_points(rows.T[..., None][:, 1:], rows.T[:, 1:], 3),
        lambda rows: pointbox.hard_voxelize(rows, 1, (0, 0, 0, 1, 1, 1), 1, 1),
        lambda rows: pointbox.kernel_map(rows, (9, 9, 9), 3),
        lambda rows: pointbox.furthest_feature_sample(rows, 1),
        lambda rows: pointbox.feature_knn(ones(1, 4), rows, 1),
        lambda rows: pointbox.interpolate_points(ones(1, 1), rows, rows),
        lambda rows: pointbox.nms3d(ones(1, 7), ones(1), 0.5, labels=rows[:, 0]),
    ],
)
def test_too_many_rows_are_refused_before_any_copy(function, kind):
    def refused():
        with pytest.raises(ValueError, match="1,073,741,824 rows"):
            function(np.broadcast_to(np.zeros(1, kind), (2**30 + 1, 4)))

    assert peak_memory(refused)[1] < 1e6


def test_frameworks_do_not_mix():
    tensor = require("torch").ones(2, 7)
    with pytest.raises(TypeError, match="`b` must be a PyTorch array like `a`, got a NumPy"):
        pointbox.boxes_iou_bev(tensor, ones(2, 7))
    with pytest.raises(TypeError, match="`boxes` must be a NumPy array like `points`, got a PyT"):
        pointbox.points_in_boxes(ones(2, 3), tensor)


def test_devices_do_not_mix():
    tensor = require("torch").ones(2, 7)
    with pytest.raises(ValueError, match=r"`b` must be on cpu like `a`, got .* on meta"):
        pointbox.boxes_iou_bev(tensor, tensor.to("meta"))


def test_backend_nests_and_is_restored_after_an_error(monkeypatch):
    seen = []
    monkeypatch.setattr(
        "pointbox._core.operator.Operator.kernel",
        lambda operator, backend: lambda *values: seen.append(backend),
    )
    boxes = ones(1, 7)
    with pointbox.backend("portable"):
        with pytest.raises(ValueError, match="`b`"), pointbox.backend("auto"):
            pointbox.boxes_iou_bev(boxes, pointbox.boxes_iou_bev(boxes, boxes))
        pointbox.boxes_iou_bev(boxes, boxes)
    pointbox.boxes_iou_bev(boxes, boxes)
    assert seen == ["cpu", "portable", "cpu"]
    with pytest.raises(ValueError, match="'auto', 'portable', got 'gpu'"), pointbox.backend("gpu"):
        pass


@TUNED
def test_a_failing_kernel_raises_and_does_not_fall_back(ops, monkeypatch):
    from pointbox._ops.overlap.spec import overlap_boxes

    def fail(*values):
        raise OSError("the kernel failed")

    monkeypatch.setattr(overlap_boxes, "_kernels", {"cpu": fail, "gpu": fail})
    with pytest.raises(Exception, match="the kernel failed"):  # a tracer wraps it in its own type
        ops.boxes_iou_bev(ones(1, 7), ones(1, 7))
