"""The gradients of overlap and IoU, against finite differences of the oracle's areas."""

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scenes import LARGE, features, large, proposals, spoiled
from test_overlap import CASES, FUNCTIONS, every_measure

import pointbox

pytestmark = pytest.mark.needs("torch")
both_modes = pytest.mark.parametrize("aligned", [True, False], ids=["aligned", "pairwise"])
BOX = np.array([1.0, 2, 3, 4, 2, 1.5, 0.3])


def gradients(ops, kind, a, b, upstream=None, aligned=True):
    leaves = [ops.array(boxes).requires_grad_() for boxes in (a, b)]
    with ops.context():
        values = getattr(pointbox, FUNCTIONS[kind])(*leaves, aligned=aligned)
        if upstream is None:
            values.sum().backward()  # this upstream has strides of 0
        else:
            values.backward(ops.array(upstream))
    return [ops.numpy(leaf.grad) for leaf in leaves]


@oracles.remembered
def differences(measure, kind, a, b, step=1e-6):
    """Central differences of an oracle by each column: for `a` and for `b`, ``(..., 7)``."""
    a, b, steps = a.astype(float), b.astype(float), step * np.eye(7)
    of_a = [measure(kind, a + d, b) - measure(kind, a - d, b) for d in steps]
    of_b = [measure(kind, a, b + d) - measure(kind, a, b - d) for d in steps]
    return np.stack(of_a, -1) / (2 * step), np.stack(of_b, -1) / (2 * step)


def assert_close(got, wanted):
    slack = 2e-4 if got.dtype == np.float32 else 1e-5
    assert_allclose(got, wanted, rtol=slack, atol=slack)


@every_measure
@pytest.mark.parametrize(("rows", "columns", "crowd"), [(4, 34, 2), large(70, 33, 25)])
def test_pairwise(ops, dtype, kind, rows, columns, crowd):
    boxes = np.stack([proposals(rows + columns, seed=seed, crowd=crowd)[0] for seed in range(2)])
    a, b = boxes[:, :rows].astype(dtype), boxes[:, rows:].astype(dtype)
    upstream = features(2, rows, columns, dtype=dtype)
    got = gradients(ops, kind, a, b, upstream, aligned=False)
    for scene in range(2):
        of_a, of_b = differences(oracles.overlap, kind, boxes[scene, :rows], boxes[scene, rows:])
        assert of_a.any()
        assert_close(got[0][scene], (of_a * upstream[scene, ..., None]).sum(1))
        assert_close(got[1][scene], (of_b * upstream[scene, ..., None]).sum(0))


def diagonal(kind, a, b):
    return oracles.overlap(kind, a, b).diagonal()


@every_measure
def test_aligned_with_further_columns(ops, dtype, kind):
    a, b = proposals(60, crowd=100)[0].reshape(2, 30, 7)
    wide_a = np.hstack([a, np.full((30, 2), np.nan)]).astype(dtype)
    upstream = features(5, 30, dtype=dtype)  # five scenes take more than one block of threads
    got = gradients(ops, kind, np.stack([wide_a] * 5), np.stack([b.astype(dtype)] * 5), upstream)
    assert not got[0][..., 7:].any()
    for side, wanted in zip(got, differences(diagonal, kind, a, b), strict=True):
        assert_close(side[..., :7], wanted * upstream[..., None])


def parallel_pairs():
    """Crossing, nested and identical boxes, and ones that share faces, at quarter turns."""
    pairs = []
    for yaw, turns in [(0, 0), (0.3, 0), (0.3, 1), (-2, 2)]:
        for along, across, up, *size in [
            (0.7, 0.4, 0.2, 3, 2.5, 1),
            (0.2, 0.1, 0.1, 1, 1, 1),
            (0, 0, 0, 4, 2, 1.5),
            (1, 0, 0, 4, 2, 1.5),
            (1, 0.5, 0.25, 2, 1, 1),
        ]:
            shift = (along + 1j * across) * np.exp(1j * yaw)
            size[:2] = size[1::-1] if turns % 2 else size[:2]
            centre = BOX[:3] + np.array([shift.real, shift.imag, up])
            pairs.append([[*BOX[:6], yaw], [*centre, *size, yaw + turns * np.pi / 2]])
    return np.array(pairs).swapaxes(0, 1)


