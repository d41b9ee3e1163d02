"""Non-maximum suppression."""

import numpy as np
import oracles
import pytest
from numpy.testing import assert_array_equal
from scenes import FLOAT64, LARGE, NON_FINITE, TUNED, batch, city, large, proposals, spoiled

IOUS = ["bev", "3d", "normal"]


def check(ops, boxes, scores, threshold, **options):
    wanted = oracles.suppress(boxes, scores, threshold, **options)
    assert_array_equal(ops.nms3d(boxes, scores, threshold, **options), wanted)
    return wanted


def row(size, step, dtype=np.float32):
    """Boxes of 3 x 2 along x, with falling scores."""
    boxes = np.tile(dtype([0, 0, 0, 3, 2, 1, 0]), (size, 1))
    boxes[:, 0] = step * np.arange(size)
    return boxes, -np.arange(size, dtype=dtype)


@pytest.mark.parametrize("iou", IOUS)
@pytest.mark.parametrize(
    ("size", "threshold"), [(20, 0.5), large(700, 0.0), large(700, 0.1), large(700, 0.7)]
)
def test_proposals(ops, dtype, iou, size, threshold):
    assert 1 < len(check(ops, *proposals(size, dtype), threshold, iou=iou)) < size


@pytest.mark.parametrize("size", [1, 33, *map(large, [2, 31, 32, 63, 64, 65, 129, 257, 1025])])
def test_sizes_around_block_edges(ops, size):
    check(ops, *proposals(size, seed=size), 0.4)


@LARGE
@TUNED
@pytest.mark.parametrize("size", [4095, 4096, 4097, 8191, 8192, 8193])
def test_sizes_around_chunk_edges(ops, size):
    boxes, scores = proposals(size, seed=size)
    boxes[scores.argmin(), 0] = 5000  # the last box must be kept
    check(ops, boxes, scores, 0.4)


@LARGE
@TUNED
def test_more_than_16384_boxes(ops, dtype):
    """A GPU sorts this many in another way, which must order special scores and padding alike."""
    boxes, scores, wanted = city(17)
    assert_array_equal(ops.nms3d(dtype(boxes), dtype(scores), 0.4), wanted)
    values = dtype([0, -0.0, 0.5, -0.5, -np.nan, *NON_FINITE])
    scores = np.random.default_rng(0).choice(values, 17_000)
    keep, count = ops.nms3d_padded(row(17_000, 9, dtype)[0], scores, 0.4, 17_000, lengths=16_900)
    assert count == 16_900
    assert keep.tolist() == [*np.argsort(-scores[:count], kind="stable"), *[-1] * 100]


@LARGE
@pytest.mark.parametrize("iou", IOUS)
def test_several_chunks_with_labels_and_ties(ops, dtype, iou):
    boxes, scores = proposals(4500, dtype, crowd=30)
    check(ops, boxes, scores.round(2), 0.2, iou=iou, labels=np.arange(4500) % 3)


@pytest.mark.parametrize("size", [40, large(1100), pytest.param(9001, marks=[LARGE, TUNED])])
@pytest.mark.parametrize("stride", [2, large(3)])
def test_a_chain_in_which_each_box_decides_the_next(ops, size, stride):
    got = ops.nms3d(*row(size, 1), {2: 0.4, 3: 0.1}[stride])
    assert_array_equal(got, np.arange(0, size, stride))


@pytest.mark.parametrize("size", [9, large(4200)])
def test_all_on_one_spot(ops, size):
    boxes, scores = proposals(size)
    boxes[:] = boxes[0]
    assert ops.nms3d(boxes, scores, 0.99).tolist() == [scores.argmax()]
    boxes[:, 6] = np.random.default_rng(0).uniform(-4, 4, size)
    check(ops, boxes, scores, 0.7)


@pytest.mark.parametrize("size", [30, pytest.param(9001, marks=[LARGE, TUNED])])
def test_all_apart(ops, size):
    boxes, scores = row(size, 3)  # they touch, which is no overlap
    assert_array_equal(ops.nms3d(boxes, -scores, 0), np.arange(size)[::-1])


@LARGE
def test_boxes_of_very_different_sizes_and_places(ops):
    boxes, scores = proposals(900)
    boxes[::50, 3] *= 30
    boxes[7::100, 3:5] *= 20
    boxes[1::9, :2] += 10_000
    boxes[[2, 3], 0] = 1e7, -1e7
    check(ops, boxes, scores, 0.01)


