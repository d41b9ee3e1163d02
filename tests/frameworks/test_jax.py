"""What is particular to JAX. The operators themselves are tested on it through `backends`."""

import runpy
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from backends import BACKENDS, require
from frameworks import DIFFERENTIABLE, expected_gradients, kernels_used, python, weighted_sum
from numpy.testing import assert_allclose, assert_array_equal
from scenes import batch, features, street

import pointbox

jax = require("jax")
jnp = jax.numpy


@pytest.fixture(params=[name for name in ("jax", "cuda-jax") if name in BACKENDS])
def place(request):
    """The back end whose device a test runs on."""
    backend = BACKENDS[request.param]
    backend.prepare()
    with jax.default_device(backend.device):
        yield backend


@pytest.fixture(params=["eager", "jit"])
def staged(request):
    return jax.jit if request.param == "jit" else lambda function: function


def streets(count, size=60, boxes=5):
    return batch(street(size, boxes, seed=seed) for seed in range(count))


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients(place, staged, name):
    function, arrays = DIFFERENTIABLE[name]
    gradient = jax.grad(lambda arrays: weighted_sum(function(*arrays), jnp.asarray, jnp.sum))
    got = staged(gradient)([*map(place.array, arrays)])
    for array, wanted in zip(got, expected_gradients(name), strict=True):
        assert place.owns(array)
        assert_allclose(array, wanted, rtol=1e-4, atol=1e-4)


def test_results_without_a_gradient_are_constants(place, staged):
    def loss(points):
        found = pointbox.furthest_point_sample(points, 4, return_distances=True)
        return found.distances[1:].sum() + points.sum()

    points = place.array(street(20, 1)[0])
    assert_array_equal(staged(jax.grad(loss))(points), 1)
    assert_array_equal(jax.grad(staged(loss))(points), 1)


def test_second_derivatives_are_refused(place):
    def loss(values):
        return (pointbox.gather_points(values, [0, 0]) ** 2).sum()

    with pytest.raises(NotImplementedError, match="first derivatives only"):
        jax.grad(lambda values: jax.grad(loss)(values).sum())(jnp.ones((2, 2)))


def test_vmap_is_one_kernel_call(place, staged):
    points, boxes = streets(6)
    lengths = np.arange(6) * 12

    def pool(points, length):
        return pointbox.roipoint_pool3d(points, None, jnp.array(boxes[0]), 4, lengths=length)

    with kernels_used() as used:
        twice = staged(jax.vmap(jax.vmap(pool), in_axes=(1, 0)))
        got = twice(points.reshape(2, 3, 60, 3).swapaxes(0, 1), lengths.reshape(2, 3))
        jax.block_until_ready(got)
    assert used == ["cpu" if place.platform == "cpu" else "gpu"]
    wanted = pointbox.roipoint_pool3d(points, None, boxes[[0] * 6], 4, lengths=lengths)
    assert_array_equal(got.pooled.reshape(wanted.pooled.shape), wanted.pooled)
    assert_array_equal(got.empty.reshape(6, -1), wanted.empty)


def test_vmap_over_nothing(place):
    got = jax.vmap(lambda points: pointbox.furthest_point_sample(points, 2))(jnp.ones((0, 4, 3)))
    assert got.shape == (0, 2)


def test_gradients_under_vmap_scan_and_checkpoint(place):
    def loss(values, indices):
        return (pointbox.gather_points(values, indices) ** 2).sum()

    def scanned(values, indices):
        step = jax.checkpoint(lambda total, pair: (total + loss(*pair), None))
        return jax.lax.scan(step, 0.0, (values, indices))[0]

    values, indices = jnp.array(features(2, 3, 4)), jnp.array([[0, 0, 2], [1, -1, 2]])
    wanted = 2 * values * np.array([[2, 0, 1], [0, 1, 1]])[..., None]
    assert_allclose(jax.vmap(jax.grad(loss))(values, indices), wanted, rtol=1e-6)
    assert_allclose(jax.grad(lambda v: jax.vmap(loss)(v, indices).sum())(values), wanted, rtol=1e-6)
    assert_allclose(jax.jit(jax.grad(scanned))(values, indices), wanted, rtol=1e-6)


def test_traced_starts_and_lengths_in_32_bits(place):
    points, starts, lengths = streets(2)[0], np.array([7, 3]), np.array([60, 5])
    sample = jax.jit(lambda p, s, n: pointbox.furthest_point_sample(p, 8, start=s, lengths=n))
    got = sample(points, starts, lengths)
    assert got.dtype == np.int32
    assert_array_equal(got, sample.__wrapped__(points, starts, lengths))


