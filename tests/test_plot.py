"""`pointbox.plot`."""

import numpy as np
import pytest
from backends import require
from matplotlib.colors import to_rgba
from PIL import Image

from pointbox.io import Boxes, Cloud
from pointbox.plot import show

POINTS = np.random.default_rng(0).uniform(0, 1, (300, 3)) * (20, 10, 3)
BOX = [[5, 5, 1, 4, 2, 2, 0.5]]
RED = np.arange(300) % 2


def reds(path):
    return (np.asarray(Image.open(path).convert("RGB")) == (255, 0, 0)).all(axis=-1).sum()


@pytest.mark.parametrize(
    "cloud",
    [
        Cloud(POINTS, {"Red": 65535 * RED, "Green": 0 * RED, "Blue": 0 * RED}),
        Cloud(POINTS, {"r": 1.0 * RED, "g": 0 * RED, "b": 0 * RED}),
        Cloud(POINTS, {"rgb": np.uint32(0xFF0000 * RED).view(np.float32)}),
        np.column_stack([POINTS, 255 * RED, 0 * RED, 0 * RED]),
    ],
)
def test_a_cloud_has_its_own_colours(tmp_path, cloud):
    show(cloud, path=tmp_path / "own.png")
    assert reds(tmp_path / "own.png") > 1000
    assert show(cloud, colour="height").axes[-1].get_ylabel() == "height z (m)"


def test_both_views_show_the_whole_scene_at_one_scale():
    top, side = show(require("torch").tensor(POINTS, requires_grad=True), BOX).axes[:2]
    assert top.get_xlim() == side.get_xlim()
    for axes, column in (top, 1), (side, 2):
        low, high = axes.get_ylim()
        assert low < POINTS[:, column].min() < POINTS[:, column].max() < high
        assert np.ptp(axes.transData.transform([[0, 0], [1, 1]]), axis=0).std() < 1e-6


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"points": POINTS[None]}, "`points` must have shape"),
        ({"points": POINTS * np.nan}, "finite point"),
        ({"boxes": [[1, 2, 3]]}, "`boxes` must have shape"),
        ({"view": "front"}, "`view` must be one of"),
        ({"colour": "class"}, "`colour` must be one of"),
        ({"colour": RED[1:]}, "a value for each point"),
        ({"path": "view.txt"}, "must end in one of .png"),
    ],
)
def test_wrong_arguments(wrong, cause):
    with pytest.raises(ValueError, match=cause):
        show(**{"points": POINTS} | wrong)


def legend(figure):
    return {
        text.get_text(): handle.get_color()
        for each in figure.legends
        for text, handle in zip(each.get_texts(), each.legend_handles, strict=True)
    }


def test_a_class_has_its_legends_colour_in_every_picture():
    points, classes = np.vstack([[np.nan] * 3, POINTS]), np.append(1, 2 * RED)
    figure = show(points, colour=classes, names=["road", "car", "$tree"], view="top")
    colours = legend(figure)
    assert [*colours] == ["road", "$tree"]
    dots = figure.axes[0].collections[0]
    trees = (dots.get_facecolor() == to_rgba(colours["$tree"])).all(axis=1)
    assert sorted(dots.get_offsets()[trees, 0]) == sorted(POINTS[RED == 1, 0])
    assert legend(show(POINTS, colour=RED + 1))["2"] == colours["$tree"]


def test_a_field_is_a_scale_or_classes():
    fields = {"intensity": np.arange(300), "kind": np.arange(300).astype(str), "moving": RED}
    cloud = Cloud(POINTS, fields)
    assert show(cloud, colour="intensity").axes[-1].get_ylabel() == "intensity"
    assert [*legend(show(cloud, colour="kind"))][-1] == "276 more"
    assert [*legend(show(cloud, colour="moving"))] == ["moving 0", "moving 1"]


def test_labels_are_drawn_beside_detections():
    figure = show(POINTS, Boxes(BOX, [0.9], ["car"]), labels=Boxes(BOX, labels=["van"]))
    assert {"labels: 1", "car: 1"} <= legend(figure).keys()
    assert {"van", "car 0.90"} <= {text.get_text() for text in figure.axes[2].texts}
