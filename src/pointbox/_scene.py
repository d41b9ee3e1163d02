"""A simulated lidar scan of a street, and proposals like a detector's, from a seed.

The sensor is at the origin, 1.73 m above the road, and looks along +x. Like KITTI's, it has 64
beams, and its points come ring by ring. Each ray stops at the first thing it hits.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Box: TypeAlias = tuple[float, float, float, float, float, float, float]

CLASSES = ("car", "van", "pedestrian", "cyclist")
_CAR, _VAN, _PEDESTRIAN, _CYCLIST = range(4)
_SIZES = np.array([[4.3, 1.8, 1.5], [5.8, 2.1, 2.4], [0.7, 0.7, 1.75], [1.8, 0.65, 1.7]])
# An object's parts, in fractions of its box: forward offset, length, width, bottom, top.
_PARTS = (
    ((0, 0.97, 0.94, 0.12, 0.58), (-0.08, 0.52, 0.82, 0.58, 0.97)),
    ((0, 0.97, 0.94, 0.1, 0.5), (-0.07, 0.83, 0.92, 0.5, 0.98)),
    ((0, 0.6, 0.45, 0.04, 0.5), (0, 0.45, 0.75, 0.5, 0.84), (0, 0.3, 0.3, 0.84, 0.98)),
    ((0, 0.95, 0.2, 0.04, 0.5), (-0.05, 0.3, 0.8, 0.35, 0.97)),
)

_ELEVATIONS = np.radians(np.r_[np.linspace(2, -8.33, 32), np.linspace(-8.83, -24.33, 32)])
_AZIMUTHS = np.linspace(-np.pi, np.pi, 2000, endpoint=False)
_RANGE = 80.0
_ROAD = -1.73  # the road's z
_KERB = 7.4  # the kerbs' |y|
_CROSSING = 14.0  # the side street's x
_MIN_POINTS = 10  # an object with fewer is hidden, and gets no label


class Scene(NamedTuple):
    """A scan and the objects that can be seen in it."""

    points: Floats
    """``(N, 4)`` float32: x, y, z and an intensity from 0 to 1. N is about 120,000."""
    boxes: Floats
    """``(M, 7)`` float32."""
    labels: NDArray[np.int64]
    """``(M,)`` indices into `CLASSES`."""


def street_scene(seed: int = 0) -> Scene:
    """Lay out a street with a crossing, and scan it."""
    rng = np.random.default_rng(seed)
    labels, boxes = zip(*_traffic(rng), strict=True)
    lidar = _Lidar(rng)
    for solid, porosity in _scenery(rng):
        lidar.cast(solid, porosity)
    for index, (label, (x, y, z, dx, dy, dz, yaw)) in enumerate(zip(labels, boxes, strict=True)):
        for forward, length, width, bottom, top in _PARTS[label]:
            centre = x + forward * dx * np.cos(yaw), y + forward * dx * np.sin(yaw)
            level = z + (bottom + top - 1) / 2 * dz
            size = length * dx, width * dy, (top - bottom) * dz
            lidar.cast((*centre, level, *size, yaw), owner=index)
    points, owners = lidar.returns()
    seen = np.bincount(owners[owners >= 0], minlength=len(boxes)) >= _MIN_POINTS
    return Scene(points, np.array(boxes, np.float32)[seen], np.array(labels, np.int64)[seen])


def scatter_proposals(boxes: Floats, count: int, seed: int = 0) -> tuple[Floats, Floats]:
    """``(count, 7)`` proposals and their ``(count,)`` scores in (0, 1), in float32.

    Proposal i is a disturbed copy of ``boxes[i % len(boxes)]``. The less it is disturbed, the
    better it tends to score.
    """
    rng = np.random.default_rng(seed)
    proposals = np.asarray(boxes, np.float64)[np.arange(count) % len(boxes), :7]
    noise = rng.normal(size=(count, 7)) * rng.uniform(0.2, 1, (count, 1))
    forward, left, up = (0.12 * noise[:, :3] * proposals[:, 3:6]).T
    cos, sin = np.cos(proposals[:, 6]), np.sin(proposals[:, 6])
    proposals[:, :3] += np.c_[forward * cos - left * sin, forward * sin + left * cos, up]
    proposals[:, 3:6] *= np.exp(0.1 * noise[:, 3:6])
    proposals[:, 6] += 0.2 * noise[:, 6]
    logits = 3 - 2 * np.linalg.norm(noise, axis=1) + rng.normal(0, 0.3, count)
    return proposals.astype(np.float32), (1 / (1 + np.exp(-logits))).astype(np.float32)


def _traffic(rng: np.random.Generator) -> Iterator[tuple[int, Box]]:
    """Road users, each with its label. No two overlap."""

    def place(label: int, x: float, y: float, yaw: float) -> tuple[int, Box]:
        dx, dy, dz = _SIZES[label] * rng.uniform(0.93, 1.07, 3)
        floor = _ROAD + (0.12 if label == _PEDESTRIAN else 0)
        x, y = x + rng.uniform(-0.3, 0.3), y + rng.uniform(-0.1, 0.1)
        return label, (x, y, floor + dz / 2, dx, dy, dz, yaw + rng.normal(0, 0.03))

    for side, heading in ((-1, 0.0), (1, np.pi)):
        for x in np.arange(-45.0, 60, 7.2):
            if abs(x - _CROSSING) > 10 and rng.random() < 0.6:
                yield place(_VAN if rng.random() < 0.15 else _CAR, x, side * 6.1, heading)
        for x in np.arange(-36.0, 45, 3):
            if abs(x - _CROSSING) > 7 and rng.random() < 0.22:
                y = side * rng.uniform(9.4, 10.8)
                yield place(_PEDESTRIAN, x, y, rng.uniform(-np.pi, np.pi))
        yield place(_CYCLIST, side * rng.uniform(-9, -5), side * 4.0, heading)
        yield place(_CAR, _CROSSING - side * 2.2, side * rng.uniform(11, 15), -side * np.pi / 2)
    for x, y, yaw in ((-16, -1.2, 0), (30, -1.2, 0), (-27, 2.2, np.pi), (38, 2.2, np.pi)):
        yield place(_CAR, x + rng.uniform(-3, 3), y, yaw)
    yield place(_CAR, _CROSSING, 2.5, rng.uniform(0.5, 1))  # turning left


def _scenery(rng: np.random.Generator) -> Iterator[tuple[Box, float]]:
    """Pavements, houses, hedges and trees, each with the share of rays that pass through it."""

    def upright(x: float, y: float, dx: float, dy: float, low: float, high: float) -> Box:
        return x, y, _ROAD + (low + high) / 2, dx, dy, high - low, 0

    for side in (-1, 1):
        for way in (-1, 1):
            corner = _CROSSING + way * 5.5
            yield upright(corner + way * 50, side * (_KERB + 30), 100, 60, -1, 0.12), 0
            along = 4.0
            while along < 90:
                front, setback = rng.uniform(8, 16), rng.uniform(15, 22)
                x = corner + way * (along + front / 2)
                yield upright(x, side * (setback + 6), front, 12, 0, rng.uniform(6, 12)), 0
                if rng.random() < 0.4:
                    yield upright(x, side * 12.5, front * 0.7, 1, 0, rng.uniform(0.8, 1.3)), 0.2
                along += front + rng.uniform(0, 6)
            for along in np.arange(3.0, 80, 11):
                x, y, crown = corner + way * along, side * (_KERB + 0.8), rng.uniform(2, 3.5)
                yield upright(x, y, 0.3, 0.3, 0, 3), 0
                yield upright(x, y, crown, crown, 2.6, 6), 0.5


class _Lidar:
    """The nearest hit so far of each ray of one turn, as ``(beam, azimuth)`` tables."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        up, around = np.meshgrid(_ELEVATIONS, _AZIMUTHS, indexing="ij")
        self._rays = np.stack(
            [np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)]
        )
        # A road is never quite flat, which makes the rings wobble.
        road = _ROAD + 0.02 * np.sin(3 * around + rng.uniform(0, 6)) + 0.008 * np.sin(11 * around)
        self._ranges = np.where(up < 0, road / self._rays[2], np.inf)
        self._intensities = np.full(up.shape, 0.25)
        self._owners = np.full(up.shape, -1)

    def cast(self, solid: Box, porosity: float = 0, owner: int = -1) -> None:
        """Stop the rays that reach this box. Those that hit a porous one stop anywhere in it."""
        x, y, z, dx, dy, dz, yaw = solid
        cos, sin = np.cos(yaw), np.sin(yaw)
        turn = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
        reach, distance = np.hypot(dx, dy) / 2, np.hypot(x, y)
        least = np.sqrt(1 - (reach / distance) ** 2) if reach < distance else -1
        columns = np.flatnonzero(np.cos(_AZIMUTHS - np.arctan2(y, x)) >= least)

        rays = np.einsum("ij,jba->iba", turn, self._rays[:, :, columns])
        centre, half = (turn @ (x, y, z))[:, None, None], np.array([dx, dy, dz])[:, None, None] / 2
        with np.errstate(divide="ignore"):
            faces = (centre - half) / rays, (centre + half) / rays
        enter, leave = np.minimum(*faces).max(axis=0), np.maximum(*faces).min(axis=0)
        hit = (enter > 0) & (enter < leave)
        if porosity:
            hit &= self._rng.random(hit.shape) > porosity
            enter += self._rng.random(hit.shape) ** 2 * (leave - enter)
        hit &= enter < self._ranges[:, columns]

        beams, steps = np.nonzero(hit)
        where = beams, columns[steps]
        self._ranges[where], self._owners[where] = enter[hit], owner
        self._intensities[where] = self._rng.uniform(0.15, 0.7)

    def returns(self) -> tuple[Floats, NDArray[np.int64]]:
        """The points, with noise and lost returns, and the owner of each."""
        found = (self._ranges < _RANGE) & (self._rng.random(self._ranges.shape) > 0.04)
        noise = self._rng.normal(size=(2, np.count_nonzero(found)))
        xyz = self._rays[:, found] * (self._ranges[found] + 0.015 * noise[0])
        intensities = np.clip(self._intensities[found] + 0.04 * noise[1], 0, 1)
        return np.c_[xyz.T, intensities].astype(np.float32, order="C"), self._owners[found]
