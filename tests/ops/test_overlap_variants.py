"""GIoU and DIoU against Shapely, and their gradients against its finite differences."""

import numpy as np
import oracles
import pytest
import shapely
from numpy.testing import assert_allclose, assert_array_equal
from scenes import LARGE, features, proposals, spoiled
from test_overlap import FAMILIES, FUNCTIONS, hard_pairs, recorded

import pointbox

every_variant = pytest.mark.parametrize(
    ("kind", "variant"), [(kind, variant) for kind in ("bev", "3d") for variant in ("giou", "diou")]
)
two_variants = pytest.mark.parametrize(("kind", "variant"), [("3d", "giou"), ("bev", "diou")])
BOX = np.float32([1, 2, 3, 4, 2, 1.5, 0.3])


@oracles.remembered
def oracle(kind, variant, a, b, exact=False):
    """Row by row. Shapely's intersection fails on the hardest pairs, so those are `exact`."""
    a, b = a.astype(float), b.astype(float)
    b[:, :3], a[:, :3] = b[:, :3] - a[:, :3], 0
    first, second = oracles.footprints(a), oracles.footprints(b)
    if exact:
        iou = oracles.exact_overlap(kind, a, b)
    else:
        iou = oracles.measure(kind, shapely.area(shapely.intersection(first, second)), a, b)
    both = shapely.geometrycollections(np.stack([first, second], 1))
    height = np.ptp(
        [box[:, 2] + side * box[:, 5] for box in (a, b) for side in (-0.5, 0.5)], axis=0
    )
    axes = 3 if kind == "3d" else 2
    if variant == "giou":
        hull = shapely.area(shapely.convex_hull(both)) * (height if kind == "3d" else 1)
        union = (a[:, 3 : 3 + axes].prod(1) + b[:, 3 : 3 + axes].prod(1)) / (1 + iou)
        value = iou - 1 + union / hull
    else:
        bounds = shapely.bounds(both)
        spans = np.column_stack([bounds[:, 2:] - bounds[:, :2], height])
        value = iou - (b[:, :axes] ** 2).sum(1) / (spans[:, :axes] ** 2).sum(1)
    solid = (a[:, 3 : 3 + axes] > 0).all(1) & (b[:, 3 : 3 + axes] > 0).all(1)
    return np.where(solid, value, -1)


def all_pairs(a, b):
    return np.repeat(a, len(b), 0), np.tile(b, (len(a), 1))


def slopes(kind, variant, a, b, step=1e-6):
    """Central differences by each column of `a`."""
    a = a.astype(float)
    sides = [[oracle(kind, variant, a + d, b) for d in s * np.eye(7)] for s in (step, -step)]
    return np.subtract(*sides).T / (2 * step)


def gradients(ops, kind, variant, a, b, upstream, aligned=True):
    leaves = [ops.array(boxes).requires_grad_() for boxes in (a, b)]
    with ops.context():
        values = getattr(pointbox, FUNCTIONS[kind])(*leaves, aligned=aligned, variant=variant)
        values.backward(ops.array(upstream))
    return [ops.numpy(leaf.grad) for leaf in leaves]


@every_variant
def test_pairwise(ops, kind, variant):
    rows = 37 if "large" in ops.traits else 2
    boxes = np.stack([proposals(rows + 35, seed=seed, crowd=12)[0] for seed in range(2)])
    got = getattr(ops, FUNCTIONS[kind])(boxes[:, :rows], boxes[:, rows:], variant=variant)
    for table, scene in zip(got, boxes, strict=True):
        wanted = oracle(kind, variant, *all_pairs(scene[:rows], scene[rows:]))
        assert wanted.min() < -0.3 < 0.2 < wanted.max()
        assert_allclose(table.ravel(), wanted, atol=1e-5)


@every_variant
def test_recorded_hard_pairs(ops, dtype, kind, variant):
    a, b = recorded("a", dtype), recorded("b", dtype)
    got = getattr(ops, FUNCTIONS[kind])(np.r_[a, b], np.r_[b, a], aligned=True, variant=variant)
    assert got.dtype == dtype
    assert (abs(got) <= 1).all()
    with np.errstate(all="ignore"):
        wanted = np.tile(oracle(kind, variant, a, b, exact=True), 2)
    assert_allclose(got, wanted, atol=1e-4 if dtype == np.float32 else 1e-7, rtol=0)


