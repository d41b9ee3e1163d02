"""The inputs of the sparse cases: features and cells, with their grid."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np

import pointbox

from .data import CENTERPOINT, SECOND, recorded, ten_sweeps, turned
from .devices import Array

_CLOUDS = {
    "second": (partial(recorded, "front"), SECOND, 5, [41, 1600, 1408]),
    "centerpoint": (ten_sweeps, CENTERPOINT, 10, [41, 1440, 1440]),
}


class Grid(NamedTuple):
    """The arguments of spconv's tensor."""

    features: Array
    cells: Array
    shape: list[int]
    batch_size: int


def model_input(name: str, batch: int, turn: int = 0) -> Grid:
    """For a model of `backbones`. Each `turn` gives another scan, with another number of cells."""
    return rooms(batch, 0.06, turn) if name == "unet" else _lidar(name, batch, turn)


@cache
def _lidar(name: str, batch: int, turn: int) -> Grid:
    """Copies of a cloud's voxel means, with cells as z, y, x."""
    cloud, grid, max_points, shape = _CLOUDS[name]
    points, cells, counts = pointbox.hard_voxelize(
        turned(cloud(), 0.02 * turn), *grid, max_points, 160_000
    )
    means = points.sum(1) / counts[:, None].astype(np.float32)
    cells = [np.insert(cells[:, ::-1], 0, entry, axis=1) for entry in range(batch)]
    return Grid(
        np.tile(means / means.std(0).clip(1), (batch, 1)), np.concatenate(cells), shape, batch
    )


@cache
def rooms(count: int, voxel_size: float, turn: int = 0) -> Grid:
    """Copies of the ScanNet scan, each turned a further 0.4 rad, with their cells shuffled."""
    rng, features, cells = np.random.default_rng(turn), [], []
    for room in range(count):
        points = turned(recorded("scannet"), 0.4 * (turn * count + room))
        found, _, voxel = pointbox.voxelize(points[:, :3], voxel_size)
        means, order = (
            pointbox.scatter_points(points, voxel, len(found), reduce="mean"),
            rng.permutation(len(found)),
        )
        features.append((means / means.std(0).clip(1))[order])
        cells.append(np.insert((found - found.min(0))[order], 0, room, axis=1))
    joined = np.concatenate(cells)
    side = int(joined[:, 1:].max()) // 256 * 256 + 256
    return Grid(np.concatenate(features), joined, [side] * 3, count)


@cache
def shell(side: int) -> Grid:
    """The cells within 1.25 of the surface of the sphere that fills a cube, in order."""
    squares = (np.arange(side, dtype=np.float32) - (side - 1) / 2) ** 2
    planes = (
        abs(np.sqrt(x + squares[:, None] + squares) - side / 2 + 0.625) < 0.625 for x in squares
    )
    cells = np.concatenate([np.insert(np.argwhere(p), 0, x, axis=1) for x, p in enumerate(planes)])
    cells = np.ascontiguousarray(np.insert(cells, 0, 0, axis=1), np.int32)  # as the peers assume
    return Grid(np.zeros((len(cells), 0), np.float32), cells, [side] * 3, 1)
