"""Voxels, scatter and RoI-aware pooling as plain loops."""

import math

import numpy as np


def voxelize(clouds, size, bounds=None, max_voxels=None, order="first"):
    """A dictionary from each (cloud, x, y, z) to its points' indices, in the order of the rows."""
    voxels = {}
    for b, cloud in enumerate(clouds):
        own, kind = {}, np.float64 if cloud.dtype == np.float64 else np.float32
        low = np.array(bounds[:3] if bounds else 0, kind)
        grid = bounds and np.round(np.subtract(bounds[3:], bounds[:3]) / size)
        with np.errstate(all="ignore"):
            cells = np.floor((cloud[:, :3].astype(kind) - low) / np.array(size, kind))
        valid = np.isfinite(cells) if not bounds else (cells >= 0) & (cells < grid)
        for i in np.flatnonzero(valid.all(1)).tolist():
            key = (b, *map(int, cells[i]))
            if key in own or max_voxels is None or len(own) < max_voxels:
                own.setdefault(key, []).append(i)
        voxels |= dict(sorted(own.items())) if order == "sorted" else own
    return voxels


def reduce_rows(features, members, reduce):
    """Each list of rows reduced in float64, and the weight of each row in each result."""
    reduced = np.zeros((len(members), features.shape[1]))
    weights = np.zeros((len(members), *features.shape))
    for at, rows in enumerate(members):
        if not len(rows):
            continue
        values = features[rows].astype(float)
        reduced[at] = getattr(np, reduce)(values, 0)
        if reduce in ("max", "min"):
            winners = np.array(rows)[getattr(np, f"arg{reduce}")(values, 0)]
            weights[at, winners, np.arange(features.shape[1])] = 1
        else:
            weights[at, rows] = 1 if reduce == "sum" else 1 / len(rows)
    return reduced, weights


def box_cells(points, boxes, grid, max_points=None):
    """The points of every cell of every box, as one list of lists."""
    members = {(m, *cell): [] for m in range(len(boxes)) for cell in np.ndindex(*grid)}
    for m, (*centre, dx, dy, dz, yaw) in enumerate(boxes[:, :7].tolist()):
        for i, (x, y, z) in enumerate((points[:, :3].astype(float) - centre).tolist()):
            x, y = x * math.cos(yaw) + y * math.sin(yaw), y * math.cos(yaw) - x * math.sin(yaw)
            if abs(x) < dx / 2 and abs(y) < dy / 2 and abs(z) <= dz / 2 and dz > 0:
                axes = zip((x, y, z), (dx, dy, dz), grid, strict=True)
                members[(m, *(min(int((v / d + 0.5) * n), n - 1) for v, d, n in axes))].append(i)
    return [rows[:max_points] for rows in members.values()]
