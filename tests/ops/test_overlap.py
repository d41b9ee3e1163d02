"""Areas of intersection, and IoU from above and in 3D."""

import json
from pathlib import Path

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scenes import LARGE, TUNED, batch, large, proposals, spoiled

FUNCTIONS = {"area": "boxes_overlap_bev", "bev": "boxes_iou_bev", "3d": "boxes_iou3d"}
TOLERANCE = {"float32": 1e-4, "float64": 1e-7}
CASES = json.loads((Path(__file__).parents[1] / "data/box_cases.json").read_text())
CASE_KEYS = {"area": "overlap_bev", "bev": "iou_bev", "3d": "iou_3d"}

every_measure = pytest.mark.parametrize("kind", FUNCTIONS)


def measure(ops, kind, a, b, **options):
    got = getattr(ops, FUNCTIONS[kind])(a, b, **options)
    assert got.dtype == a.dtype
    assert not (got < 0).any()
    assert kind == "area" or not (got > 1).any()
    return got


def assert_close(kind, got, wanted, a, b):
    """IoUs are held to the tolerance, and areas to that share of the larger box."""
    assert got.shape == wanted.shape
    scale = np.maximum(a[..., 3] * a[..., 4], b[..., 3] * b[..., 4]) if kind == "area" else 1
    wrong = ~(abs(got - wanted) <= TOLERANCE[got.dtype.name] * scale)
    a, b = (np.broadcast_to(boxes, (*got.shape, 7))[wrong].tolist() for boxes in (a, b))
    assert not a, f"{len(a)} wrong: {a[0]} and {b[0]} gave {got[wrong][0]}, not {wanted[wrong][0]}"


def check_pairs(ops, kind, a, b, wanted):
    """Check rows of pairs in both orders, aligned and, given the time, among all pairs."""
    results = [measure(ops, kind, *pair, aligned=True) for pair in [(a, b), (b, a)]]
    if "large" in ops.traits or len(a) < 32:
        results += [measure(ops, kind, *pair).diagonal() for pair in [(a, b), (b, a)]]
    for got in results:
        assert_close(kind, got, wanted, a, b)
    return results


def recorded(key, dtype=float):
    return np.array([case[key] for case in CASES], dtype)


@every_measure
def test_the_exact_oracle_agrees_with_the_recorded_cases_and_with_shapely(kind):
    exact = oracles.exact_overlap(kind, recorded("a"), recorded("b"))
    assert_allclose(exact, recorded(CASE_KEYS[kind]), rtol=1e-12, atol=1e-30)
    a, b = proposals(100, float, crowd=200)[0].reshape(2, 50, 7)
    assert_allclose(oracles.exact_overlap(kind, a, b), oracles.overlap(kind, a, b).diagonal())


@every_measure
def test_recorded_hard_pairs(ops, dtype, kind):
    a, b = recorded("a", dtype), recorded("b", dtype)
    wanted = recorded(CASE_KEYS[kind])
    for got in check_pairs(ops, kind, a, b, wanted):
        assert not got[(wanted == 0) & (recorded("kind", str) != "touching_corner")].any()


def moved(boxes, along, across):
    """Boxes shifted in their own frames."""
    shift = (along + 1j * across) * np.exp(1j * boxes[:, 6])
    return boxes + np.stack([shift.real, shift.imag, *np.zeros((5, len(boxes)))], 1)


