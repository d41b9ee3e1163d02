"""Draws points and boxes from above and from the side, with Matplotlib."""

from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from itertools import repeat
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .. import box_corners
from .._core.operator import Array
from ..io._files import FormatError, MissingExtra
from ..io._replacing import replacing
from ._captions import Caption, write_captions
from ._legend import INK, Key, Legend, Scale

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_FORMATS = (".png", ".jpg", ".jpeg", ".webp", ".svg", ".pdf")
PAPER, _FRAME = "#0d1117", "#3a4454"
_WIDTH, _TITLE, _GAP = 12.0, 0.36, 0.08  # inches
_LEAST = (4.2, 1.5)  # inches of the height of the first view, and of one below it
_MOST = 9.0  # and of all views together
_DPI = 150
_MOST_CAPTIONED = 32  # boxes in the whole view; more captions would hide the scene
_AXES = {"top": [0, 1], "side": [0, 2]}  # to the right, and up
_SIDE_OUTLINE = [0, 1, 2, 3, 0, 4, 5, 1, 5, 6, 2, 6, 7, 3, 7, 4]  # a path along a box's edges


class Layer(NamedTuple):
    """Points or boxes, with their entry in the legend if they have a label."""

    label: str
    rows: Array
    """``(N, 3)`` points or ``(M, 7)`` boxes."""
    colour: str | Array
    """One colour, or each point's red, green and blue from 0 to 1."""
    weight: float
    """A dot's diameter or a line's width, in typographic points."""
    opacity: float = 1.0
    line: str = "-"
    """The style of the boxes' lines, in Matplotlib's terms."""
    captions: Array | None = None
    """A text for each box, to write beside it."""


def need_matplotlib() -> None:
    if not find_spec("matplotlib"):
        raise MissingExtra("a picture needs Matplotlib, the `plot` extra: pip install matplotlib")


def check_picture(path: Path) -> None:
    """Refuse a picture that could not be saved, before any work is spent on it."""
    need_matplotlib()
    if path.suffix.lower() not in _FORMATS:
        raise FormatError(f"a picture's name must end in one of {', '.join(_FORMATS)}, got {path}.")
    if not path.parent.is_dir():
        raise FormatError(f"cannot write {path}: there is no folder {path.parent}.")


def save(figure: "Figure", path: Path) -> None:
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower())


def draw(
    title: str,
    layers: Sequence[Layer],
    boxes: Array,
    close_ups: Array,
    reach: float = 0,
    views: Sequence[str] = ("top",),
    keys: Sequence[Key] = (),
    scale: Scale | None = None,
    background: str = PAPER,
) -> "Figure":
    """Views of the layers, one below the other and at one scale, with the last layer on top.

    They show the bulk of the first layer, and all of `boxes`. Each box of `close_ups` gets an
    enlarged panel at the side. The views take in points beyond the bulk by `reach` of its extent.
    The legend has `scale`, `keys`, and the layers' own entries.
    """
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle

    layers = [_picked(layer, np.isfinite(layer.rows[:, :3]).all(axis=1)) for layer in layers]
    legend = Legend([*keys, *(_key(layer) for layer in layers if layer.label)], scale, _WIDTH)
    centre, extent = _frame(layers[0].rows, _finite(boxes), reach)
    spans = np.array([extent[_AXES[view][1]] for view in views])
    inches = min(0.8 * _WIDTH / extent[0], _MOST / spans.sum())  # a metre
    heights = np.maximum(inches * spans, _LEAST[: len(views)])
    height = heights.sum() + _GAP * (len(views) - 1)
    side = min((height + _GAP) / max(len(close_ups), 1) - _GAP, 2.4)
    width = _WIDTH - 2 * _GAP - (side + _GAP if len(close_ups) else 0)
    inches = min(width / extent[0], *(heights / spans))
    figure = Figure((_WIDTH, _TITLE + height + legend.height), _DPI, facecolor=PAPER)

    top = legend.height + height
    for view, tall in zip(views, heights, strict=True):
        axes = _panel(figure, _GAP, top - tall, width, tall, background)
        _paint(axes, layers, view, centre, np.array([width, tall]) / inches, zoom=1)
        if view == "side":
            _tag(axes, "x to the right, z up", 1)
        top -= tall + _GAP
    whole = figure.axes[0]
    whole.set_title(title, loc="left", color=INK, size=12, parse_math=False)
    _scale_bar(whole)
    for row, box in enumerate(close_ups):
        letter, tall = chr(ord("A") + row), (height + _GAP) / len(close_ups)
        bottom = legend.height + height + _GAP - (row + 1) * tall
        axes = _panel(figure, width + 2 * _GAP, bottom, side, tall - _GAP, background)
        span = 1.5 * max(float(np.hypot(*box[3:5])), box[5] * (views[0] == "side"), 1)
        size = span * np.array([1, (tall - _GAP) / side])
        near = [_within(layer, box[1], span) if views[0] == "side" else layer for layer in layers]
        _paint(axes, near, views[0], box[:3], size, zoom=1.7)
        write_captions(axes, _captions(near, views[0], box, dashed=True), background)
        x, y = box[_AXES[views[0]]] - size / 2
        outline = Rectangle((x, y), *size, fill=False, color=INK, lw=0.5, ls=(0, (4, 3)))
        whole.add_patch(outline)
        _tag(whole, letter, 0, (max(x, whole.get_xlim()[0]), max(y, whole.get_ylim()[0])))
        _tag(axes, letter, 0)
    if len(boxes) <= _MOST_CAPTIONED:
        write_captions(whole, _captions(layers, views[0], centre, dashed=False), background)
    legend.draw(figure)
    return figure


