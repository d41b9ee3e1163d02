"""A picture of one scan with its boxes."""

import os
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .. import points_in_boxes
from .._core import checks
from .._core.call import Call
from .._core.dispatch import framework_of
from .._core.operator import Array
from ..io import Boxes, Cloud
from ..io._colour import COLOUR, find_colour
from ..io._pcd import unpack_colour
from ..io._points import finite_points
from ._draw import Layer, check_picture, draw, need_matplotlib, save

if TYPE_CHECKING:
    from matplotlib.figure import Figure

VIEWS = {"both": "from above and from the side", "top": "from above", "side": "from the side"}
COLOURS = ("auto", "height")
_MAX_DRAWN = 1_000_000  # points; the picture has about as many pixels
_LABEL_COLOURS = ("#5cf2a0", "#f2558c", "#ff9f43", "#b48cff")
_LABEL_LETTERS = 16
_REACH = 0.15  # enough for the corners of a room
_UNNAMED = ("column4", "column5", "column6")


def show(
    points: Cloud | Array,
    boxes: Boxes | Array | None = None,
    *,
    path: str | os.PathLike[str] | None = None,
    view: str = "both",
    colour: str = "auto",
    title: str = "",
) -> "Figure":
    """Draw a scan with its boxes. The two fullest boxes are also enlarged.

    Args:
        points: A `Cloud`, or an ``(N, 3)`` array of any framework. Further columns are ignored,
            unless they are three whole numbers up to 255, which are taken as a colour.
        boxes: A `Boxes`, which are coloured by label, or an ``(M, 7)`` array.
        path: Also save the picture here, as .png, .jpg, .webp, .svg or .pdf.
        view: ``"top"``, ``"side"`` (looking along +y) or ``"both"``.
        colour: ``"auto"`` for the cloud's own colours if it has them, or ``"height"``.
        title: Goes before the number of points.

    Returns:
        A Matplotlib figure. It opens no window.
    """
    view, colour = checks.choice("view", view, (*VIEWS,)), checks.choice("colour", colour, COLOURS)
    need_matplotlib() if path is None else check_picture(Path(path))
    cloud, found = finite_points(_as_cloud(points)), _as_boxes(boxes)
    if not len(cloud):
        raise ValueError("`points` must hold a finite point.")
    found = found[np.isfinite(found.boxes).all(axis=1)]
    owners = points_in_boxes(cloud.xyz, found.boxes)

    drawn = cloud[_thinned(len(cloud))]
    shades = _own_colours(drawn) if colour == "auto" else None
    dot = float(np.clip(300 / np.sqrt(len(drawn)), 0.7, 4))  # sparse clouds get larger dots
    layers = [Layer("", drawn.xyz, "height", dot)]
    if shades is not None:
        layers = [Layer("", drawn.xyz, shades, 1.7 * dot)]  # a picture needs its dots to touch
    elif len(found):
        held = cloud.xyz[owners >= 0]
        label = f"{len(held):,} points in boxes"
        layers += [Layer(label, held[_thinned(len(held))], "#ffd43b", max(dot, 1.2))]
    layers += _by_label(found)
    fullest = np.argsort(-np.bincount(owners + 1, minlength=len(found) + 1)[1:], kind="stable")
    heading = f"{title}{': ' * bool(title)}{len(cloud):,} points, {VIEWS[view]}"
    views = ("top", "side") if view == "both" else (view,)
    figure = draw(heading, layers, found.boxes, found.boxes[fullest[:2]], _REACH, views)
    if path is not None:
        save(figure, Path(path))
    return figure


def _as_cloud(points: Cloud | Array) -> Cloud:
    if isinstance(points, Cloud):
        return points
    matrix = _one_scene("points", points)
    return Cloud(matrix[:, :3], {f"column{i + 4}": c for i, c in enumerate(matrix.T[3:])})


def _as_boxes(boxes: Boxes | Array | None) -> Boxes:
    if isinstance(boxes, Boxes):
        return boxes
    return Boxes(
        np.empty((0, 7), np.float32) if boxes is None else _one_scene("boxes", boxes)[:, :7]
    )


def _one_scene(name: str, value: Array) -> Array:
    """Points or boxes from any framework and device, checked as an operator would."""
    if framework_of(value).NAME == "PyTorch":
        value = value.detach().cpu().double()
    call = Call(flat=True)
    array = getattr(call, name)(name, value)
    return array.get() if call.framework.NAME == "CuPy" else np.asarray(array)


def _thinned(count: int) -> Array:
    """The rows to draw."""
    if count <= _MAX_DRAWN:
        return slice(None)
    return np.random.default_rng(0).integers(count, size=_MAX_DRAWN)


def _own_colours(cloud: Cloud) -> Array | None:
    """Red, green and blue from 0 to 1. None if the cloud has none, or one for all its points."""
    cloud = unpack_colour(cloud)
    unnamed = tuple(cloud.fields) == _UNNAMED
    if unnamed:
        cloud = Cloud(cloud.xyz, dict(zip(COLOUR, cloud.fields.values(), strict=True)))
    if not (found := find_colour(cloud)):
        return None
    names, white = found
    shades = np.stack([cloud.fields[name] for name in names], axis=1).astype(float)
    if (shades == shades[0]).all() or (unnamed and (white != 255 or (shades % 1).any())):
        return None  # unnamed ones may be normals
    return shades / (255 if white > 255 >= shades.max() else white)  # old LAS files have 8 bits


def _by_label(found: Boxes) -> list[Layer]:
    """A layer for each of the commonest labels, and one for the rest."""
    names = np.full(len(found), "boxes") if found.labels is None else found.labels.astype(str)
    common = [name for name, _ in Counter(names.tolist()).most_common()]
    groups = [(name, names == name) for name in common[: len(_LABEL_COLOURS)]]
    if len(common) > len(groups):
        groups[-1] = "others", ~np.isin(names, common[: len(groups) - 1])
    return [
        Layer(f"{name:.{_LABEL_LETTERS}}: {chosen.sum():,}", found.boxes[chosen], colour, 1.0)
        for (name, chosen), colour in zip(groups, _LABEL_COLOURS, strict=False)
    ]
