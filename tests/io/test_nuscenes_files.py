"""nuScenes' result JSON. tests/cli scores it against the tables."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pointbox import convert_boxes
from pointbox.io import Boxes, read_nuscenes, write_nuscenes

FIELDS = {"vx": [1.0], "vy": [0.0], "attribute": ["vehicle.moving"]}
CAR = Boxes([[10, 0, 1, 4, 2, 1.5, 0.5]], [0.9], ["car"], FIELDS)
FACING_NORTH = [[0, -1, 0, 600], [1, 0, 0, 1600], [0, 0, 1, 0], [0, 0, 0, 1]]
POSES = dict.fromkeys("ab", FACING_NORTH)


@pytest.fixture
def path(tmp_path):
    write_nuscenes(tmp_path / "results.json", {"a": CAR, "b": CAR[:0]}, poses=POSES)
    return tmp_path / "results.json"


def test_a_written_box_is_in_the_maps_frame(path):
    content, half = json.loads(path.read_text()), (0.5 + np.pi / 2) / 2
    assert content["meta"]["use_lidar"]
    assert content["results"]["b"] == []
    assert content["results"]["a"][0] == {
        "sample_token": "a",
        "translation": [600, 1610, 1],
        "size": [2, 4, 1.5],
        "rotation": pytest.approx([np.cos(half), 0, 0, np.sin(half)]),
        "velocity": [0, 1],
        "detection_name": "car",
        "detection_score": 0.9,
        "attribute_name": "vehicle.moving",
    }
    assert_allclose(convert_boxes(CAR, "pointbox", "nuscenes"), [[10, 0, 1, 2, 4, 1.5, 0.5]])
    assert_allclose(
        convert_boxes(CAR, "nuscenes", "bottom_center"), [[10, 0, 0.25, 2, 4, 1.5, 0.5]]
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("block", [1, 7, 2**22])
def test_reading_undoes_writing(path, encoding, block, monkeypatch):
    monkeypatch.setattr("pointbox.io._json._BLOCK", block)
    content = {"version": 12.5e-3, **json.loads(path.read_text())}
    path.write_text(json.dumps(content, indent=2), encoding)
    found, empty = read_nuscenes(path, poses=POSES).values()
    assert_allclose(found.boxes, CAR.boxes, atol=1e-12)
    assert {name: a.tolist() for name, a in found.fields.items()} == FIELDS
    assert (found.scores, found.labels, len(empty)) == (0.9, "car", 0)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"velocity"', '"speed"', "sample a: box 1 has no `velocity`"),
        ("[2.0, 4.0, 1.5]", "[2.0, 4.0]", "each `size` must be 3 numbers"),
        ('"car"', "3", "`detection_name` must be a string"),
        ('"b": []', '"a": []', "listed twice"),
        ('"sample_token": "a"', '"sample_token": "b"', "`sample_token` is 'b'"),
        ('"results"', '"boxes"', "no `results`"),
        ("\n}}", "", "cut off"),
        ("\n}}", "}}{}", "after the end"),
    ],
)
def test_damaged_files(path, old, new, cause):
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ValueError, match=f"results.json: .*{cause}"):
        read_nuscenes(path)


@pytest.mark.parametrize(
    ("results", "cause"),
    [
        ({"a": Boxes(CAR.boxes, [1], ["Car"], FIELDS)}, "the class 'Car'"),
        ({"a": Boxes(CAR.boxes, [1], ["car"])}, "no field 'vx'"),
        ({"a": CAR.with_fields(track=[1])}, "no place for the field 'track'"),
        ({"a": CAR[[0] * 501]}, "501 boxes"),
        ({"c": CAR}, "`poses` has no sample c"),
    ],
)
def test_what_the_benchmark_would_refuse_is_not_written(path, results, cause):
    before = path.read_bytes()
    with pytest.raises(ValueError, match=cause):
        write_nuscenes(path, results, poses=POSES)
    assert path.read_bytes() == before
