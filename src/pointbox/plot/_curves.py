"""Draws precision-recall curves, in a grid of panels."""

import os
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from .._core.operator import Array
from ._draw import check_picture, need_matplotlib, save

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#000000")
_DASHES = ("-", "--", "-.", ":")  # so that a curve shows where it lies on another
_MOST_PANELS = 60
_PANEL = (3.4, 3.3)  # inches
_LEGEND: dict[str, Any] = {"ncol": 2, "fontsize": 8, "frameon": False, "columnspacing": 1}


class Line(NamedTuple):
    label: str
    recall: Array
    precision: Array


class Panel(NamedTuple):
    title: str
    lines: list[Line]
    quantity: str = "precision"


def draw_curves(
    title: str, panels: Sequence[Panel], columns: int, path: str | os.PathLike[str] | None
) -> "Figure":
    """A figure of panels, `columns` to a row. It is also saved if there is a `path`."""
    need_matplotlib() if path is None else check_picture(Path(path))
    from matplotlib.figure import Figure

    if len(panels) > _MOST_PANELS:
        title += f" (the first {_MOST_PANELS} of {len(panels):,} panels)"
    panels = panels[:_MOST_PANELS] or [Panel("", [])]
    columns = min(columns, len(panels))
    rows = -(-len(panels) // columns)
    figure = Figure(
        (max(columns * _PANEL[0], 4.5), rows * _PANEL[1] + 0.4), 130, layout="constrained"
    )
    figure.suptitle(title)
    for place, panel in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, place)
        for line, colour, dashes in zip(panel.lines, cycle(_COLOURS), cycle(_DASHES)):
            axes.plot(line.recall, line.precision, dashes, color=colour, label=line.label)
        axes.set(xlim=(0, 1.01), ylim=(0, 1.03), xlabel="recall", ylabel=panel.quantity)
        axes.set_title(f"{panel.title:.40}", fontsize=10, parse_math=False)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        if panel.lines:
            axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), **_LEGEND)
        if not any(line.precision.any() for line in panel.lines):
            axes.text(0.5, 0.4, "no match", ha="center", color="grey")
    if path is not None:
        save(figure, Path(path))
    return figure