def test_integers_that_32_bits_would_change_are_refused(place):
    with pytest.raises(ValueError, match="4294967296 needs more"):
        pointbox.nms3d(jnp.ones((2, 7)), jnp.ones(2), 0.5, labels=[0, 2**32])


@pytest.mark.parametrize("transform", [jax.jit, jax.vmap])
def test_traced_nms3d_points_to_the_padded_one(place, transform):
    boxes = jnp.ones((3, 7) if transform is jax.jit else (2, 3, 7))
    with pytest.raises(TypeError, match=r"pointbox\.nms3d_padded"):
        transform(lambda boxes: pointbox.nms3d(boxes, boxes[:, 0], 0.5))(boxes)


def test_nms3d_works_under_grad(place):
    def kept(boxes):
        return boxes[pointbox.nms3d(boxes, boxes[:, 0], 0.5)].sum()

    assert jax.grad(kept)(jnp.ones((2, 7))).tolist() == [[1] * 7, [0] * 7]


def test_the_backend_is_the_one_at_tracing(place):
    points = place.array(street(20, 1)[0])
    sample = jax.jit(lambda points: pointbox.furthest_point_sample(points, 4))
    with pointbox.backend("portable"):
        sample = sample.lower(points).compile()
    with kernels_used() as used:
        sample(points).block_until_ready()
    assert used == ["portable"]


def test_eager_calls_on_a_cpu_compile_nothing(caplog):
    def put(array):
        return jax.device_put(array, jax.devices("cpu")[0])

    points, boxes = street(137, 11)
    with jax.log_compiles():
        pointbox.roipoint_pool3d(put(np.float16(points)), None, put(boxes), 3, lengths=99)
        pointbox.nms3d(put(boxes), put(boxes[:, 0]), 0.5)
        assert "Compiling" not in caplog.text
        put(points) + 1
        assert "Compiling" in caplog.text


def test_a_failing_kernel_raises(place):
    sample = jax.jit(lambda points: pointbox.furthest_point_sample(points, 2))
    broken = mock.patch("pointbox._core.operator.Operator.kernel", side_effect=OSError("broken"))
    with broken, pytest.raises(Exception, match="broken"):
        sample(jnp.ones((4, 3))).block_until_ready()


def test_data_stays_on_its_device_and_in_order(place):
    """A long computation makes the input, and another reads the result."""
    points = street(500, 1)[0]
    size = 64 if place.platform == "cpu" else 4096

    @jax.jit
    def chain(points, matrix):
        matrix = jax.lax.fori_loop(0, 50, lambda _, m: m @ m, matrix)
        late = points * matrix[0, 0]
        return late[pointbox.furthest_point_sample(late, 50)]

    for scale in (1, -2):  # the second call has nothing to compile
        arguments = place.array(points * scale), jnp.eye(size)
        with jax.transfer_guard("disallow"):
            got = chain(*arguments)
        assert_array_equal(got, points[pointbox.furthest_point_sample(points, 50)] * scale)


def test_several_devices_and_no_other_framework():
    python("""
        import os, sys
        os.environ["JAX_PLATFORMS"] = "cpu"
        import jax, numpy as np, pointbox, pytest
        jax.config.update("jax_num_cpu_devices", 2)
        first, second = jax.devices()
        values, indices = np.float32(np.arange(8).reshape(2, 4, 1)), np.int32([[3], [1]])
        gather = pointbox.gather_points

        assert gather(jax.device_put(values, second), indices).devices() == {second}
        assert gather(jax.numpy.array(values), jax.device_put(indices, second)).device == second
        assert not gather(jax.numpy.array(values), indices).committed
        with pytest.raises(ValueError, match="`indices` must be on"):
            gather(jax.device_put(values, first), jax.device_put(indices, second))

        mesh, rows = jax.sharding.Mesh(np.array(jax.devices()), "scenes"), jax.P("scenes")
        sharded = jax.device_put((values, indices), jax.NamedSharding(mesh, rows))
        mapped = jax.shard_map(gather, mesh=mesh, in_specs=rows, out_specs=rows)
        for function in (gather, jax.jit(gather), jax.jit(mapped)):
            assert function(*sharded).tolist() == [[[3]], [[5]]]
            gradient = jax.grad(lambda *arrays: function(*arrays).sum())(*sharded)
            assert gradient[..., 0].tolist() == [[0, 0, 0, 1], [0, 1, 0, 0]]
        assert not {"torch", "triton", "tensorflow", "cupy"} & sys.modules.keys()
    """)


def test_the_example_fits_its_box():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/fit_box_jax.py"))
    assert example["main"]() > 0.95
