"""KITTI's rules as plain loops, and seeded frames that reach each of them."""

import numpy as np
import oracles
from scenes import proposals

NAMES = ["Car", "Car", "car", "Van", "Pedestrian", "Person_sitting", "Cyclist", "DontCare"]
LIMITS = {"easy": (40, 0, 0.15), "moderate": (25, 1, 0.3), "hard": (25, 2, 0.5)}
NEIGHBOURS = {"car": "van", "pedestrian": "person_sitting"}


def frames(count, seed=0):
    """Detections and labels in crowds, with equal scores, and with heights on the limits."""
    rng = np.random.default_rng(seed)
    for at in range(count):
        x, y, z, length, width, height, yaw = proposals(24, float, seed * count + at, 12)[0].T
        left, tall = 9 * x + rng.normal(0, 2, 24), rng.choice([24, 25, 30, 40, 44, 46, 48], 24)
        columns = {
            "name": rng.choice(NAMES, 24),
            "truncated": rng.choice([0, 0, 0, 0.15, 0.3, 0.6], 24),
            "occluded": rng.choice([0, 0, 0, 1, 2, 3], 24),
            "alpha": yaw,
            "bbox": np.column_stack([left, 0 * left, left + 60, tall]),
            "dimensions": np.column_stack([length, height, width]),
            "location": np.column_stack([x, height / 2 - z, y]),
            "rotation_y": -yaw,
            "score": rng.integers(-5, 30, 24) / 30,
        }
        sides = slice(0, rng.integers(0, 15)), slice(14, 14 + rng.integers(0, 11))
        yield [{key: column[rows] for key, column in columns.items()} for rows in sides]


def _overlaps(metric, labels, found):
    """The IoUs, and each detection's largest share in a DontCare region."""
    if metric == "bbox":
        a, b = labels["bbox"][:, None], found["bbox"][None]
        sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
        shared = sides.clip(0).prod(-1)
        area_a, area_b = ((box[..., 2:] - box[..., :2]).prod(-1) for box in (a, b))
        regions = (shared / area_b)[labels["name"] == "DontCare"]
        return shared / (area_a + area_b - shared), regions.max(0, initial=0)
    boxes = []
    for frame in (labels, found):
        (x, y, z), (length, height, width) = frame["location"].T, frame["dimensions"].T
        boxes += [np.c_[x, z, y - height / 2, length, width, height, -frame["rotation_y"]]]
    return oracles.overlap(metric, *boxes), np.zeros(len(found["name"]))


def _match(frame, threshold, cut):
    """The similarities and scores of the hits, and the false positives. No cut: the first pass."""
    iou, covered, parts, own, scores, turns = frame
    free = [j for j in range(len(own)) if own[j] and (cut is None or scores[j] >= cut)]
    hits = []
    for i, part in enumerate(parts):
        near = [j for j in free if part and iou[i, j] > threshold]
        live = [j for j in near if own[j] == "counted"]
        if near:
            if cut is None:
                best = max(near, key=scores.__getitem__)
            else:
                best = max(live, key=iou[i].__getitem__) if live else near[0]
            free.remove(best)
            if part == own[best] == "counted":
                hits.append(((1 + np.cos(turns[i, best])) / 2, scores[best]))
    return hits, sum(own[j] == "counted" and not covered[j] > threshold for j in free)


def curves(detections, labels, name, metric, difficulty, threshold):
    """The 41 precisions and similarities."""
    (height, occlusion, truncation), name, prepared = LIMITS[difficulty], name.lower(), []
    for found, truth in zip(detections, labels, strict=True):
        names, tall = np.char.lower(truth["name"]), truth["bbox"][:, 3] - truth["bbox"][:, 1]
        plain = (truth["occluded"] <= occlusion) & (truth["truncated"] <= truncation)
        parts = np.where(np.isin(names, [name, NEIGHBOURS.get(name, "")]), "ignored", "")
        parts[(names == name) & plain & (tall > height)] = "counted"
        own = np.where(np.char.lower(found["name"]) == name, "counted", "")
        own[found["bbox"][:, 3] - found["bbox"][:, 1] < height] = "ignored"
        turns = truth["alpha"][:, None] - found["alpha"]
        prepared.append((*_overlaps(metric, truth, found), parts, own, found["score"], turns))
    count = sum((frame[2] == "counted").sum() for frame in prepared)
    kept = sorted(s for frame in prepared for _, s in _match(frame, threshold, None)[0])[::-1]
    recall, points = 0, []
    for at, cut in enumerate(kept):
        if at == len(kept) - 1 or not (at + 2) / count - recall < recall - (at + 1) / count:
            recall += 1 / 40
            results = [_match(frame, threshold, cut) for frame in prepared]
            hits = [similarity for some, _ in results for similarity, _ in some]
            total = max(len(hits) + sum(false for _, false in results), 1)
            points.append((len(hits) / total, sum(hits) / total))
    points += [(0, 0)] * (41 - len(points))
    return np.array([np.max(points[at:], axis=0) for at in range(41)]).T
