"""Seeded inputs for the operator tests."""

import numpy as np
import oracles
import pytest

NON_FINITE = [np.nan, np.inf, -np.inf]
LARGE, TUNED, FLOAT64 = (pytest.mark.needs(trait) for trait in ("large", "tuned", "float64"))


def large(*values):
    """A test's parameters that are too large, or too many, for Triton's interpreter."""
    return pytest.param(*values, marks=LARGE)


def scan(size, dtype=np.float32, seed=0):
    """Like a lidar's points: rings on the ground, dense near the sensor, cut short by walls."""
    rng = np.random.default_rng(seed)
    bearing = rng.uniform(-np.pi, np.pi, size)
    dip = np.radians(1 + 0.75 * rng.integers(0, 32, size))
    wall = rng.uniform(6, 90, 40)[(bearing * 6).astype(int)]
    reach = np.minimum(1.7 / np.tan(dip), wall) + rng.normal(0, 0.02, size)
    xyz = [reach * np.cos(bearing), reach * np.sin(bearing), -reach * np.tan(dip)]
    return np.stack(xyz, 1).astype(dtype)


def proposals(size, dtype=np.float32, seed=0, crowd=5):
    """Boxes of cars, people and buses, `crowd` to an object on average, and their scores."""
    rng = np.random.default_rng(seed)
    count = size // crowd + 1
    sizes = rng.choice([[4, 1.8, 1.6], [0.8, 0.7, 1.8], [11, 2.6, 3]], count, p=[0.7, 0.2, 0.1])
    centres = rng.uniform(-1, 1, (count, 3)) * [4 * count**0.5, 4 * count**0.5, 0.5]
    objects = np.hstack([centres, sizes, rng.uniform(-np.pi, np.pi, (count, 1))])
    boxes = objects[rng.integers(0, count, size)]
    boxes[:, :3] += rng.normal(0, 0.12, (size, 3)) * boxes[:, [4, 4, 5]]
    boxes[:, 3:6] *= rng.uniform(0.85, 1.15, (size, 3))
    boxes[:, 6] += rng.normal(0, 0.12, size) + np.pi * (rng.random(size) < 0.1)
    return boxes.astype(dtype), rng.random(size).astype(dtype)


def city(blocks):
    """Copies of 1,000 proposals far apart, and the indices that a threshold of 0.4 keeps."""
    boxes, scores = proposals(1000)
    boxes[:, :2] = np.round(boxes[:, :2] * 256) / 256  # so that they move without rounding
    kept = oracles.suppress(boxes, scores, 0.4)[:, None] + 1000 * np.arange(blocks)
    boxes = np.tile(boxes, (blocks, 1, 1))
    boxes[..., :2] += 160 * np.stack(np.divmod(np.arange(blocks), 16), 1)[:, None]
    return boxes.reshape(-1, 7), np.tile(scores, blocks), kept.ravel()


@oracles.remembered
def _street(size, count, dtype, seed, margin, offset):
    rng = np.random.default_rng(seed)
    boxes = proposals(count, float, seed)[0]
    around = boxes[(count * rng.random(size) ** 3).astype(int)]  # some boxes get many, some none
    points = (around[:, :3] + rng.normal(0, 1, (size, 3)) + offset).astype(dtype)
    boxes[:, :3] += offset
    boxes[3::7, 2] += 50
    boxes = boxes.astype(dtype)
    for box in boxes:
        points[abs(oracles.clearance(points, box, margin).min(1)) < 1e-4, 2] -= 100
    return points, boxes


def street(size, count, dtype=np.float32, seed=0, margin=0.0, offset=0.0):
    """Points and boxes, with no point so near a face that rounding decides which side it is on."""
    return tuple(array.copy() for array in _street(size, count, dtype, seed, margin, offset))


def features(*shape, dtype=np.float32):
    return np.random.default_rng(1).normal(size=shape).astype(dtype)


def batch(scenes):
    """Several scenes' tuples of arrays as one tuple of batched arrays."""
    return tuple(np.stack(arrays) for arrays in zip(*scenes, strict=True))


def spoiled(box):
    """Copies of a box with one fault each: every non-finite value, zero and negative sizes."""
    faults = [([column], value) for column in range(7) for value in NON_FINITE]
    faults += [([side], value) for side in (3, 4, 5) for value in (0, -0.0, -0.25, -box[side])]
    faults += [([3, 4], -box[3:5]), ([3, 4, 5], 0)]
    boxes = np.tile(box, (len(faults), 1))
    for row, (columns, value) in zip(boxes, faults, strict=True):
        row[columns] = value
    return boxes
