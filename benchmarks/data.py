"""The inputs: real scans and proposals where POINTBOX_DATA names their folder, else simulated."""

import os
from functools import cache
from pathlib import Path

import numpy as np

from pointbox._scene import scatter_proposals, street_scene

from .devices import Array

_FOLDER = os.environ.get("POINTBOX_DATA")
SOURCE = "real scans" if _FOLDER else "simulated scene"

# File, columns, and the size of the stand-in.
_SCANS = {
    "kitti": ("kitti_000001.bin", 4, 120_268),
    "front": ("kitti_000008_front.bin", 4, 17_238),
    "nuscenes": ("nuscenes_lidar_top.pcd.bin", 5, 34_688),
    "scannet": ("scannet_scene0000_00.bin", 6, 40_684),
}
# The voxel size and the bounds of three detectors.
PILLARS = (0.16, 0.16, 4), (0, -39.68, -3, 69.12, 39.68, 1)
SECOND = (0.05, 0.05, 0.1), (0, -40, -3, 70.4, 40, 1)
CENTERPOINT = (0.075, 0.075, 0.2), (-54, -54, -5, 54, 54, 3)
_PROPOSALS = {"kitti": 9000, "nuscenes": 4096}
_street = cache(street_scene)


@cache
def scan(name: str = "kitti") -> Array:
    """A whole scan in the sensor's order, as a batch of one: ``(1, N, 3)``."""
    return recorded(name)[None, :, :3]


@cache
def recorded(name: str = "kitti") -> Array:
    """A whole scan with all its columns: ``(N, F)``."""
    file, columns, size = _SCANS[name]
    if _FOLDER:
        return np.fromfile(Path(_FOLDER, "scans", file), np.float32).reshape(-1, columns)
    points = np.pad(_street().points[:, :3], [(0, 0), (0, columns - 3)])
    if name == "front":
        points = points[abs(points[:, 1]) < points[:, 0]]
    return points[np.sort(_rng().permutation(len(points))[:size])]


def ten_sweeps() -> Array:
    """``(N, 5)``: ten nuScenes scans, each turned a further 0.004 rad and moved 0.31 m along y."""
    copies = [turned(recorded("nuscenes"), 0.004 * at) for at in range(10)]
    for at, points in enumerate(copies):
        points[:, 1] += 0.31 * at
    return np.concatenate(copies)


def subsets(batch: int, size: int, name: str = "front") -> Array:
    """Random subsets of a scan, in random order."""
    rng, (points,) = _rng(), scan(name)
    return np.stack([points[rng.permutation(len(points))[:size]] for _ in range(batch)])


def sweeps(size: int) -> Array:
    """Copies of the full scan, each a further (1.7, 0.9) m along, as one cloud."""
    (points,) = scan()
    shifts = np.arange(-(-size // len(points)))[:, None, None] * np.array([1.7, 0.9, 0])
    return (points + shifts.astype(np.float32)).reshape(1, -1, 3)[:, :size]


def shuffled(clouds: Array) -> Array:
    return clouds[:, _rng().permutation(clouds.shape[1])]


def tilted(clouds: Array) -> Array:
    """Rotated about a slanted axis, so that the ground follows no coordinate plane."""
    return clouds @ (np.array([[2, -1, 2], [2, 2, -1], [-1, 2, 2]], np.float32) / 3)


def turned(array: Array, angle: float = 0.7) -> Array:
    """Points or boxes, rotated about z."""
    cos, sin = np.cos(angle), np.sin(angle)
    array = array.copy()
    array[..., :2] = array[..., :2] @ np.array([[cos, sin], [-sin, cos]])
    array[..., 6:] += angle
    return array


def proposals(count: int, name: str = "kitti") -> tuple[Array, Array]:
    """The first proposals: ``(count, 7)`` boxes and their scores."""
    boxes, scores = _proposals(name)
    return boxes[:count], scores[:count]


def boxes(count: int, name: str = "kitti") -> Array:
    return proposals(count, name)[0]


def cars() -> Array:
    """The labelled boxes of the front scan."""
    if _FOLDER:
        file = Path(_FOLDER, "scans", "kitti_000008_front.boxes.csv")
        return np.loadtxt(file, np.float32, delimiter=",", skiprows=1)
    return _street().boxes


def many_proposals(count: int, step: float) -> tuple[Array, Array]:
    """Copies of the KITTI proposals, each a further `step` metres along y."""
    boxes = np.resize(_proposals("kitti")[0], (count, 7))
    boxes[:, 1] += np.arange(count) // _PROPOSALS["kitti"] * step
    return scored(boxes)


def scored(boxes: Array) -> tuple[Array, Array]:
    """Boxes with distinct scores, since the peers leave the order of equal ones open."""
    return boxes, ((1 + _rng().permutation(len(boxes))) / len(boxes)).astype(np.float32)


@cache
def _proposals(name: str) -> tuple[Array, Array]:
    if _FOLDER:
        with np.load(Path(_FOLDER, "proposals.npz")) as file:
            return file[f"{name}_boxes"], file[f"{name}_scores"]
    return scatter_proposals(_street().boxes, _PROPOSALS[name], seed=_PROPOSALS[name])


def _rng() -> np.random.Generator:
    return np.random.default_rng(0)
