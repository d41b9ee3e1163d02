"""Segmentation scores, against masks by class."""

import numpy as np
import pytest
from backends import require

from pointbox.io import SEMANTIC_KITTI, read_point_labels, write_point_labels
from pointbox.metrics import segmentation


@pytest.mark.parametrize("classes", [[0, 1, 2, 5, 255], [1, 3, 9000, 70001, 255]])
def test_scores_are_those_of_all_points_together(classes):
    rng = np.random.default_rng(0)
    labels = [rng.choice(classes[1:], size) for size in (0, 1, 300, 40)]
    found = [np.where(rng.random(len(a)) < 0.6, a, rng.choice(classes, len(a))) for a in labels]
    scores = segmentation(iter(found), labels, ignore=255)
    true, predicted = np.concatenate(labels), np.concatenate(found)
    true, predicted = true[true != 255], predicted[true != 255]
    wanted = {
        c: ((true == c) & (predicted == c)).sum() / ((true == c) | (predicted == c)).sum()
        for c in classes[:-1]
    }
    assert scores.iou == pytest.approx(wanted)
    assert scores.mean_iou == pytest.approx(np.mean([*wanted.values()]))
    assert scores.accuracy == pytest.approx((true == predicted).mean())
    assert scores.classes == sorted(classes)
    assert scores.confusion.tolist() == [
        [((true == a) & (predicted == b)).sum() for b in scores.classes] for a in scores.classes
    ]


def test_classes_of_any_type():
    torch = require("torch")
    for found, labels in [
        (torch.tensor([[0, 1], [1, 1]]), np.uint8([[0, 1], [0, 1]])),
        ([np.int8([0, 127, 127, 127])], [np.float32([0, 127, 0, 127])]),
        (["a", "b", "b", "b"], np.array(["a", "b", "a", "b"], object)),
    ]:
        assert [*segmentation(found, labels).iou.values()] == [1 / 2, 2 / 3]


def test_semantic_kitti_merges_moving_classes_and_ignores_outliers(tmp_path):
    path = tmp_path / "000000.label"
    write_point_labels(path, [10, 252, 60, 40, 1, 52], [3, 65535, 0, 0, 0, 0])
    assert np.fromfile(path, "<u4")[:2].tolist() == [10 + (3 << 16), 252 + (65535 << 16)]
    labels = read_point_labels(path)
    assert labels.instances[:3].tolist() == [3, 65535, 0]
    for ignore in (0, "unlabeled"):
        scores = segmentation([10, 10, 40, 0, 10, 70], labels, ignore=ignore, names=SEMANTIC_KITTI)
        assert scores.iou == {"car": 1, "road": 0.5}
    axes = scores.plot(tmp_path / "matrix.png").axes[0]
    assert axes.images[0].get_array().tolist() == [[100, 0, 0], [0, 50, 50]]


def test_bad_label_files(tmp_path):
    (tmp_path / "cut.label").write_bytes(bytes(7))
    np.save(tmp_path / "logits.npy", np.zeros((5, 3)))
    for name, cause in ("cut.label", "cut off"), ("logits.npy", "one class a point"):
        with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
            read_point_labels(tmp_path / name)
    with pytest.raises(ValueError, match="from 0 to 65,535"):
        write_point_labels(tmp_path / "cut.label", [-1])
    assert (tmp_path / "cut.label").read_bytes() == bytes(7)


@pytest.mark.parametrize(
    ("found", "options", "message"),
    [
        ([[0, 1], [0, 1]], {}, "the labels end after 1"),
        ([[0, 1, 1]], {}, r"`predictions\[0\]` has shape \(3,\)"),
        ([[0.2, 0.9]], {}, "argmax"),
        ([np.eye(2)], {}, "argmax"),
        ([["a", "b"]], {}, "Name them alike"),
        ([[0, 1 + (7 << 16)]], {}, "upper 16 bits"),
        ([[0, -1]], {}, "class -1, which usually stands for none"),
        ([[0, 2]], {"names": ["road", "car"]}, r"no class \[2\], which the predictions have"),
        ([[0, 1]], {"names": ["road", "car"], "ignore": "Road"}, "`ignore` has 'Road'"),
        ([[0, 1]], {"ignore": [0, 1]}, "all labels are ignored"),
    ],
)
def test_errors(found, options, message):
    with pytest.raises(ValueError, match=message):
        segmentation(found, [[0, 1]], **options)
