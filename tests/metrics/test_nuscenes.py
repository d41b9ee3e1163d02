"""nuScenes' scores, against those that its devkit gave. tests_clients runs the devkit itself."""

import numpy as np
import pytest
from recorded_scores import recorded

from pointbox.io import Boxes
from pointbox.metrics import nuscenes


def objects(*places, name="car", scores=None, **changes):
    count = len(places)
    fields = {"vx": 0.0, "vy": 0.0, "attribute": "", "points": 9} | changes
    fields = {key: [value] * count for key, value in fields.items() if value is not None}
    boxes = np.reshape([[x, 0, 0, 4, 2, 2, 0] for x in places], (-1, 7))
    return Boxes(boxes, scores, np.broadcast_to(name, count), fields)


def test_the_recorded_scores():
    found, labels, record = recorded("nuscenes")
    by_token = dict(enumerate(found)), dict(reversed([*enumerate(labels)]))
    for scores in (nuscenes(found, labels), nuscenes(*by_token)):
        assert scores.nds == pytest.approx(record["nds"], abs=1e-12)
        assert scores.mean_ap == pytest.approx(record["mean_ap"], abs=1e-12)
        assert [*scores.errors.values()] == pytest.approx(record["errors"], abs=1e-12)
    assert [*scores.errors] == ["translation", "scale", "orientation", "velocity", "attribute"]
    assert str(scores).endswith("NDS 0.5814")


@pytest.mark.parametrize("score", [0.5, 0.1])  # float32 holds the first
def test_of_equal_scores_the_last_comes_first(score):
    scores = nuscenes(objects(10, 20, scores=[score] * 2), objects(20))
    assert scores.curves[0].precision.tolist() == [1, 0.5]


def test_far_boxes_and_bicycles_in_racks_are_dropped():
    found = objects(10, 21, 40, name="bicycle", scores=[0.5, 0.9, 0.9])
    labels = objects(10, 19, 20, 40, name=["bicycle", "bicycle", "bicycle_rack", "bicycle"])
    scores = nuscenes(found, labels)
    assert scores.ap["bicycle"] == 1
    assert {(c.labels, c.detections) for c in scores if c.name == "bicycle"} == {(1, 1)}
    assert nuscenes(objects(), labels).nds == 0


def test_unknown_velocities_of_detections_get_a_warning():
    with pytest.warns(UserWarning, match=r"`detections\[0\]` has a velocity that is NaN"):
        assert nuscenes(objects(1, scores=[1], vx=np.nan), objects(1)).errors["velocity"] == 1


@pytest.mark.parametrize(
    ("found", "labels", "message"),
    [
        (objects(1, scores=[1], vy=None), objects(1), r"`detections\['a'\]` has no field 'vy'"),
        (objects(1, scores=[1], attribute=None), objects(1), "no field 'attribute'"),
        (objects(1, scores=[1], attribute="moving"), objects(1), "the attribute 'moving'"),
        (objects(1, scores=[1]), objects(1, points=None), r"`labels\['a'\]` has no field 'points'"),
        (objects(1, scores=[1], name="Car"), objects(1), "the class 'Car'"),
        (objects(1, scores=[1], name=0), objects(1), "the class 0"),
        (objects(1, scores=[-1]), objects(1), "negative score"),
        (objects(900, scores=[1]), objects(1), "the vehicle's frame"),
        (objects(*range(501), scores=[1] * 501), objects(1), "501 boxes"),
    ],
)
def test_errors(found, labels, message):
    with pytest.raises(ValueError, match=message):
        nuscenes({"a": found}, {"a": labels})


def test_a_frame_on_one_side_only():
    with pytest.raises(ValueError, match=r"detections lack 1 of .* such as 'b'"):
        nuscenes({"a": objects()}, {"a": objects(1), "b": objects(1)})
    with pytest.raises(ValueError, match="1 and 2 frames"):
        nuscenes([objects()], [objects(1)] * 2)