@LARGE
def test_thin_and_turned_duplicates(ops):
    boxes = np.tile(np.float32([8.4, 3.1, 0, 20, 0.01, 1, 0.6]), (5, 1))
    boxes[:, 6] += [0, np.pi, 0, np.pi / 2, 0.01]
    boxes[3, 3:5] = 0.01, 20
    assert ops.nms3d(boxes, np.ones(5, np.float32), 0.99).tolist() == [0, 4]


@pytest.mark.parametrize("iou", ["bev", large("3d"), large("normal")])
def test_the_threshold_is_strict_and_rounded_to_the_geometrys_type(ops, dtype, iou):
    scene = row(2, 1, dtype)  # their IoU is 4 / 8
    assert len(ops.nms3d(*scene, 0.5, iou=iou)) == 2
    assert len(ops.nms3d(*scene, 0.5 - 1e-6, iou=iou)) == 1
    assert len(ops.nms3d(*scene, 0.5 - 1e-12, iou=iou)) == (2 if dtype is np.float32 else 1)


@pytest.mark.parametrize("iou", ["bev", large("3d"), large("normal")])
def test_a_threshold_of_one_keeps_even_identical_boxes(ops, iou):
    boxes = np.repeat(proposals(20)[0], 2, 0)
    assert_array_equal(ops.nms3d(boxes, np.ones(40, np.float32), 1, iou=iou), np.arange(40))


@LARGE
def test_a_threshold_of_zero_drops_the_slightest_overlap(ops):
    boxes, scores = row(3, 3)
    boxes[1, 0] -= 0.001
    assert ops.nms3d(boxes, scores, 0).tolist() == [0, 2]


@LARGE
def test_kinds_of_iou(ops):
    boxes, scores = row(3, 0)
    boxes[1, 2], boxes[2, 6] = 5, np.pi / 2
    assert ops.nms3d(boxes, scores, 0.6).tolist() == [0, 2]
    assert ops.nms3d(boxes, scores, 0.6, iou="3d").tolist() == [0, 1, 2]
    assert ops.nms3d_normal(boxes, scores, 0.6).tolist() == [0]


@LARGE
def test_nms3d_normal_takes_labels_and_max_keep(ops):
    (boxes, scores), labels = proposals(40), np.arange(40) % 2
    got = ops.nms3d_normal(boxes, scores, 0.3, labels=labels, max_keep=12)
    assert_array_equal(got, oracles.suppress(boxes, scores, 0.3, "normal", labels)[:12])


@pytest.mark.adapters
def test_order_of_special_scores(ops, dtype):
    tiny = np.finfo(dtype).smallest_subnormal
    scores = dtype([np.nan, -0.0, -np.inf, 0, 1, -np.nan, np.inf, -0.0, 1, -1, tiny, np.inf])
    got = ops.nms3d(row(12, 9, dtype)[0], scores, 0.5)
    assert got.tolist() == [6, 11, 4, 8, 10, 1, 3, 7, 9, 2, 0, 5]


@pytest.mark.parametrize("size", [30, large(1500), pytest.param(9000, marks=[LARGE, TUNED])])
@pytest.mark.parametrize(
    "values", [large([0.5]), [0, -0.0, 0.5, -0.5, -np.nan, *NON_FINITE]], ids=len
)
def test_equal_scores_keep_index_order(ops, size, values):
    scores = np.random.default_rng(0).choice(np.float32(values), size)
    check(ops, proposals(size, crowd=20)[0], scores, 0.3)


@FLOAT64
@LARGE
@pytest.mark.adapters
def test_float64_scores_are_not_rounded_for_float32_boxes(ops):
    assert ops.nms3d(row(2, 0)[0], np.array([1, 1 + 1e-12]), 0.5).tolist() == [1]


@pytest.mark.parametrize("iou", ["3d", large("bev"), large("normal")])
@pytest.mark.parametrize("best", [large("sound"), "spoiled"])
def test_empty_and_non_finite_boxes_are_kept_and_suppress_nothing(ops, iou, best):
    """A column that this kind of IoU ignores does not spoil a box."""
    box = np.float32([1, 2, 3, 4, 2, 1, 0])
    boxes = np.vstack([box, *[spoiled(box)] * (2 if "large" in ops.traits else 1)])
    scores = np.arange(len(boxes), dtype=np.float32) * (-1 if best == "sound" else 1)
    check(ops, boxes, scores, 0.0, iou=iou)


