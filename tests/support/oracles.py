"""Slow, obvious answers for one unbatched scene. Nothing here shares code with pointbox."""

import decimal
import functools
import hashlib
import pickle
from decimal import Decimal

import numpy as np
import shapely

BEV_COLUMNS = [0, 1, 3, 4, 6]


def remembered(function):
    """Computes each answer once, for all the back ends that ask."""
    answers = {}

    @functools.wraps(function)
    def recall(*arguments, **options):
        key = hashlib.sha1(pickle.dumps((arguments, options))).digest()
        if key not in answers:
            answers[key] = function(*arguments, **options)
        return answers[key]

    return recall


@remembered
def sample(points, count, start=0):
    """Indices and distances of furthest point sampling, one pick at a time in the points' type."""
    x, y, z = points[:, :3].T.copy()
    finite = np.isfinite(points[:, :3]).all(1)
    picks, squares = [], []
    if finite.any():
        nearest = np.where(finite, np.inf, -1).astype(points.dtype)
        pick = min(max(start, 0), len(points) - 1)
        pick = pick if finite[pick] else finite.argmax()
        for _ in range(min(count, finite.sum())):
            picks.append(pick)
            squares.append(nearest[pick])
            with np.errstate(all="ignore"):
                dx, dy, dz = x - x[pick], y - y[pick], z - z[pick]
                nearest = np.fmin(nearest, (dx * dx + dy * dy) + dz * dz)
            nearest[pick] = -1
            pick = nearest.argmax()
    picks = [*picks, *np.flatnonzero(~finite), *[-1] * count][:count]
    squares = [*squares, *[0] * count][:count]
    return np.array(picks, np.int64), np.sqrt(np.array(squares, points.dtype))


def in_frame(points, box):
    """Points in a box's own frame, in float64."""
    offset = points[:, :3].astype(float) - box[:3].astype(float)
    turned = (offset[:, 0] + 1j * offset[:, 1]) * np.exp(-1j * float(box[6]))
    return np.stack([turned.real, turned.imag, offset[:, 2]], 1)


def clearance(points, box, margin=0.0):
    """How far inside each pair of opposite faces each point is."""
    with np.errstate(all="ignore"):
        return box[3:6].astype(float) / 2 + margin - abs(in_frame(points, box))


@remembered
def inside(points, boxes, margin=0.0):
    """Whether each point is in each box."""
    table = np.zeros((len(points), len(boxes)), bool)
    for column, box in zip(table.T, boxes, strict=True):
        if np.isfinite(box[:7]).all() and (box[3:6] > 0).all():
            x, y, z = clearance(points, box, margin).T
            column[:] = (x > 0) & (y > 0) & (z >= 0)
    return table


def first_box(points, boxes):
    first = np.full(len(points), -1)
    for index, column in reversed(list(enumerate(inside(points, boxes).T))):
        first[column] = index
    return first


def pool(points, features, boxes, count, margin=0.0, canonical=False):
    """Pooled rows in float64, empty flags and indices."""
    pooled = np.zeros((len(boxes), count, 3 + features.shape[1]))
    indices = np.full((len(boxes), count), -1)
    for row, column in enumerate(inside(points, boxes, margin).T):
        if column.any():
            indices[row] = chosen = np.resize(np.flatnonzero(column), count)
            xyz = in_frame(points[chosen], boxes[row]) if canonical else points[chosen, :3]
            pooled[row] = np.hstack([xyz, features[chosen]])
    return pooled, indices[:, 0] < 0, indices


def footprints(boxes):
    """Shapely polygons, with None for a box that has no finite, positive footprint."""
    x, y, _, dx, dy, _, yaw = boxes[:, :7].astype(float).T[..., None]
    sound = np.isfinite(boxes[:, BEV_COLUMNS]).all(1) & (boxes[:, 3:5] > 0).all(1)
    with np.errstate(all="ignore"):
        upright = dx * np.array([1, -1, -1, 1]) / 2 + 1j * dy * np.array([1, 1, -1, -1]) / 2
        corners = (x + 1j * y + upright * np.exp(1j * yaw))[sound]
    polygons = np.full(len(boxes), None)
    polygons[sound] = shapely.polygons(np.stack([corners.real, corners.imag], -1))
    return polygons