@every_measure
def test_parallel_and_coincident_edges(ops, dtype, kind):
    a, b = parallel_pairs()
    got = gradients(ops, kind, a.astype(dtype), b.astype(dtype))
    for side, wanted in zip(got, differences(oracles.exact_overlap, kind, a, b), strict=True):
        assert_close(side, wanted)


@every_measure
@both_modes
@LARGE
def test_gradcheck(ops, kind, aligned):
    a, b = parallel_pairs()[:, [0, 5, 6, 10]]
    b[0, 6] += 0.4
    leaves = [ops.array(boxes).requires_grad_() for boxes in (a, b)]
    function = getattr(pointbox, FUNCTIONS[kind])
    with ops.context():
        assert ops.torch.autograd.gradcheck(
            lambda a, b: function(a, b, aligned=aligned), leaves, fast_mode=True
        )


@pytest.mark.parametrize("kind", ["bev", "3d"])
def test_identical_boxes_are_at_rest(ops, dtype, kind):
    boxes = proposals(100, dtype)[0]
    for side in gradients(ops, kind, boxes, boxes):
        assert_allclose(side, 0, atol=20 * np.finfo(dtype).eps)


@every_measure
@both_modes
def test_pairs_that_do_not_overlap_add_nothing_whatever_their_upstream(ops, kind, aligned):
    box = np.float32([1, 2, 3, 4, 2, 1.5, 0])
    apart = box + np.float32([[4, 0, 0], [0, 2, 0], [4, 2, 0], [0, 2.1, 0], [90, 0, 0]]) @ np.eye(
        3, 7
    )
    others = np.vstack([spoiled(box), apart, box + 1.5 * np.eye(7)[2]]).astype(np.float32)
    others = others[~(getattr(ops, FUNCTIONS[kind])(box[None], others)[0] > 0)]
    assert len(others) > 25
    boxes = np.tile(box, (len(others) if aligned else 2, 1))
    upstream = np.full(len(others) if aligned else (2, len(others)), np.inf, np.float32)
    for side in gradients(ops, kind, boxes, others, upstream, aligned):
        assert_array_equal(side, 0)


@pytest.mark.parametrize("kind", ["area", "bev"])
def test_views_from_above_ignore_height(ops, kind):
    a, b = proposals(20, crowd=100)[0].reshape(2, 10, 7)
    wanted = gradients(ops, kind, a, b)
    a[:, 2], b[:, 5] = np.nan, -1
    assert_array_equal(gradients(ops, kind, a, b), wanted)


@every_measure
def test_hard_pairs_are_finite(ops, dtype, kind):
    a, b = (np.array([case[key] for case in CASES], dtype) for key in "ab")
    assert np.isfinite(gradients(ops, kind, a, b)).all()


@pytest.mark.parametrize(("rows", "columns"), [(0, 3), (3, 0), (0, 0)])
def test_no_boxes(ops, rows, columns):
    a, b = np.tile(BOX, (rows, 1)), np.tile(BOX, (columns, 1))
    for side, boxes in zip(gradients(ops, "3d", a, b, aligned=False), (a, b), strict=True):
        assert_array_equal(side, np.zeros_like(boxes), strict=True)


@LARGE
@pytest.mark.parametrize(("scenes", "rows", "columns"), [(1, 40, 3000), (4100, 2, 40)])
def test_pairwise_is_the_sum_of_its_pairs_and_repeats(ops, scenes, rows, columns):
    """These sizes take several chunks, strips and threads."""
    boxes = proposals(scenes * (rows + columns), crowd=scenes * 400)[0].reshape(scenes, -1, 7)
    a, b = boxes[:, :rows], boxes[:, rows:]
    got = gradients(ops, "3d", a, b, aligned=False)
    pairs = gradients(ops, "3d", a.repeat(columns, 1), np.tile(b, (1, rows, 1)))
    of_a, of_b = (side.reshape(scenes, rows, columns, 7).astype(float) for side in pairs)
    assert_close(got[0], of_a.sum(2))
    assert_close(got[1], of_b.sum(1))
    for side, again in zip(got, gradients(ops, "3d", a, b, aligned=False), strict=True):
        assert_array_equal(side, again)


def test_half_boxes_get_half_gradients(ops):
    a, b = proposals(20, np.float16, crowd=100)[0].reshape(2, 10, 7)
    wanted = gradients(ops, "3d", a.astype(np.float32), b.astype(np.float32))
    for side, single in zip(gradients(ops, "3d", a, b), wanted, strict=True):
        assert_array_equal(side, single.astype(np.float16), strict=True)
