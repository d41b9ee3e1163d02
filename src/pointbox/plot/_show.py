"""A picture of one scan with its boxes."""

import os
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .. import points_in_boxes
from .._core import checks
from .._core.call import Call
from .._core.operator import Array
from ..io import Boxes, Cloud
from ..io._classes import ClassNames, on_host
from ._colouring import Colouring, by_height, by_own_colours, by_values
from ._draw import PAPER, Layer, check_picture, draw, need_matplotlib, save

if TYPE_CHECKING:
    from matplotlib.figure import Figure

VIEWS = {"both": "from above and from the side", "top": "from above", "side": "from the side"}
_MAX_DRAWN = 1_000_000  # points; the picture has about as many pixels
_LABEL_COLOURS = ("#5cf2a0", "#f2558c", "#ff9f43", "#b48cff")
_LABEL_LETTERS = 16
_REACH = 0.15  # enough for the corners of a room
_MOUNT = "#39414d"  # behind a cloud's own colours, which may be black or white


def show(
    points: Cloud | Array,
    boxes: Boxes | Array | None = None,
    *,
    path: str | os.PathLike[str] | None = None,
    view: str = "both",
    colour: str | Array = "auto",
    title: str = "",
    names: ClassNames | None = None,
    labels: Boxes | Array | None = None,
) -> "Figure":
    """Draw a scan with its boxes. The two fullest boxes are also enlarged.

    Args:
        points: A `Cloud`, or an ``(N, 3)`` array of any framework. Further columns are ignored,
            unless they are three whole numbers up to 255, which are taken as a colour.
        boxes: A `Boxes`, which are coloured by label, or an ``(M, 7)`` array.
        path: Also save the picture here, as .png, .jpg, .webp, .svg or .pdf.
        view: ``"top"``, ``"side"`` (looking along +y) or ``"both"``.
        colour: ``"auto"`` for the cloud's own colours if it has them, ``"height"``, a field's
            name, or an ``(N,)`` array. Strings and up to 24 different whole numbers are classes,
            which the legend lists. Other numbers get a colour bar.
        title: Goes before the number of points.
        names: The names of the classes in `colour`: a list, or a dict by number.
        labels: The true boxes, which are drawn dashed beside the detections in `boxes`.

    Returns:
        A Matplotlib figure. It opens no window.
    """
    view = checks.choice("view", view, (*VIEWS,))
    need_matplotlib() if path is None else check_picture(Path(path))
    cloud, found, truth = _as_cloud(points), _as_boxes("boxes", boxes), _as_boxes("labels", labels)
    finite = np.flatnonzero(np.isfinite(cloud.xyz).all(axis=1))
    if not len(finite):
        raise ValueError("`points` must hold a finite point.")
    drawn, xyz = finite[_thinned(len(finite))], cloud.xyz[finite]
    colouring = _colouring(cloud, drawn, colour, names)
    shades, keys, scale = colouring or by_height(cloud[drawn])

    dot = float(np.clip(300 / np.sqrt(len(drawn)), 0.7, 4))  # sparse clouds get larger dots
    own_colours = not keys and not scale  # a photograph needs its dots to touch
    layers = [Layer("", cloud.xyz[drawn], shades, dot * (1.7 if own_colours else 1))]
    main = found if len(found) else truth
    owners = points_in_boxes(xyz, main.boxes)
    if colouring is None and len(main):
        held = xyz[owners >= 0]
        label = f"{len(held):,} points in boxes"
        layers += [Layer(label, held[_thinned(len(held))], "#ffd43b", max(dot, 1.2))]
    if labels is not None:
        label, captions = (
            f"labels: {len(truth):,}",
            _captions(Boxes(truth.boxes, None, truth.labels)),
        )
        layers += [Layer(label, truth.boxes, "#ffffff", 0.8, line="--", captions=captions)]
    layers += _by_label(found, "boxes" if labels is None else "detections")

    fullest = np.argsort(-np.bincount(owners + 1, minlength=len(main) + 1)[1:], kind="stable")
    figure = draw(
        f"{title}{': ' * bool(title)}{len(xyz):,} points, {VIEWS[view]}",
        layers,
        boxes=np.concatenate([found.boxes, truth.boxes]),
        close_ups=main.boxes[fullest[:2]],
        reach=_REACH,
        views=("top", "side") if view == "both" else (view,),
        keys=keys,
        scale=scale,
        background=_MOUNT if own_colours else PAPER,
    )
    if path is not None:
        save(figure, Path(path))
    return figure


