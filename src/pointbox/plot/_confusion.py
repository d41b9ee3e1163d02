"""Draws a confusion matrix."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.operator import Array
from ._draw import check_picture, need_matplotlib, save

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CLASSES = 40
_CELL = 0.34  # inches


def draw_confusion(
    title: str,
    names: Sequence[str],
    confusion: Array,
    ious: Sequence[float | None],
    path: str | os.PathLike[str] | None,
) -> "Figure":
    """Each row as percentages of its label's points. A class with no IoU has no row."""
    need_matplotlib() if path is None else check_picture(Path(path))
    from matplotlib.figure import Figure

    totals = confusion.sum(1)
    columns = np.sort(np.argsort(-totals, kind="stable")[:_MOST_CLASSES])
    if len(columns) < len(names):
        title += f" (the {_MOST_CLASSES} commonest of {len(names):,} classes)"
    rows = [at for at in columns if ious[at] is not None]
    columns = np.array(rows + [at for at in columns if ious[at] is None])
    percent = 100 * confusion[np.ix_(rows, columns)] / np.maximum(totals[rows], 1)[:, None]

    side = max(_CELL * len(columns), 2.6)
    figure = Figure((side + 3, side + 1.7), 130, layout="compressed")
    figure.suptitle(title)
    axes = figure.add_subplot()
    image = axes.imshow(percent, cmap="Blues", vmin=0, vmax=100)
    figure.colorbar(image, label="% of the label's points", shrink=0.8, aspect=30)
    for (row, column), value in np.ndenumerate(percent):
        if value >= 0.5:
            ink = "white" if value > 55 else "black"
            axes.text(column, row, f"{value:.0f}", ha="center", va="center", color=ink, size=8)
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    across = [f"{names[at]:.24}" for at in columns]
    slant = slant if max(map(len, across)) > 3 else {}
    axes.set_xticks(range(len(columns)), across, parse_math=False, **slant)
    down = [f"{names[at]:.24} ({ious[at]:.2f})" for at in rows]
    axes.set_yticks(range(len(rows)), down, parse_math=False)
    axes.set(xlabel="prediction", ylabel="label (IoU)")
    if path is not None:
        save(figure, Path(path))
    return figure