def hard_pairs(family, size, dtype):
    """Pairs from squares to 2,000 : 1, at any yaw, some of them far from the origin."""
    rng = np.random.default_rng(list(family.encode()))

    def spread(low, high):
        return np.exp(rng.uniform(np.log(low), np.log(high), size))

    def either(*values):
        return rng.choice(values, size)

    length, share = spread(0.5, 40), rng.uniform(-1, 1, size)
    width = length / np.where(rng.random(size) < 0.4, 2000, spread(1, 2000))
    centre = rng.uniform(-1, 1, (3, size)) * either(0, 1, 50, 10_000)
    yaw = np.where(
        rng.random(size) < 0.2, either(0, 1, 2, -1) * np.pi / 2, rng.uniform(-4, 4, size)
    )
    a = np.stack([*centre, length, width, spread(0.5, 3), yaw], 1).astype(dtype).astype(float)
    b = a.copy()
    match family:
        case "turned_by_pi":
            b[:, 6] += either(-np.pi, np.pi)
        case "turned_by_half_pi":
            b = moved(a, either(0, 1) * share * length, 0)[:, [0, 1, 2, 4, 3, 5, 6]]
            b[:, 6] += either(-1, 1, 3) * np.pi / 2
        case "turned_a_little":
            b[:, 6] += either(-1, 1) * spread(1e-8, 1e-2)
        case "shifted_along":
            b = moved(a, share * length, either(0, 0.3) * width)
            b[:, 6] += either(0, np.pi, -np.pi)
        case "shared_edge":
            b = moved(a, share * length, either(-1, 1) * width)
            b[:, 6] += either(0, np.pi)
        case "shared_end_or_corner":
            b = moved(a, either(-1, 1) * length, either(-1, 0, 1) * width)
        case "nested":  # flush with up to three sides
            x, y = either(1, 0.999, 0.5), either(1, 0.999, 0.5)
            b = moved(a, either(0, 1) * (1 - x) * length / 2, either(0, -1) * (1 - y) * width / 2)
            b[:, 3:5] *= np.stack([x, y], 1)
        case "crossing":
            b = moved(a, share * length / 2, 0)
            b[:, 6] += rng.uniform(-4, 4, size)
        case "many_turns":
            b = moved(a, either(0, 1) * share * length, 0)
            a[:, 6] += 2 * np.pi * rng.integers(-20, 20, size)
            b[:, 6] += np.pi * rng.integers(-40, 40, size)
        case "stacked":
            b[:, 2] += either(0.5, 1, -1, 1.5) * a[:, 5]
            b[:, 5] *= either(1, 0.3, 2)
        case _:
            assert family == "identical"
    return a.astype(dtype), b.astype(dtype)


FAMILIES = [
    "identical",
    "turned_by_pi",
    "turned_by_half_pi",
    "turned_a_little",
    "shifted_along",
    "shared_edge",
    "shared_end_or_corner",
    "nested",
    "crossing",
    "many_turns",
    "stacked",
]


@pytest.mark.parametrize("family", FAMILIES)
def test_families_of_hard_pairs(ops, dtype, family):
    size, kinds = (400, FUNCTIONS) if "large" in ops.traits else (128, ["3d"])
    a, b = hard_pairs(family, size, dtype)
    for kind in kinds:
        wanted = oracles.exact_overlap(kind, a, b)
        assert_close(kind, measure(ops, kind, a, b, aligned=True), wanted, a, b)
        assert_close(kind, measure(ops, kind, b, a, aligned=True), wanted, b, a)


@pytest.mark.parametrize("size", [2, large(40)])
def test_hard_pairs_among_all_pairs(ops, dtype, size):
    a, b = np.concatenate([hard_pairs(family, size, dtype) for family in FAMILIES], 1)
    check_pairs(ops, "bev", a, b, oracles.exact_overlap("bev", a, b))


@every_measure
def test_disjoint_boxes_give_exactly_zero(ops, dtype, kind):
    """Each second box clears a side of the first by a millimetre or more, at any angle."""
    rng, size = np.random.default_rng(0), 600 if "large" in ops.traits else 64
    a, b = proposals(2 * size, float)[0].reshape(2, size, 7)
    turn = rng.uniform(-4, 4, size) * (rng.random(size) < 0.8)
    reach = (b[:, 3] * abs(np.sin(turn)) + b[:, 4] * abs(np.cos(turn)) + a[:, 4]) / 2
    gap = 10 ** rng.uniform(-3, 0, size)
    b[:, :3] = moved(a, rng.uniform(-2, 2, size), rng.choice([-1, 1], size) * (reach + gap))[:, :3]
    b[:, 6] = a[:, 6] + turn
    for got in check_pairs(ops, kind, a.astype(dtype), b.astype(dtype), np.zeros(size)):
        assert not got.any()


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_iou_does_not_depend_on_the_unit(ops, dtype, scale):
    a, b = (proposals(60, crowd=100)[0] * ([scale] * 6 + [1])).astype(dtype).reshape(2, 30, 7)
    got = measure(ops, "3d", a, b, aligned=True)
    assert_close("3d", got, oracles.exact_overlap("3d", a, b), a, b)