def _as_cloud(points: Cloud | Array) -> Cloud:
    if isinstance(points, Cloud):
        return points
    matrix = Call(flat=True).points("points", _in_numpy(points))
    return Cloud(matrix[:, :3], {f"column{i + 4}": c for i, c in enumerate(matrix.T[3:])})


def _as_boxes(name: str, boxes: Boxes | Array | None) -> Boxes:
    """The finite ones."""
    if boxes is None:
        return Boxes(np.empty((0, 7), np.float32))
    if not isinstance(boxes, Boxes):
        boxes = Boxes(Call(flat=True).boxes(name, _in_numpy(boxes))[:, :7])
    return boxes[np.isfinite(boxes.boxes).all(axis=1)]


def _in_numpy(value: Array) -> Array:
    """`Call` has better messages for a list, and reads masks."""
    return value if isinstance(value, (list, tuple, np.ndarray)) else on_host(value)


def _thinned(count: int) -> Array:
    """The rows to draw."""
    if count <= _MAX_DRAWN:
        return slice(None)
    return np.random.default_rng(0).integers(count, size=_MAX_DRAWN)


def _colouring(
    cloud: Cloud, drawn: Array, colour: str | Array, names: ClassNames | None
) -> Colouring | None:
    """The colours of the drawn rows, or None for those of their heights."""
    if not isinstance(colour, str):
        values = on_host(colour)
        if values.shape != (len(cloud),):
            raise ValueError(
                f"`colour` must have a value for each point, in shape ({len(cloud)},), got "
                f"{values.shape}."
            )
        return by_values("", values[drawn], names)
    checks.choice("colour", colour, [*dict.fromkeys(["auto", "height", *cloud.fields])])
    if colour not in ("auto", "height"):
        return by_values(colour, cloud.fields[colour][drawn], names)
    if names is not None:
        raise ValueError("`names` needs a `colour` that is a field or an array of classes.")
    return by_own_colours(cloud[drawn]) if colour == "auto" else None


def _by_label(found: Boxes, unnamed: str) -> list[Layer]:
    """A layer for each of the commonest labels, and one for the rest."""
    names = np.full(len(found), unnamed) if found.labels is None else found.labels.astype(str)
    common = [name for name, _ in Counter(names.tolist()).most_common()]
    groups = [(name, names == name) for name in common[: len(_LABEL_COLOURS)]]
    if len(common) > len(groups):
        groups[-1] = "others", ~np.isin(names, common[: len(groups) - 1])
    layers = []
    for (name, chosen), colour in zip(groups, _LABEL_COLOURS, strict=False):
        label, boxes = f"{name:.{_LABEL_LETTERS}}: {chosen.sum():,}", found[chosen]
        layers.append(Layer(label, boxes.boxes, colour, 1.0, captions=_captions(boxes)))
    return layers


def _captions(boxes: Boxes) -> Array | None:
    """Each box's class and score, if it has either."""
    parts = []
    if boxes.labels is not None:
        parts.append([f"{name!s:.{_LABEL_LETTERS}}" for name in boxes.labels.tolist()])
    if boxes.scores is not None:
        parts.append([f"{score:.2f}" for score in boxes.scores.tolist()])
    return np.array([*map(" ".join, zip(*parts, strict=True))], str) if parts else None
