"""`pointbox sample` by voxel, spacing and ratio."""

import numpy as np
import oracles
import pytest
from numpy.testing import assert_array_equal

from pointbox.cli import main

SURVEY = np.array([600_000.0, 5_400_000.0, -20.0, 0.0])


@pytest.fixture
def sample(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(points, *options):
        np.save("in.npy", points)
        assert main(["sample", "in.npy", "-o", "out.npy", *options]) == 0
        return np.load("out.npy")

    return run


def cloud(extent):
    return SURVEY + np.random.default_rng(0).uniform(0, extent, (300, 4))


@pytest.mark.parametrize("device", ["cpu", "cpu:0"])
@pytest.mark.parametrize("size", [0.25, 0.0005])  # the second has cells beyond int32
def test_voxel_keeps_each_cells_first_point_with_its_fields(sample, device, size):
    points = cloud(4 * size)
    firsts = np.unique(np.floor(points[:, :3] / size), axis=0, return_index=True)[1]
    broken = np.concatenate([[[np.nan, 0, 0, 0]], points, [[0, -np.inf, 0, 0]]])
    got = sample(broken, "--voxel", str(size), "--device", device)
    assert_array_equal(got, points[np.sort(firsts)])


@pytest.mark.parametrize("distance", [1e-15, 0.07, 0.3, 50])
def test_spacing_stops_before_the_first_pick_that_is_too_close(sample, distance):
    points = cloud(1)
    picks, distances = oracles.sample(points[:, :3], len(points))
    got = sample(np.concatenate([points, points[:9]]), "--spacing", str(distance))
    assert_array_equal(got, points[picks[distances >= distance]])


def test_spacing_may_keep_several_points_of_one_voxel(sample):
    corners = 0.9 * np.array([[0, 0, 0], [1, 1, 0], [1, 0, 1], [0, 1, 1], [0, 0, 0.1]])
    assert len(sample(corners, "--spacing", "1")) == 4


@pytest.mark.parametrize(("ratio", "count"), [("0.07", 21), ("1e-9", 1), ("1", 300)])
def test_ratio(sample, ratio, count):
    points = cloud(1)
    picks, _ = oracles.sample(points[:, :3], count)
    assert_array_equal(sample(points, "--ratio", ratio), points[picks])


@pytest.mark.parametrize("flag", ["--voxel", "--spacing", "--ratio"])
def test_a_cloud_of_no_points(sample, flag):
    assert sample(np.zeros((0, 4)), flag, "1").shape == (0, 4)


def test_a_folder_resumes_only_with_the_same_rule(sample, capsys):
    sample(cloud(1), "--voxel", "1")
    line = ["sample", "in.npy", "-o", "folder"]
    assert main([*line, "--voxel", "0.5"]) == main([*line, "--voxel", ".50"]) == 0
    assert "1 done before" in capsys.readouterr().out
    assert main([*line, "--spacing", "0.5"]) != 0
    assert main(["sample", "in.npy", "-o", "fine.npy", "--voxel", "1e-15"]) != 0
    assert "larger --voxel" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--voxel 0", "above 0"),
        ("--voxel nan", "above 0"),
        ("--spacing inf", "above 0"),
        ("--ratio 10", "at most 1"),
        ("--ratio half", "invalid number"),
        ("-n 5 --voxel 1", "not allowed with"),
        ("", "is required"),
    ],
)
def test_wrong_options(capsys, options, message):
    with pytest.raises(SystemExit):
        main(["sample", "in.npy", "-o", "out", *options.split()])
    assert message in capsys.readouterr().err
