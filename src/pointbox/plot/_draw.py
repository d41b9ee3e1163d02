"""Draws points and boxes from above and from the side, with Matplotlib."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .. import box_corners
from .._core.operator import Array
from ..io._files import FormatError, MissingExtra
from ..io._replacing import replacing

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable
    from matplotlib.figure import Figure

_FORMATS = (".png", ".jpg", ".jpeg", ".webp", ".svg", ".pdf")
_PAPER, _FRAME, _INK = "#0d1117", "#3a4454", "#dfe6ee"
_MOUNT = "#39414d"  # behind a cloud's own colours, which may be black or white
_WIDTH, _TITLE, _STRIP, _GAP = 12.0, 0.36, 0.5, 0.08  # inches; the strip holds the legend
_LEAST = (4.2, 1.5)  # inches of the height of the first view, and of one below it
_MOST = 9.0  # and of all views together
_DPI = 150
_HEIGHTS = ("#3f4f6b", "#4f7fb0", "#6fc3e8", "#d5f3ff")
_AXES = {"top": [0, 1], "side": [0, 2]}  # to the right, and up
_SIDE_OUTLINE = [0, 1, 2, 3, 0, 4, 5, 1, 5, 6, 2, 6, 7, 3, 7, 4]  # a path along a box's edges


class Layer(NamedTuple):
    """Points or boxes, with their entry in the legend if they have a label."""

    label: str
    rows: Array
    """``(N, 3)`` points or ``(M, 7)`` boxes."""
    colour: str | Array
    """One colour, ``"height"``, or each point's red, green and blue from 0 to 1."""
    weight: float
    """A dot's diameter or a line's width, in typographic points."""
    opacity: float = 1.0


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
) -> "Figure":
    """Views of the layers, one below the other and at one scale, with the last layer on top.

    They show the bulk of the first layer, and all of `boxes`. Each box of `close_ups` gets an
    enlarged panel at the side. The views take in points beyond the bulk by `reach` of its extent.
    """
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle

    layers = [layer._replace(rows=_finite(layer.rows)) for layer in layers]
    centre, extent = _frame(layers[0].rows, _finite(boxes), reach)
    spans = np.array([extent[_AXES[view][1]] for view in views])
    inches = min(0.8 * _WIDTH / extent[0], _MOST / spans.sum())  # a metre
    heights = np.maximum(inches * spans, _LEAST[: len(views)])
    height = heights.sum() + _GAP * (len(views) - 1)
    side = min((height + _GAP) / max(len(close_ups), 1) - _GAP, 2.4)
    width = _WIDTH - 2 * _GAP - (side + _GAP if len(close_ups) else 0)
    inches = min(width / extent[0], *(heights / spans))
    figure = Figure((_WIDTH, _TITLE + height + _STRIP), _DPI, facecolor=_PAPER)

    top = _STRIP + height
    for view, tall in zip(views, heights, strict=True):
        axes = _panel(figure, _GAP, top - tall, width, tall)
        _paint(axes, layers, view, centre, np.array([width, tall]) / inches, zoom=1)
        if view == "side":
            _tag(axes, "x to the right, z up", 1)
        top -= tall + _GAP
    whole = figure.axes[0]
    whole.set_title(title, loc="left", color=_INK, size=12, parse_math=False)
    _scale_bar(whole)
    for row, box in enumerate(close_ups):
        letter, tall = chr(ord("A") + row), (height + _GAP) / len(close_ups)
        bottom = _STRIP + height + _GAP - (row + 1) * tall
        axes = _panel(figure, width + 2 * _GAP, bottom, side, tall - _GAP)
        span = 1.5 * max(float(np.hypot(*box[3:5])), box[5] * (views[0] == "side"), 1)
        size = span * np.array([1, (tall - _GAP) / side])
        near = [_within(layer, box[1], span) if views[0] == "side" else layer for layer in layers]
        _paint(axes, near, views[0], box[:3], size, zoom=1.7, like=layers[0].rows)
        x, y = box[_AXES[views[0]]] - size / 2
        outline = Rectangle((x, y), *size, fill=False, color=_INK, lw=0.5, ls=(0, (4, 3)))
        _tag(whole, letter, 0, whole.add_patch(outline))
        _tag(axes, letter, 0)
    _legend(figure, layers)
    return figure


def _panel(figure: "Figure", left: float, bottom: float, wide: float, high: float) -> "Axes":
    across, up = figure.get_size_inches()
    return figure.add_axes((left / across, bottom / up, wide / across, high / up))


