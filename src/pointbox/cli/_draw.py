"""Draws points and boxes from above, with Matplotlib."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .. import box_corners
from .._scene import Floats
from ..io._files import replacing
from ._errors import UserError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FORMATS = (".png", ".jpg", ".jpeg", ".webp", ".svg", ".pdf")
_PAPER, _FRAME, _INK = "#0d1117", "#3a4454", "#dfe6ee"
_WIDTH, _TITLE, _STRIP, _GAP = 12.0, 0.36, 0.5, 0.08  # inches; the strip holds the legend
_DPI = 150


class Layer(NamedTuple):
    """Points or boxes in one colour, with their entry in the legend."""

    label: str
    rows: Floats
    """``(N, 3)`` points or ``(M, 7)`` boxes."""
    colour: str
    weight: float
    """A dot's diameter or a line's width, in typographic points."""
    opacity: float = 1.0
    ramp: Sequence[str] = ()
    """Colours from the lowest points to the highest. `colour` is then only for the legend."""


def check_picture(path: Path) -> None:
    """Refuse a picture that `draw` could not save, before any work is spent on it."""
    if not find_spec("matplotlib"):
        raise UserError("a picture needs Matplotlib, the `plot` extra: pip install matplotlib")
    if path.suffix.lower() not in _FORMATS:
        raise UserError(f"a picture's name must end in one of {', '.join(_FORMATS)}, got {path}.")
    if not path.parent.is_dir():
        raise UserError(f"cannot write {path}: there is no folder {path.parent}.")


def draw(
    path: Path,
    title: str,
    layers: Sequence[Layer],
    boxes: Floats,
    close_ups: Floats,
    reach: float = 0,
) -> None:
    """Save a bird's-eye view of the layers, with the last on top.

    It shows the bulk of the first layer, and all of `boxes`. Each box of `close_ups` gets an
    enlarged panel at the side. The view takes in points beyond the bulk by `reach` of its extent.
    """
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.patches import Rectangle

    layers = [layer._replace(rows=_finite(layer.rows)) for layer in layers]
    centre, extent = _frame(layers[0].rows, _finite(boxes), reach)
    height = float(np.clip(0.8 * _WIDTH * extent[1] / extent[0], 4.2, 7.5))
    side = min((height + _GAP) / max(len(close_ups), 1) - _GAP, 2.4)
    width = _WIDTH - 2 * _GAP - (side + _GAP if len(close_ups) else 0)
    figure = Figure((_WIDTH, _TITLE + height + _STRIP), _DPI, facecolor=_PAPER)

    def panel(left: float, bottom: float, wide: float, high: float) -> "Axes":
        across, up = figure.get_size_inches()
        return figure.add_axes((left / across, bottom / up, wide / across, high / up))

    whole = panel(_GAP, _STRIP, width, height)
    size = np.array([width, height])
    _paint(whole, layers, centre, size * (extent / size).max(), zoom=1)
    whole.set_title(title, loc="left", color=_INK, size=12, parse_math=False)
    _scale_bar(whole)
    for row, box in enumerate(close_ups):
        span, letter = 1.5 * max(float(np.hypot(*box[3:5])), 1), chr(ord("A") + row)
        tall = (height + _GAP) / len(close_ups)
        axes = panel(width + 2 * _GAP, _STRIP + height + _GAP - (row + 1) * tall, side, tall - _GAP)
        view = span * np.array([1, (tall - _GAP) / side])
        _paint(axes, layers, box[:2], view, zoom=1.7)
        x, y = corner = box[:2] - view / 2
        whole.add_patch(Rectangle((x, y), *view, fill=False, color=_INK, lw=0.5, ls=(0, (4, 3))))
        _tag(whole, corner, letter)
        _tag(axes, corner, letter)

    keys = [
        Line2D([], [], color=layer.colour, label=layer.label, lw=2.5)
        if _holds_boxes(layer)
        else Line2D([], [], color=layer.colour, label=layer.label, marker="o", ls="")
        for layer in layers
    ]
    legend = figure.legend(
        handles=keys,
        loc="lower center",
        ncols=len(keys),
        frameon=False,
        labelcolor=_INK,
        fontsize=12,
        handlelength=1.2,
        handletextpad=0.5,
        borderaxespad=0.3,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower())


def _holds_boxes(layer: Layer) -> bool:
    return bool(layer.rows.shape[1] == 7)


def _finite(rows: Floats) -> Floats:
    return rows[np.isfinite(rows[:, :3]).all(axis=1)].astype(np.float64)


def _frame(points: Floats, boxes: Floats, reach: float) -> tuple[Floats, Floats]:
    """The centre and extent of a view that a few stray points do not stretch."""
    bulk = np.quantile(points[:, :2], [0.01, 0.99], axis=0)
    bulk += reach * (bulk - bulk[::-1])
    bulk = bulk.clip(points[:, :2].min(axis=0), points[:, :2].max(axis=0))
    marks = np.concatenate([bulk, box_corners(boxes)[:, :4, :2].reshape(-1, 2)])
    low, high = marks.min(axis=0), marks.max(axis=0)
    return (low + high) / 2, np.maximum(1.04 * (high - low), 1 + 1e-6 * np.abs(high))


def _paint(
    axes: "Axes", layers: Sequence[Layer], centre: Floats, view: Floats, zoom: float
) -> None:
    from matplotlib.collections import LineCollection
    from matplotlib.colors import LinearSegmentedColormap, Normalize

    for order, layer in enumerate(layers):
        weight = layer.weight * zoom
        if _holds_boxes(layer):
            corners = box_corners(layer.rows)[:, :4, :2]
            front = (corners[:, :1] + corners[:, 3:]) / 2
            tick = front + 0.5 * (layer.rows[:, None, :2] - front)  # marks the heading
            lines = np.concatenate([tick, front, corners, front], axis=1)
            artist = axes.add_collection(LineCollection(list(lines), linewidths=weight))
        else:
            x, y = layer.rows[:, :2].T
            artist = axes.scatter(x, y, s=weight**2, linewidths=0, rasterized=True)
        artist.set(color=layer.colour, alpha=layer.opacity, zorder=order / len(layers))
        if layer.ramp:
            heights = layer.rows[:, 2]
            low, high = np.quantile(heights, [0.02, 0.98])
            shades = Normalize(low, high, clip=True)(heights)
            artist.set(color=LinearSegmentedColormap.from_list("", layer.ramp)(shades))
    xlim, ylim = np.stack([centre - view / 2, centre + view / 2], axis=1)
    axes.set(xlim=xlim, ylim=ylim, xticks=[], yticks=[], facecolor=_PAPER)
    axes.spines[:].set_color(_FRAME)


def _tag(axes: "Axes", corner: Floats, letter: str) -> None:
    """A letter just inside a view's lower left corner."""
    x, y = corner
    backing = {"color": _PAPER, "pad": 1.5}
    axes.annotate(
        letter,
        (x, y),
        (3, 3),
        annotation_clip=False,
        textcoords="offset points",
        va="bottom",
        color=_INK,
        bbox=backing,
    )


def _scale_bar(axes: "Axes") -> None:
    (left, right), (bottom, _) = axes.get_xlim(), axes.get_ylim()
    length, inset = 10 ** np.floor(np.log10((right - left) / 4)), (right - left) / 60
    x, y = left + inset, bottom + inset
    axes.plot([x, x + length], [y, y], color=_INK, lw=1.5, solid_capstyle="butt")
    axes.text(x, y + inset / 3, f"{length:g} m", color=_INK, size=10)
