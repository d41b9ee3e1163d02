"""The real scans, cut down so that a model takes seconds on one core."""

import math
import os
from pathlib import Path

import numpy as np

import pointbox
from benchmarks import data

SIDE = 19.2  # metres, at least
PROPOSALS = 16  # for a second stage


def shrink(limits, voxel):
    """A square range with the same heights, and its cells along x and y: multiples of 32."""
    cells = [32 * math.ceil(SIDE / size / 32 - 1e-6) for size in voxel[:2]]
    length, width = (round(count * size, 4) for count, size in zip(cells, voxel, strict=False))
    start = 0 if limits[0] == 0 else -length / 2
    return [start, -width / 2, limits[2], start + length, width / 2, limits[5]], cells


def street(limits, columns, count=6000):
    """Points and labelled boxes in a range: KITTI's if it only looks ahead, else nuScenes'."""
    if limits[0] == 0:
        points, boxes = data.recorded("front"), data.cars()
    else:
        points = data.recorded("nuscenes")[:, :4] / np.float32([1, 1, 1, 255])
        file = Path(os.environ["POINTBOX_DATA"], "scans", "nuscenes_lidar_top.boxes.csv")
        boxes = np.loadtxt(file, "f", delimiter=",", skiprows=1, usecols=range(7))
        points, boxes = (_beside_the_most(each, boxes) for each in (points, boxes))
    if limits[2] > -2.5:  # Waymo's heights start from the road, not from the sensor
        points, boxes = (
            each + 1.8 * np.eye(each.shape[1], dtype="f")[2] for each in (points, boxes)
        )
    points, boxes = (
        each[((each[:, :3] > limits[:3]) & (each[:, :3] < limits[3:])).all(1)]
        for each in (points, boxes)
    )
    boxes = boxes[pointbox.points_in_boxes_all(points, boxes).any(0)]
    return np.pad(thin(points, count), [(0, 0), (0, 4)])[:, :columns], boxes


def _beside_the_most(rows, boxes):
    """Moves the origin to the box with the most others near it."""
    near = np.abs(boxes[:, None, :2] - boxes[:, :2]).max(-1) < SIDE / 2
    near &= np.abs(boxes[:, None, :2]).max(-1) < SIDE
    return rows - np.pad(boxes[near.sum(1).argmax(), :2], (0, rows.shape[1] - 2))


def room(count):
    """Points with colours from 0 to 1. The scan has no labels, so sixteen cubes are made up."""
    points = thin(data.recorded("scannet"), count) / np.float32([1, 1, 1, 255, 255, 255])
    centres = points[pointbox.furthest_point_sample(points, 16), :3]
    return points, np.float32([[*centre, 1, 1, 1, 0] for centre in centres])


def room_cells(voxel_size, count=6000):
    """The distinct cells of two turned copies of the room, batch first, and their mean colours."""
    points = room(count)[0]
    both = np.stack([points, data.turned(points, 0.4)])
    cells, _, rows = pointbox.voxelize(both, voxel_size)
    colours = both[..., 3:].reshape(-1, 3)
    return cells, pointbox.scatter_points(colours, rows.ravel(), len(cells), reduce="mean")


def shapes(batch, count):
    """``(batch, count, 3)`` points on ellipsoids, which stand in for a data set of shapes."""
    rng = np.random.default_rng(0)
    points = rng.normal(size=(batch, count, 3))
    points /= np.linalg.norm(points, axis=2, keepdims=True)
    return np.float32(points * rng.uniform(0.6, 1, (batch, 1, 3)))


def thin(points, count):
    return points[np.random.default_rng(0).permutation(len(points))[:count]]


def camera(height, width):
    """An image of noise, and the intrinsics and the pose of a camera that looks along x."""
    image = np.random.default_rng(0).integers(0, 256, (3, height, width), np.uint8)
    lens, pose = np.eye(4, dtype="f"), np.eye(4, dtype="f")
    lens[:2, :3] = [[width / 2, 0, width / 2], [0, width / 2, height / 2]]
    pose[:3, :3] = [[0, 0, 1], [-1, 0, 0], [0, -1, 0]]
    return image, lens, pose
