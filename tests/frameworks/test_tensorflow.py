"""What is particular to TensorFlow. The operators are tested on it through `backends`."""

import runpy
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from backends import require
from frameworks import DIFFERENTIABLE, expected_gradients, kernels_used, python, weighted_sum
from numpy.testing import assert_allclose, assert_array_equal
from scenes import batch, features, street

import pointbox

tf = require("tensorflow")


def graph(function, *shapes):
    """A function of float32 tensors of these shapes."""
    return tf.function(function, [*map(tf.TensorSpec, shapes)], autograph=False)


def sample(points):
    return pointbox.furthest_point_sample(points, 4)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
@pytest.mark.parametrize("traced", ["nothing", "the call", "the tape"])
def test_gradients(name, traced):
    function, arrays = DIFFERENTIABLE[name]
    shapes = [[None] * array.ndim for array in arrays]
    weights = weighted_sum(np.ones_like(function(*arrays)), total=np.float32)
    if traced == "the call":
        function = graph(function, *shapes)

    def gradients(*tensors):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(tensors)
            loss = function(*tensors) * weights
        return tape.gradient(loss, tensors, unconnected_gradients="zero")

    if traced == "the tape":
        gradients = graph(gradients, *shapes)
    got = gradients(*map(tf.constant, arrays))
    for tensor, wanted in zip(got, expected_gradients(name), strict=True):
        assert_allclose(tensor, wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("staged", [lambda function: function, tf.function])
def test_variables_and_gradients_that_arrive_as_slices(staged):
    values = tf.Variable(tf.ones((2, 3, 1)))

    def gradient():
        with tf.GradientTape() as tape:
            loss = tf.gather(pointbox.gather_points(values, [[0, 0], [2, 2]]), [1])
        return tape.gradient(loss, values)

    assert_array_equal(staged(gradient)()[..., 0], [[0, 0, 0], [0, 0, 2]])


def test_results_without_a_gradient_are_constants():
    def distances(points):
        return pointbox.furthest_point_sample(points, 4, return_distances=True).distances

    points = tf.Variable(street(20, 1)[0])
    for function in (distances, graph(distances, [None, 3])):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(function(points)[1:]) + tf.reduce_sum(points)
        assert_array_equal(tape.gradient(loss, points), 1)


def test_second_derivatives_are_refused():
    values = tf.Variable(tf.ones((2, 2)))
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            loss = pointbox.gather_points(values, [0, 0]) ** 2
        gradient = inner.gradient(loss, values)
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        outer.gradient(gradient, values)


def test_static_shapes_are_kept():
    def run(points, values, boxes):
        return (
            sample(points),
            *pointbox.roipoint_pool3d(points, values, boxes, 8),
            pointbox.roipoint_pool3d(points, points[..., : tf.shape(points)[1]], boxes, 8).pooled,
            pointbox.points_in_boxes_all(points, boxes),
            pointbox.nms3d(boxes[0], boxes[0, :, 0], 0.5),
            *pointbox.nms3d_padded(boxes, boxes[..., 0], 0.5, 6),
        )

    traced = graph(run, [2, None, 3], [2, None, 5], [2, 9, 7]).get_concrete_function()
    assert [result.shape.as_list() for result in traced.structured_outputs] == [
        *([2, 4], [2, 9, 8, 8], [2, 9], [2, 9, 8, None], [2, None, 9], [None], [2, 6], [2])
    ]


def test_one_trace_through_autograph_serves_every_size(caplog):
    @tf.function(input_signature=[tf.TensorSpec([None, 3]), tf.TensorSpec([None, 7])])
    def detect(points, boxes):
        keep = pointbox.nms3d(boxes, boxes[:, 0], 0.3, max_keep=100_000)
        return pointbox.roipoint_pool3d(points, None, tf.gather(boxes, keep), 4).pooled

    for size, count in ((30, 2), (75, 9)):
        points, boxes = street(size, count)
        kept = boxes[pointbox.nms3d(boxes, boxes[:, 0], 0.3)]
        assert_array_equal(
            detect(points, boxes), pointbox.roipoint_pool3d(points, None, kept, 4)[0]
        )
    assert "AutoGraph" not in caplog.text


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (sample, [(3, 3)]),
        (sample, [(9, 2)]),
        (lambda points: pointbox.furthest_point_sample(points, 1, start=5), [(5, 3)]),
        (lambda matrix: pointbox.furthest_point_sample_with_dist(matrix, 1), [(5, 3)]),
        (pointbox.points_in_boxes, [(2, 5, 3), (1, 5, 7)]),
        (pointbox.roipoint_pool3d, [(5, 3), (4, 2), (1, 7)]),
        (lambda a, b: pointbox.boxes_iou_bev(a, b, aligned=True), [(2, 7), (3, 7)]),
        (lambda values, w: pointbox.interpolate_points(values, [[0, 0]], w), [(1, 1), (1, 1)]),
    ],
)
def test_unknown_sizes_are_checked_before_a_kernel_runs(function, shapes):
    arrays = [np.ones(shape, np.float32) for shape in shapes]
    with pytest.raises(ValueError, match="must") as eager:
        function(*arrays)
    traced = graph(function, *[[None] * len(shape) for shape in shapes])
    with kernels_used() as used, pytest.raises(tf.errors.InvalidArgumentError) as late:
        traced(*arrays)
    assert str(eager.value) in str(late.value)
    assert not used


def test_an_unknown_rank_is_explained():
    with pytest.raises(ValueError, match=r"`points`.*tf\.ensure_shape"):
        graph(sample, None).get_concrete_function()