def measure(kind, area, a, b):
    """The "area", or the IoU in "bev" or "3d", of boxes whose footprints share this area."""
    a, b = (np.moveaxis(boxes[..., :7].astype(float), -1, 0) for boxes in (a, b))
    used, sides = (range(7), [3, 4, 5]) if kind == "3d" else (BEV_COLUMNS, [3, 4])
    with np.errstate(all="ignore"):
        if kind == "3d":
            rise = b[2] - a[2]
            height = np.minimum(a[5] / 2, rise + b[5] / 2) - np.maximum(-a[5] / 2, rise - b[5] / 2)
            area = area * np.maximum(height, 0)
        value = area if kind == "area" else area / (a[sides].prod(0) + b[sides].prod(0) - area)
    value = np.where((a[sides] > 0).all(0) & (b[sides] > 0).all(0), value, 0)
    return np.where(np.isfinite(a[used]).all(0) & np.isfinite(b[used]).all(0), value, np.nan)


@remembered
def _areas(a, b):
    first, second = footprints(a), footprints(b)
    rows, columns = shapely.STRtree(second).query(first)
    areas = np.zeros((len(a), len(b)))
    areas[rows, columns] = shapely.area(shapely.intersection(first[rows], second[columns]))
    return areas


def overlap(kind, a, b):
    """A measure of every pair, by Shapely."""
    return measure(kind, _areas(a, b), a[:, None], b[None])


def exact_overlap(kind, a, b):
    """A measure row by row, from areas clipped with 80 digits, for pairs too hard for Shapely."""
    return measure(kind, _exact_areas(a, b), a, b)


@remembered
def _exact_areas(a, b):
    with decimal.localcontext(decimal.Context(prec=80)):
        return np.array([_exact_area(*pair) for pair in zip(a.tolist(), b.tolist(), strict=True)])


def _exact_area(a, b):
    polygon = _exact_corners(a)
    for (x0, y0), (x1, y1) in _edges(_exact_corners(b)):
        sided = [(x, y, (x1 - x0) * (y - y0) - (y1 - y0) * (x - x0)) for x, y in polygon]
        polygon = []
        for (x, y, side), (next_x, next_y, next_side) in _edges(sided):
            if side >= 0:
                polygon.append((x, y))
            if side * next_side < 0:
                share = side / (side - next_side)
                polygon.append((x + share * (next_x - x), y + share * (next_y - y)))
    return float(sum(x0 * y1 - x1 * y0 for (x0, y0), (x1, y1) in _edges(polygon)) / 2)


def _edges(polygon):
    return zip(polygon, polygon[1:] + polygon[:1], strict=True)


def _exact_corners(box):
    x, y, _, dx, dy, _, yaw = map(Decimal, box[:7])
    small = yaw / 2**64
    cos, sin = 1 - small**2 / 2 + small**4 / 24, small - small**3 / 6
    for _ in range(64):
        cos, sin = cos * cos - sin * sin, 2 * sin * cos
    return [
        (x + (i * dx * cos - j * dy * sin) / 2, y + (i * dx * sin + j * dy * cos) / 2)
        for i, j in [(1, 1), (-1, 1), (-1, -1), (1, -1)]
    ]


@remembered
def suppress(boxes, scores, threshold, iou="bev", labels=None):
    """The indices that greedy suppression keeps, by Shapely."""
    if iou == "normal":
        boxes = np.hstack([boxes[:, :6], np.zeros((len(boxes), 1))])
    labels = np.zeros(len(boxes)) if labels is None else labels
    ranks = [(True, 0) if np.isnan(score) else (False, -score) for score in scores.tolist()]
    polygons = footprints(boxes)
    tree = shapely.STRtree(polygons)
    waiting, kept = np.ones(len(boxes), bool), []
    for best in sorted(range(len(boxes)), key=ranks.__getitem__):
        if waiting[best]:
            kept.append(best)
            waiting[best] = False
            near = tree.query(polygons[best])
            near = near[waiting[near] & (labels[near] == labels[best])]
            if len(near):
                areas = shapely.area(shapely.intersection(polygons[best], polygons[near]))
                ious = measure("3d" if iou == "3d" else "bev", areas, boxes[[best]], boxes[near])
                close = (ious > 0) & (abs(ious - threshold) < (3e-6 if threshold else 1e-8))
                assert not close.any(), "rounding would decide this scene: use another seed"
                waiting[near[ious > threshold]] = False
    return np.array(kept, np.int64)
