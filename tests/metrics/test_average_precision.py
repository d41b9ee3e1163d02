"""Average precision in the lidar's frame. tests_clients holds it to nuscenes-devkit."""

import math

import numpy as np
import oracles
import pytest
from scenes import proposals

from pointbox.io import Boxes
from pointbox.metrics import average_precision


def cars(*places, scores=None, labels=None):
    return Boxes(np.reshape([[x, 0, 0, 4, 2, 2, 0] for x in places], (-1, 7)), scores, labels)


@pytest.mark.parametrize("match", ["3d", "bev", "distance"])
def test_matches_are_the_greedy_ones(match):
    rng, found, truth = np.random.default_rng(0), [], []
    for seed in range(8):
        boxes = Boxes(*proposals(60, float, seed, 30), rng.choice(["car", "bus"], 60))
        found.append(boxes[: 5 * seed])
        truth.append(boxes[40 : 40 + 7 * (seed % 4)])
    thresholds = {"car": (0.3, 0.6), "bus": (0.5, 0.2)}
    scores = average_precision(found, truth, match=match, threshold=thresholds)
    assert 0.05 < scores.mean < 0.95
    for frame, (ours, labels) in enumerate(zip(found, truth, strict=True)):
        sign, quality = -1, -np.linalg.norm(ours.boxes[:, None, :2] - labels.boxes[:, :2], axis=2)
        if match != "distance":
            sign, quality = 1, oracles.overlap(match, ours.boxes, labels.boxes)
        for step in range(2):
            wanted, owners = [-1] * len(ours), [-1] * len(labels)
            for i in np.argsort(-ours.scores):
                name = ours.labels[i]
                free = [j for j, n in enumerate(labels.labels) if n == name and owners[j] < 0]
                best = max(free, key=quality[i].__getitem__, default=None)
                if free and quality[i, best] > sign * thresholds[name][step]:
                    wanted[i], owners[best] = best, i
            assert [a.tolist() for a in scores.matches(frame, step)] == [wanted, owners]


def test_worked_examples():
    found, truth = cars(10, 50, 20, 30, scores=[4, 3, 2, 1]), cars(10, 20, 30, 40)
    assert average_precision(found, truth).mean == (1 + 3 / 4 + 3 / 4) / 4
    half = average_precision(cars(10, scores=[1]), cars(10, 20), match="distance")
    assert half.mean == pytest.approx(40 / 90)
    assert [curve.threshold for curve in half] == [0.5, 1, 2, 4]
    for match in ("3d", "bev", "distance"):
        perfect = cars(10, 20, 30, 40, scores=[1] * 4)
        assert average_precision(perfect, truth, match=match).mean == pytest.approx(1)
        assert average_precision([[]], [truth], match=match).mean == 0
        assert math.isnan(average_precision([], [], match=match).mean)


def test_the_order_of_equal_scores_does_not_change_ap_by_iou():
    for places in ((10, 50), (50, 10)):
        assert average_precision(cars(*places, scores=[1, 1]), cars(10)).mean == 0.5


def test_a_match_counts_in_the_range_of_its_label():
    found = cars(30.1, 60, 45, np.nan, scores=[4, 3, 2, 1])
    scores = average_precision(found, cars(29.9, 45), ranges=[0, 30, math.inf])
    assert [(c.range, c.labels, c.detections, c.ap) for c in scores] == [
        ((0, math.inf), 2, 4, pytest.approx(5 / 6)),
        ((0, 30), 1, 1, 1),
        ((30, math.inf), 1, 2, 0.5),
    ]


def test_classes_without_labels_are_left_out_with_a_warning():
    found = cars(10, 20, scores=[1, 2], labels=["car", "bus"])
    with pytest.warns(UserWarning, match=r"no label of \['bus'\].* classes are \['car'\]"):
        assert average_precision(found, cars(10, labels=["car"])).mean == 1
    assert average_precision(found, cars(10, labels=["car"]), threshold={"car": 0.7}).ap == {
        "car": 1
    }