def test_the_backend_is_the_one_at_tracing():
    with pointbox.backend("portable"):
        traced = graph(sample, [None, 3]).get_concrete_function()
    with kernels_used() as used:
        traced(tf.ones((5, 3)))
    assert used == ["portable"]


def test_tf_data_maps_scans_of_many_sizes_in_parallel():
    scans = [street(size, 1)[0] for size in range(20, 32)]
    dataset = tf.data.Dataset.from_generator(
        lambda: scans, output_signature=tf.TensorSpec([None, 3])
    ).map(lambda scan: pointbox.gather_points(scan, sample(scan)), num_parallel_calls=4)
    assert dataset.element_spec.shape == [4, 3]
    assert_array_equal(next(iter(dataset.batch(12))), [scan[sample(scan)] for scan in scans])


def test_a_keras_model_trains_and_is_saved(tmp_path):
    keras = tf.keras

    class Pool(keras.layers.Layer):
        def __init__(self, **options):
            super().__init__(**options)
            self.supports_jit = False

        def call(self, points, values, boxes):
            return tf.reduce_mean(pointbox.roipoint_pool3d(points, values, boxes, 4).pooled, 2)

    points, boxes = keras.Input((None, 3)), keras.Input((None, 7))
    values = keras.layers.Dense(2, kernel_initializer="zeros")(points)
    model = keras.Model([points, boxes], Pool()(points, values, boxes)[..., 3:])
    model.compile(keras.optimizers.Adam(0.01), "mse")
    scenes = batch(street(40, 2, seed=seed) for seed in range(4))
    losses = model.fit(scenes, np.ones((4, 2, 2)), epochs=8, verbose=0).history["loss"]
    assert losses[-1] < 0.9 * losses[0]  # only the layer before the pooling has weights

    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras", {"Pool": Pool}, compile=False)
    assert_array_equal(loaded(scenes), model(scenes))


def test_xla_is_refused_clearly():
    points = tf.ones((5, 3))
    with pytest.raises(NotImplementedError, match="jit_compile=False"):
        tf.function(sample, jit_compile=True, autograph=False)(points)
    traced_before = graph(sample, [5, 3]).get_concrete_function()
    with pytest.raises(tf.errors.InvalidArgumentError, match="needs_jit_compile_False"):
        tf.function(lambda: traced_before(points), jit_compile=True, autograph=False)()


@pytest.mark.parametrize("function", [sample, lambda values: pointbox.gather_points(values, [0])])
def test_a_saved_model_is_refused_clearly(tmp_path, function):
    inner, module = graph(function, [None, 3]), tf.Module()
    module.serve = graph(lambda points: inner(points), [None, 3])
    with pytest.raises(ValueError, match="a SavedModel cannot hold"):
        tf.saved_model.save(module, tmp_path)


def test_box_arithmetic_compiles_and_is_saved(tmp_path):
    def corners(boxes):
        return pointbox.box_corners(pointbox.convert_boxes(boxes, "bottom_center", "pointbox"))

    module, boxes = tf.Module(), street(1, 3)[1]
    module.serve = tf.function(corners, [tf.TensorSpec([None, 7])], False, jit_compile=True)
    tf.saved_model.save(module, tmp_path)
    assert_allclose(tf.saved_model.load(tmp_path).serve(boxes), corners(boxes), atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_path_of_gpu_tensors_shares_their_memory(dtype):
    """Simulated: these tensors are on the CPU, and PyTorch's calls to CUDA are stubbed."""
    torch = require("torch")
    points, boxes = street(40, 3)
    tensors = [tf.cast(array, dtype) for array in (points, features(40, 2), boxes)]
    wanted = pointbox.roipoint_pool3d(*tensors, 4, lengths=30)
    with (
        mock.patch("torch.cuda.is_available"),
        mock.patch("torch.cuda.synchronize") as waits,
        mock.patch("pointbox._frameworks.tensorflow._gpu_of", return_value="cpu"),
    ):
        from pointbox._frameworks.torch import bridge

        with mock.patch.object(bridge, "run", wraps=bridge.run) as run:
            got = pointbox.roipoint_pool3d(*tensors, 4, lengths=30)
    assert waits.call_count == 2
    assert run.call_args.args[2].data_ptr() == np.asarray(tensors[1]).ctypes.data
    assert run.call_args.args[2].dtype == getattr(torch, dtype)
    for tensor, expected in zip(got, wanted, strict=True):
        assert_array_equal(tensor, expected, strict=True)


def test_pytorch_is_needed_only_for_a_gpu_and_triton_imports_afterwards():
    python("""
        import importlib.util, sys
        from unittest import mock
        import pytest, tensorflow as tf
        before = set(sys.modules)  # TensorFlow may import JAX itself
        import pointbox
        points = tf.ones((4, 3))
        pointbox.furthest_point_sample(points, 2)
        assert not {"torch", "triton", "jax", "cupy"} & (sys.modules.keys() - before)

        sys.modules["torch"] = None
        with mock.patch("pointbox._frameworks.tensorflow._gpu_of", return_value=0):
            with pytest.raises(ImportError, match="pip install torch"):
                pointbox.furthest_point_sample(points, 2)
        if importlib.util.find_spec("triton"):  # a plain import crashes after 2.20 and 2.21
            from pointbox._runtime.gpu import obstacles
            assert obstacles.in_triton() is None
    """)


def test_the_example_fits_its_box():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/fit_box_tensorflow.py"))
    assert example["main"]() > 0.95