@LARGE
@two_variants
@pytest.mark.parametrize("family", FAMILIES)
def test_generated_hard_pairs(ops, kind, variant, family):
    a, b = hard_pairs(family, 60, np.float32)
    got = getattr(ops, FUNCTIONS[kind])(a, b, aligned=True, variant=variant)
    assert_allclose(got, oracle(kind, variant, a, b, exact=True), atol=2e-4, rtol=0)


@two_variants
def test_empty_boxes_give_the_least_and_non_finite_ones_nan(ops, kind, variant):
    bad = spoiled(BOX)
    iou = oracles.overlap(kind, BOX[None], bad)[0]
    wanted = np.where(iou == 0, -1, iou)
    function = getattr(ops, FUNCTIONS[kind])
    assert_allclose(function(BOX[None], bad, variant=variant)[0], wanted, atol=1e-6)
    got = function(bad, np.tile(BOX, (len(bad), 1)), aligned=True, variant=variant)
    assert_allclose(got, wanted, atol=1e-6)


@pytest.mark.needs("torch")
@every_variant
def test_gradients(ops, kind, variant):
    a, b = np.split(proposals(38 if "large" in ops.traits else 7, crowd=5)[0], [-3])
    b = np.vstack([b, a[:17] + np.float32(0.1)]) if "large" in ops.traits else b
    pairs = all_pairs(a, b)
    upstream = features(len(a), len(b))
    of_a, of_b = (slopes(kind, variant, *p) * upstream.reshape(-1, 1) for p in (pairs, pairs[::-1]))
    got = gradients(ops, kind, variant, *pairs, upstream.ravel())
    assert_allclose(got, [of_a, of_b], atol=1e-4)
    if "large" in ops.traits or kind == "3d":
        got = gradients(ops, kind, variant, a, b, upstream, aligned=False)
        assert_allclose(got[0], of_a.reshape(len(a), len(b), 7).sum(1), atol=2e-4)
        assert_allclose(got[1], of_b.reshape(len(a), len(b), 7).sum(0), atol=2e-4)


@pytest.mark.needs("torch")
@two_variants
def test_gradients_of_identical_empty_and_non_finite_boxes_are_zero(ops, kind, variant):
    a = np.vstack([spoiled(BOX), BOX, BOX + np.float32([0, 0, 0, 0, 0, 0, np.pi])])
    a = np.pad(a, [(0, 0), (0, 2)])
    got = gradients(ops, kind, variant, a, np.tile(BOX, (len(a), 1)), np.ones(len(a), "f"))
    assert_allclose(np.hstack(got), 0, atol=1e-5)


@pytest.mark.needs("torch", "large")
@two_variants
def test_gradients_of_boxes_in_line(ops, kind, variant):
    """Equal yaws and edges on one line, as anchors have them, sit on kinks."""
    a = np.float32([[x, y, 0, 4, 2, 2, 0] for x, y in [(1, 0), (7, 0), (0, 5), (6, 5), (1, 0.5)]])
    b = np.tile(np.float32([0, 0, 0, 4, 2, 2, 0]), (len(a), 1))
    got = gradients(ops, kind, variant, a, b, np.ones(len(a), "f"))[0]
    assert_allclose(got, slopes(kind, variant, a, b), atol=1e-4)


@pytest.mark.needs("torch")
@pytest.mark.adapters
def test_no_boxes(ops):
    got = gradients(
        ops, "3d", "giou", BOX[None], np.zeros((0, 7), "f"), np.ones((1, 0), "f"), False
    )
    assert_array_equal(got[0], np.zeros((1, 7)))


def test_an_unknown_variant_is_refused():
    with pytest.raises(ValueError, match="`variant` must be one of 'iou', 'giou', 'diou'"):
        pointbox.boxes_iou3d([BOX], [BOX], variant="ciou")