@pytest.mark.parametrize("labels", [None, ["Car", "bus"], [0, 1]])
def test_classes_must_be_named_alike(labels):
    found = cars(10, 20, scores=[1, 2], labels=["car", "bus"])
    with pytest.raises(ValueError, match=r"\['bus', 'car'\]"):
        average_precision(found, cars(10, 20, labels=labels))


def test_velocities_are_no_score_and_class():
    moving = np.array([[10, 0, 0, 4, 2, 2, 0, 0.5, 0]])
    for found, labels in (moving, cars(10)), (cars(10, scores=[1]), moving):
        with pytest.raises(ValueError, match=r"\[0\]`: .*velocities.*`Boxes`"):
            average_precision(found, labels)


@pytest.mark.parametrize(
    ("found", "options", "message"),
    [
        ([cars(1)], {}, r"`detections\[0\]` has no scores"),
        ([cars(1, scores=[np.nan])], {}, "a score that is NaN"),
        ([], {}, "0 and 1 frames"),
        ([np.ones((2, 5))], {}, r"`detections\[0\]`: the boxes must have shape"),
        ([cars()], {"threshold": 70}, "from 0 to 1"),
        ([cars()], {"threshold": {1: 0.5, 2: (0.5, 0.7)}}, "as many values"),
        ([cars()], {"ranges": (50, 30)}, "rising"),
    ],
)
def test_errors(found, options, message):
    with pytest.raises(ValueError, match=message):
        average_precision(found, [cars(1)], **options)


def test_one_array_is_one_frame():
    cars = np.array([[10, 0, 0, 4, 2, 2, 0], [40, 0, 0, 4, 2, 2, 0]])
    assert average_precision(np.c_[cars[:1], [0.9]], cars).mean == 0.5


@pytest.mark.parametrize("match", ["3d", "distance"])
def test_ignored_labels_may_be_found_or_missed(match):
    truth = cars(10, 20, 30, 10.2).with_fields(hard=["false", "True", "true", "true"])
    found = cars(20, 10.15, scores=[0.9, 0.8])  # the second is nearer to an ignored label
    for ignore in ("hard", [[False, True, True, True]]):
        scores = average_precision([found], [truth], match=match, ignore=ignore)
        assert scores.mean == pytest.approx(1)
        assert (scores.curves[0].labels, scores.curves[0].detections) == (1, 1)
        assert scores.matches(0).label.tolist() == [1, 0]
    twice = cars(20, 20, 10, scores=[3, 2, 1])
    assert (
        average_precision(twice, truth, match=match, ignore="hard").curves[0].precision[-1] == 0.5
    )
    for wrong, message in (
        ([[1, 2]], "booleans of shape"),
        ([], "a mask for each"),
        ("x", "no field"),
    ):
        with pytest.raises(ValueError, match=message):
            average_precision([found], [truth], ignore=wrong)


@pytest.mark.parametrize(
    ("turn", "weight"), [(0, 1), (np.pi, 0), (-2 * np.pi, 1), (-0.1 * np.pi, 0.9)]
)
def test_matches_are_weighed_by_their_heading(turn, weight):
    found = np.array([[10, 0, 0, 4, 2, 2, turn, 0.9]])
    assert average_precision(found, cars(10)).mean == 1
    assert average_precision(found, cars(10), heading=True).mean == pytest.approx(weight)


@pytest.mark.parametrize("count", [3, 40])
def test_classes_whose_names_begin_alike_stay_apart(count):
    names = [["c" * (size + 1) for size in range(stop)] for stop in (count, 1, 2)]
    frames = [cars(*range(0, 9 * len(own), 9), scores=[1] * len(own), labels=own) for own in names]
    scores = average_precision(frames, frames)
    assert {c.name: c.labels for c in scores} == dict.fromkeys(names[0], 1) | {"c": 3, "cc": 2}