@pytest.mark.parametrize(
    "names",
    [
        large([0, 1, 2]),
        large([-1, -7, 2**31 - 1]),
        pytest.param([0, 2**32, 2**62, 2**62 + 1], marks=FLOAT64),
    ],
    ids=["small", "negative", "wide"],
)
def test_labels(ops, names):
    labels = np.random.default_rng(0).choice(names, 30)
    check(ops, *proposals(30, crowd=20), 0.3, labels=labels)


@pytest.mark.parametrize(
    ("size", "limits"),
    [
        (30, [0, 5, 2**70]),
        large(700, [1, 31, 32, 33, 64, 699, 700]),
        pytest.param(9000, [1, 500, 4096, 4097], marks=[LARGE, TUNED]),
    ],
    ids=["30", "700", "9000"],
)
def test_max_keep(ops, size, limits):
    boxes, scores = proposals(size, crowd=2)
    wanted = oracles.suppress(boxes, scores, 0.6)
    for limit in limits:
        assert_array_equal(ops.nms3d(boxes, scores, 0.6, max_keep=limit), wanted[:limit])


def check_padded(ops, boxes, scores, width, lengths=None, labels=None, iou="bev"):
    got = ops.nms3d_padded(boxes, scores, 0.3, width, lengths=lengths, labels=labels, iou=iou)
    assert (got.keep.shape, got.count.shape) == ((len(boxes), width), (len(boxes),))
    for b in range(len(boxes)):
        rows = b, slice(None if lengths is None else max(lengths[b], 0))
        names = None if labels is None else labels[rows]
        kept = oracles.suppress(boxes[rows], scores[rows], 0.3, iou, names)[:width].tolist()
        assert got.keep[b].tolist() == kept + [-1] * (width - len(kept))
        assert got.count[b] == len(kept)


@pytest.mark.parametrize(
    ("width", "iou"), [(0, "bev"), large(4, "normal"), large(20, "3d"), (300, "bev")]
)
def test_padded(ops, width, iou):
    boxes, scores = batch(proposals(20, seed=seed) for seed in range(2))
    check_padded(ops, boxes, scores, width, labels=np.arange(40).reshape(2, 20) // 7 % 2, iou=iou)


@pytest.mark.parametrize("garbage", [None, large(np.nan), large(np.inf)])
@pytest.mark.parametrize("size", [20, large(300), pytest.param(4300, marks=[LARGE, TUNED])])
def test_lengths_are_clamped_and_hide_the_padding(ops, size, garbage):
    lengths = np.array([size - 1, size // 2, 1, 0, -3, size + 9])
    boxes, scores = batch(proposals(size, seed=seed, crowd=10) for seed in range(6))
    scores[:, 2:8] = [np.nan, -np.inf] * 3  # these still come before the padding
    padding = np.arange(size) >= lengths[:, None]
    scores[padding] = 9
    if garbage is not None:  # otherwise the padding would suppress real boxes
        boxes[padding] = scores[padding] = garbage
    check_padded(ops, boxes, scores, size, lengths)


@FLOAT64
@LARGE
@pytest.mark.adapters
def test_lengths_beyond_32_bits(ops):
    check_padded(ops, *batch([proposals(10)] * 2), 10, np.array([2**32 + 1, 5 - 2**32]))


@LARGE
@pytest.mark.adapters
def test_padded_without_a_batch(ops):
    keep, count = ops.nms3d_padded(*row(6, 1), 0.4, 4, lengths=4)
    assert (keep.tolist(), count.tolist()) == ([0, 2, -1, -1], 2)


@pytest.mark.parametrize("size", [60, large(1500)])
@pytest.mark.parametrize(("threshold", "iou"), [(0, "bev"), (0.001, "3d"), (0.1, "bev")])
def test_boxes_of_very_different_sizes(ops, size, threshold, iou):
    boxes, scores = proposals(size)
    boxes[:, 3:5] *= np.random.default_rng(0).choice([0.01, 1, 1, 1, 1, 40], (size, 1))
    wanted = oracles.suppress(boxes, scores, threshold, iou)
    assert_array_equal(ops.nms3d(boxes, scores, threshold, iou=iou), wanted)