def _legend(figure: "Figure", layers: Sequence[Layer]) -> None:
    from matplotlib.lines import Line2D

    by_height = _is_by_height(layers[0])
    if by_height:
        bar = figure.colorbar(
            _height_colours(layers[0].rows),
            _panel(figure, 1.25, 0.28, 1.6, 0.12),
            orientation="horizontal",
        )
        bar.ax.tick_params(colors=_INK, labelsize=9, length=2, pad=2)
        bar.ax.locator_params(axis="x", nbins=4)
        bar.ax.ticklabel_format(axis="x", useOffset=False, style="plain")
        bar.ax.set_ylabel("height z (m)", color=_INK, size=11, rotation=0, ha="right", va="center")
    keys = [
        Line2D([], [], color=layer.colour, label=layer.label, lw=2.5)
        if _holds_boxes(layer)
        else Line2D([], [], color=layer.colour, label=layer.label, marker="o", ls="")
        for layer in layers
        if layer.label
    ]
    if not keys:
        return
    crowded = by_height and sum(len(layer.label) + 6 for layer in layers) > 105
    legend = figure.legend(
        handles=keys,
        loc="lower right" if by_height else "lower center",
        ncols=len(keys),
        frameon=False,
        labelcolor=_INK,
        fontsize=9 if crowded else 12,
        handlelength=1.2,
        handletextpad=0.5,
        columnspacing=1.2 if by_height else 2,
        borderaxespad=0.3,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def _is_by_height(layer: Layer) -> bool:
    return isinstance(layer.colour, str) and layer.colour == "height"


def _height_colours(points: Array) -> "ScalarMappable":
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import LinearSegmentedColormap, Normalize

    low, high = np.quantile(points[:, 2], [0.02, 0.98])
    low, high = (low, high) if low < high else (low - 1, high + 1)
    return ScalarMappable(Normalize(low, high), LinearSegmentedColormap.from_list("", _HEIGHTS))


def _picked(layer: Layer, rows: Array) -> Layer:
    colour = layer.colour if isinstance(layer.colour, str) else layer.colour[rows]
    return layer._replace(rows=layer.rows[rows], colour=colour)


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
    like: Array | None = None,
) -> None:
    """Heights are coloured as for the points `like`, by default the first layer's."""
    from matplotlib.collections import LineCollection

    shown = _AXES[view]
    for order, layer in enumerate(layers):
        weight = layer.weight * zoom
        if _holds_boxes(layer):
            lines = _outlines(layer.rows, view)[..., shown]
            artist = axes.add_collection(LineCollection(list(lines), linewidths=weight))
        else:  # the points nearest to the eye come last
            seen = np.flatnonzero((abs(layer.rows[:, shown] - centre[shown]) < size).all(axis=1))
            nearness = layer.rows[seen, 2] if view == "top" else -layer.rows[seen, 1]
            layer = _picked(layer, seen[np.argsort(nearness)])
            x, y = layer.rows[:, shown].T
            artist = axes.scatter(x, y, s=weight**2, linewidths=0, rasterized=True)
        colour = layer.colour
        if _is_by_height(layer):
            colour = _height_colours(layers[0].rows if like is None else like).to_rgba(
                layer.rows[:, 2]
            )
        artist.set(color=colour, alpha=layer.opacity, zorder=order / len(layers))
    xlim, ylim = np.stack([centre[shown] - size / 2, centre[shown] + size / 2], axis=1)
    paper = _PAPER if isinstance(layers[0].colour, str) else _MOUNT
    axes.set(xlim=xlim, ylim=ylim, xticks=[], yticks=[], facecolor=paper)
    axes.spines[:].set_color(_FRAME)


def _outlines(boxes: Array, view: str) -> Array:
    corners = box_corners(boxes)
    if view == "side":
        return corners[:, _SIDE_OUTLINE]
    front = (corners[:, :1] + corners[:, 3:4]) / 2
    tick = front + 0.5 * (boxes[:, None, :3] - front)  # marks the heading
    return np.concatenate([tick, front, corners[:, :4], front], axis=1)


def _tag(axes: "Axes", text: str, corner: int, beside: "Artist | None" = None) -> None:
    """Text just inside the lower left (0) or upper right (1) corner of a view, or beside a part."""
    axes.annotate(
        text,
        (corner, corner),
        (-4 if beside else 3 - 8 * corner, 3 - 8 * corner),
        xycoords=beside or "axes fraction",
        textcoords="offset points",
        annotation_clip=False,
        ha="right" if corner or beside else "left",
        va="top" if corner else "bottom",
        color=_INK,
        bbox={"color": _PAPER, "pad": 1.5},
    )


def _scale_bar(axes: "Axes") -> None:
    (left, right), (bottom, _) = axes.get_xlim(), axes.get_ylim()
    length, inset = 10 ** np.floor(np.log10((right - left) / 4)), (right - left) / 60
    x, y = left + inset, bottom + inset
    axes.plot([x, x + length], [y, y], color=_INK, lw=1.5, solid_capstyle="butt")
    axes.text(x, y + inset / 3, f"{length:g} m", color=_INK, size=10)
