"""Draw a scan from above, with its boxes.

The points are coloured by height, and those in boxes stand out. The two fullest boxes are enlarged.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np

from .. import points_in_boxes
from .._core.operator import Array
from ..io import Boxes
from ._draw import Layer, check_picture, draw
from ._errors import UserError
from ._inputs import add_calibration_option, add_columns_option, geometry, read_boxes_of, read_scan

_MAX_DRAWN = 1_000_000  # points; the picture has about as many pixels
_HEIGHT_COLOURS = ("#3f4f6b", "#4f7fb0", "#6fc3e8", "#d5f3ff")
_LABEL_COLOURS = ("#5cf2a0", "#f2558c", "#ff9f43", "#b48cff")
_LABEL_LETTERS = 16
_REACH = 0.15  # enough for the corners of a room


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("scan", type=Path, metavar="SCAN", help="a point cloud")
    add("--boxes", type=Path, metavar="PATH", help="a file of boxes, or a folder with the scan's")
    add("-o", "--output", type=Path, required=True, metavar="PICTURE", help="such as view.png")
    add_calibration_option(parser)
    add_columns_option(parser)


def run(arguments: argparse.Namespace) -> None:
    scan, picture = arguments.scan, arguments.output
    check_picture(picture)
    if scan.is_dir():
        raise UserError(f"{scan} is a folder. A picture shows one scan.")
    xyz = geometry(read_scan(scan, arguments.columns).xyz)
    found = Boxes(np.empty((0, 7), np.float32))
    if arguments.boxes:
        found = read_boxes_of(scan, arguments.boxes, arguments.calibration)
        found = found[np.isfinite(found.boxes).all(axis=1)]
    boxes = geometry(found.boxes)
    owners = points_in_boxes(xyz, boxes)

    layers = [_by_height(_thinned(xyz))]
    if len(boxes):
        held = xyz[owners >= 0]
        layers += [Layer(f"{len(held):,} points in boxes", _thinned(held), "#ffd43b", 1.2)]
        layers += _by_label(boxes, found.labels)
    fullest = np.argsort(-np.bincount(owners + 1, minlength=len(boxes) + 1)[1:], kind="stable")
    draw(
        picture,
        f"{scan.name}, from above: {len(xyz):,} points",
        layers,
        boxes,
        boxes[fullest[:2]],
        _REACH,
    )
    print(f"Wrote {picture}")


def _thinned(xyz: Array) -> Array:
    if len(xyz) <= _MAX_DRAWN:
        return xyz
    return xyz[np.random.default_rng(0).integers(len(xyz), size=_MAX_DRAWN)]


def _by_height(xyz: Array) -> Layer:
    """The highest points come last, and so on top. Sparse clouds get larger dots."""
    low, high = np.quantile(xyz[:, 2], [0.02, 0.98])
    dot = float(np.clip(300 / np.sqrt(len(xyz)), 0.7, 4))
    label = f"z from {low:.1f} to {high:.1f} m"
    return Layer(label, xyz[np.argsort(xyz[:, 2])], _HEIGHT_COLOURS[1], dot, ramp=_HEIGHT_COLOURS)


def _by_label(boxes: Array, labels: Array | None) -> list[Layer]:
    """A layer for each of the commonest labels, and one for the rest."""
    names = np.full(len(boxes), "boxes") if labels is None else labels.astype(str)
    common = [name for name, _ in Counter(names.tolist()).most_common()]
    groups = [(name, names == name) for name in common[: len(_LABEL_COLOURS)]]
    if len(common) > len(groups):
        groups[-1] = "others", ~np.isin(names, common[: len(groups) - 1])
    return [
        Layer(f"{name:.{_LABEL_LETTERS}}: {chosen.sum():,}", boxes[chosen], colour, 1.0)
        for (name, chosen), colour in zip(groups, _LABEL_COLOURS, strict=False)
    ]