@every_measure
@pytest.mark.parametrize(
    ("rows", "columns", "crowd"),
    [
        *[
            (1, 1, 5),
            (9, 33, 5),
            large(33, 65, 5),
            large(1, 2049, 50),
            large(2049, 1, 50),
            large(127, 129, 1000),
        ],
        *[large(64, 256, 5), large(1025, 700, 5)],
    ],
)
def test_proposals(ops, dtype, kind, rows, columns, crowd):
    a, b = np.split(proposals(rows + columns, dtype, crowd=crowd)[0], [rows])
    got, wanted = measure(ops, kind, a, b), oracles.overlap(kind, a, b)
    assert_close(kind, got, wanted, a[:, None], b[None])
    assert not got[wanted == 0].any()


@pytest.mark.parametrize("kind", [large("area"), large("bev"), "3d"])
def test_batch(ops, kind):
    scenes = [np.split(proposals(20, seed=seed)[0], [9]) for seed in range(3)]
    a, b = batch(scenes)
    wanted = np.stack([oracles.overlap(kind, *scene) for scene in scenes])
    assert_close(kind, measure(ops, kind, a, b), wanted, a[:, :, None], b[:, None])
    b = b[:, :9]
    assert_close(kind, measure(ops, kind, a, b, aligned=True), wanted.diagonal(0, 1, 2), a, b)


@every_measure
def test_empty_boxes_give_zero_and_non_finite_ones_nan(ops, dtype, kind):
    """Near or far, and whatever the other box is. Seen from above, z and dz do not count."""
    box = dtype([1, 2, 3, 4, 2, 1, 0.5])
    boxes = np.vstack([spoiled(box), box, box + dtype([900, 0, 0, 0, 0, 0, 0])])
    got, wanted = measure(ops, kind, boxes, boxes), oracles.overlap(kind, boxes, boxes)
    assert_allclose(got, wanted, rtol=1e-5)
    others = np.tile(box, (len(boxes), 1))
    assert_allclose(measure(ops, kind, boxes, others, aligned=True), wanted[:, -2], rtol=1e-5)
    assert_allclose(measure(ops, kind, others, boxes, aligned=True), wanted[-2], rtol=1e-5)


@LARGE
@TUNED
@pytest.mark.parametrize("columns", [520, 4200])
def test_odd_boxes_in_a_large_batch(ops, columns):
    box = np.float32([1, 2, 3, 4, 2, 1, 0.5])
    odd = np.vstack([spoiled(box), box * np.float32([9, 1, 1, 30, 1, 1, 0])])
    scenes = [np.split(proposals(520 + columns, seed=seed)[0], [520]) for seed in range(2)]
    a, b = batch(scenes)
    a[:, : len(odd)] = b[:, -len(odd) :] = odd
    got = measure(ops, "bev", a, b)
    for scene in range(2):
        assert_allclose(got[scene, :99], oracles.overlap("bev", a[scene, :99], b[scene]), atol=1e-4)


def test_conventions(ops):
    """Yaw is counter-clockwise, dx lies along the heading, and z is the centre."""
    a = np.float32([[0, 0, 0, 8, 2, 2, np.pi / 4]])
    b = np.float32([[2, 2, 1, 1, 1, 1, 0], [2, -2, 1, 1, 1, 1, 0], [0, 0, 1.5, 1, 1, 1, 0]])
    assert_allclose(ops.boxes_overlap_bev(a, b), [[1, 0, 1]], rtol=1e-5)
    assert_allclose(ops.boxes_iou_bev(a, b), [[1 / 16, 0, 1 / 16]], rtol=1e-5)
    assert_allclose(ops.boxes_iou3d(a, b), [[0.5 / 32.5, 0, 0]], rtol=1e-5)


def test_upright_boxes_that_touch_give_exactly_zero(ops, dtype):
    a = dtype([[0, 0, 0, 4, 2, 1, 0]])
    b = a + dtype([[x, y, 0, 0, 0, 0, 0] for x, y in [(4, 0), (-4, 1), (1, 2), (4, -2)]])
    assert_array_equal(ops.boxes_overlap_bev(a, b), [[0, 0, 0, 0]])
