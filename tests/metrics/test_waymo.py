"""Waymo's scores, against its own scorer's and against SciPy's assignments."""

import math

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from recorded_scores import recorded
from scipy.optimize import linear_sum_assignment

from benchmarks.scorers import waymo_figures
from pointbox.io import Boxes
from pointbox.metrics import waymo


def vehicles(*places, scores=None, name="Vehicle", **fields):
    boxes = np.reshape([[x, 0, 0, 4, 2, 2, 0] for x in places], (-1, 7))
    return Boxes(boxes, scores, [name] * len(places), fields)


def test_the_recorded_scores_in_any_number_of_parts(monkeypatch):
    found, labels, record = recorded("waymo")
    for size in (256, 7):
        monkeypatch.setattr("pointbox.metrics._waymo._FRAMES_AT_ONCE", size)
        scores = waymo(found, labels)
        wanted = np.stack([record["ap"].ravel(), record["aph"].ravel()], axis=1)
        assert_allclose(waymo_figures(scores, ranges=False), wanted, atol=1e-6)
    assert scores.mean_aph[2] == pytest.approx(record["aph"][:, 1].mean())


def test_crowds_ranges_and_no_label_zones():
    found, labels, record = recorded("waymo_crowds")
    scores = waymo(found, labels)
    assert_allclose(waymo_figures(scores), record["figures"], atol=1e-6)
    assert scores["Vehicle", 1, (50, math.inf)].ap == pytest.approx(record["figures"][10, 0])


@pytest.mark.parametrize("seed", range(4))
def test_each_cutoff_has_the_matching_of_greatest_iou(seed):
    rng = np.random.default_rng(seed)
    found = vehicles(*rng.uniform(0, 12, 30), scores=rng.random(30), name="Cyclist")
    labels = vehicles(*rng.uniform(0, 12, 20), name="Cyclist", difficulty=[2] * 20)
    labels.boxes[:, 6] = np.pi * (rng.random(20) < 0.5)
    iou = oracles.overlap("3d", found.boxes, labels.boxes)
    curve = waymo(found, labels)["Cyclist", 2]
    for step in range(101):
        weights = np.where(iou >= 0.5, iou, 0)[found.scores >= step / 100]
        i, j = linear_sum_assignment(weights, maximize=True)
        j = j[weights[i, j] > 0]
        assert curve.recall[step] * 20 == pytest.approx(len(j))
        forwards = (labels.boxes[j, 6] == 0).sum()
        assert curve.heading_precision[step] * len(weights) == pytest.approx(forwards)


def test_levels_come_from_the_difficulty_or_else_the_points():
    labels = vehicles(10, 20, 30, 40, difficulty=[0, 0, 2, 1], points=[6, 5, 90, 0])
    scores = waymo([vehicles(10, scores=[1]), vehicles()], [labels, vehicles(name="Sign")])
    assert [(c.labels, c.recall[0]) for c in scores.curves[:2]] == [(1, 1), (3, 1 / 3)]
    assert "Sign" not in str(scores)


@pytest.mark.parametrize(
    ("found", "labels", "message"),
    [
        (
            vehicles(1, scores=[3]),
            vehicles(1, points=[9]),
            r"`detections\[1\]` has a score outside",
        ),
        (
            vehicles(1, scores=[1], name="Car"),
            vehicles(1, points=[9]),
            "the class 'Car'. Waymo has",
        ),
        (vehicles(np.nan, scores=[1]), vehicles(1, points=[9]), "not finite"),
        (vehicles(1), vehicles(1, points=[9]), "no scores"),
        (vehicles(), vehicles(1), r"`labels\[1\]` has no field 'difficulty'"),
        (vehicles(), vehicles(1, difficulty=[0]), "the difficulty 0"),
        (vehicles(), vehicles(1, points=["many"]), "numbers as its field 'points'"),
        (vehicles(), vehicles(), "no box"),
        (vehicles(1, scores=[1], overlap_with_nlz=[0.5]), vehicles(1, points=[9]), "value '0.5'"),
    ],
)
def test_errors(found, labels, message):
    with pytest.raises(ValueError, match=message):
        waymo([vehicles(), found], [vehicles(), labels])