def _panel(
    figure: "Figure", left: float, bottom: float, wide: float, high: float, background: str
) -> "Axes":
    across, up = figure.get_size_inches()
    place = left / across, bottom / up, wide / across, high / up
    return figure.add_axes(place, facecolor=background)


def _key(layer: Layer) -> Key:
    return Key(layer.label, layer.colour, layer.line if _holds_boxes(layer) else "")


def _picked(layer: Layer, rows: Array) -> Layer:
    colour = layer.colour if isinstance(layer.colour, str) else layer.colour[rows]
    captions = None if layer.captions is None else layer.captions[rows]
    return layer._replace(rows=layer.rows[rows].astype(float), colour=colour, captions=captions)


def _within(layer: Layer, y: float, depth: float) -> Layer:
    """A slice of the scene, so that a close-up from the side has nothing in front of its box."""
    return _picked(layer, abs(layer.rows[:, 1] - y) <= depth / 2)


def _holds_boxes(layer: Layer) -> bool:
    return bool(layer.rows.shape[1] == 7)


def _finite(rows: Array) -> Array:
    return rows[np.isfinite(rows[:, :3]).all(axis=1)].astype(np.float64)


def _frame(points: Array, boxes: Array, reach: float) -> tuple[Array, Array]:
    """The centre and extent of a scene that a few stray points do not stretch."""
    bulk = np.quantile(points[:, :3], [0.01, 0.99], axis=0)
    bulk += reach * (bulk - bulk[::-1])
    bulk = bulk.clip(points[:, :3].min(axis=0), points[:, :3].max(axis=0))
    marks = np.concatenate([bulk, box_corners(boxes).reshape(-1, 3)])
    low, high = marks.min(axis=0), marks.max(axis=0)
    extent = 1.04 * (high - low)
    return (low + high) / 2, np.maximum(extent, 1e-6 * np.abs(high) + (0.01 * extent.max() or 1))


def _paint(
    axes: "Axes",
    layers: Sequence[Layer],
    view: str,
    centre: Array,
    size: Array,
    zoom: float,
) -> None:
    from matplotlib.collections import LineCollection

    shown = _AXES[view]
    for order, layer in enumerate(layers):
        weight = layer.weight * zoom
        if _holds_boxes(layer):
            lines = _outlines(layer.rows, view)[..., shown]
            artist = axes.add_collection(LineCollection(list(lines), lw=weight, ls=layer.line))
        else:  # the points nearest to the eye come last
            seen = np.flatnonzero((abs(layer.rows[:, shown] - centre[shown]) < size).all(axis=1))
            nearness = layer.rows[seen, 2] if view == "top" else -layer.rows[seen, 1]
            layer = _picked(layer, seen[np.argsort(nearness)])
            x, y = layer.rows[:, shown].T
            artist = axes.scatter(x, y, s=weight**2, linewidths=0, rasterized=True)
        artist.set(color=layer.colour, alpha=layer.opacity, zorder=order / len(layers))
    xlim, ylim = np.stack([centre[shown] - size / 2, centre[shown] + size / 2], axis=1)
    axes.set(xlim=xlim, ylim=ylim, xticks=[], yticks=[])
    axes.spines[:].set_color(_FRAME)


def _captions(layers: Sequence[Layer], view: str, middle: Array, dashed: bool) -> Iterator[Caption]:
    """From the middle outwards. Those of `dashed` boxes go below them, or are left out."""
    shown = _AXES[view]
    offers: list[tuple[float, Layer, Array, str]] = []
    for layer in layers:
        if layer.captions is not None and (dashed or layer.line == "-"):
            gaps = np.hypot(*(layer.rows[:, shown] - middle[shown]).T)
            offers += zip(gaps, repeat(layer), layer.rows, layer.captions)
    for _, layer, box, text in sorted(offers, key=itemgetter(0)):
        yield Caption(text, layer.colour, box_corners(box[None])[0][:, shown], layer.line == "-")


def _outlines(boxes: Array, view: str) -> Array:
    corners = box_corners(boxes)
    if view == "side":
        return corners[:, _SIDE_OUTLINE]
    front = (corners[:, :1] + corners[:, 3:4]) / 2
    tick = front + 0.5 * (boxes[:, None, :3] - front)  # marks the heading
    return np.concatenate([tick, front, corners[:, :4], front], axis=1)


def _tag(axes: "Axes", text: str, corner: int, at: tuple[float, float] | None = None) -> None:
    """Text just inside the lower left (0) or upper right (1) corner of a view, or one `at`."""
    axes.annotate(
        text,
        at or (corner, corner),
        (3 - 8 * corner, 3 - 8 * corner),
        xycoords="data" if at else "axes fraction",
        textcoords="offset points",
        annotation_clip=False,
        ha="right" if corner else "left",
        va="top" if corner else "bottom",
        color=INK,
        bbox={"color": PAPER, "pad": 1.5},
    )


def _scale_bar(axes: "Axes") -> None:
    (left, right), (bottom, _) = axes.get_xlim(), axes.get_ylim()
    length, inset = 10 ** np.floor(np.log10((right - left) / 4)), (right - left) / 60
    x, y = left + inset, bottom + inset
    axes.plot([x, x + length], [y, y], color=INK, lw=1.5, solid_capstyle="butt")
    axes.text(x, y + inset / 3, f"{length:g} m", color=INK, size=10)
