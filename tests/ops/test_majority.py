"""The majority label, against a count in Python."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scenes import large

import pointbox


def expected(labels, indices, size, ignore):
    votes = [Counter(labels[(indices == row) & (labels != ignore)].tolist()) for row in range(size)]
    return [max(sorted(each), key=each.get, default=ignore) for each in votes]


@pytest.mark.parametrize(
    ("height", "size", "classes"), [(0, 2, 1), (1, 1, 2), (129, 40, 4), large(5000, 130, 900)]
)
def test_the_commonest_label_wins_and_ties_go_to_the_lowest(ops, height, size, classes):
    rng = np.random.default_rng(height)
    labels = rng.integers(-1, classes, (2, height))
    indices = np.where(rng.random((2, height)) < 0.3, 0, rng.integers(-2, size + 2, (2, height)))
    got = ops.majority_labels(labels, indices, size, ignore=1)
    assert_array_equal(
        got, [expected(*scene, size, 1) for scene in zip(labels, indices, strict=True)]
    )


@pytest.mark.needs("float64")
def test_labels_keep_all_their_bits(ops):
    labels = np.array([2**40, 2**41, 2**41, 2**63 - 1, -(2**63), 5])
    got = ops.majority_labels(labels, np.array([0, 0, 0, 1, 2, 2]), 4)
    assert got.tolist() == [2**41, 2**63 - 1, -(2**63), -1]


@pytest.mark.parametrize(
    ("labels", "message"), [([0.5, 1], "`labels` must hold integers"), ([1], "as many rows")]
)
def test_errors(labels, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pointbox.majority_labels(labels, [0, 0], 1)
