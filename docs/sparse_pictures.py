"""Draws the pictures of guide/sparse.md from the results of `pointbox.nn`'s layers.

Run it with `make picture`.
"""

from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from pointbox import nn

FOLDER = Path(__file__).with_name("guide") / "pictures"
CELLS = [(0, 5), (1, 4), (1, 5), (2, 3), (2, 4), (3, 3), (6, 0), (6, 1)]
OCCUPIED, MARKED, WINDOW, LINES = "#bcd7f0", "#f9c98a", "#c4500b", "#c8c8c8"


def tensor(values):
    coordinates = nn.Coordinates([(0, *cell) for cell in CELLS], shape=(8, 8))
    return nn.SparseTensor(torch.tensor(values, dtype=torch.float32)[:, None], coordinates)


def summing(kind, kernel_size, **options):
    """A layer whose weights are all 1, so that a reader can check its results."""
    layer = kind(1, 1, kernel_size, bias=False, ndim=2, **options).requires_grad_(False)
    layer.weight.fill_(1)
    return layer


def draw_grid(axes, title, x, outline):
    """`outline` is the lowest corner and the side of a square, whose cells are marked."""
    left, bottom, side = outline
    width, height = x.coordinates.shape
    for (_, i, j), value in zip(x.cells.tolist(), x.features[:, 0].tolist(), strict=True):
        marked = left <= i < left + side and bottom <= j < bottom + side
        colour = MARKED if marked else OCCUPIED
        axes.add_patch(Rectangle((i - 0.5, j - 0.5), 1, 1, facecolor=colour))
        axes.text(i, j, f"{value:g}", ha="center", va="center")
    axes.vlines(np.arange(width + 1) - 0.5, -0.5, height - 0.5, LINES, linewidth=0.7)
    axes.hlines(np.arange(height + 1) - 0.5, -0.5, width - 0.5, LINES, linewidth=0.7)
    corner, style = (left - 0.5, bottom - 0.5), {"fill": False, "linewidth": 2, "clip_on": False}
    axes.add_patch(Rectangle(corner, side, side, edgecolor=WINDOW, zorder=3, **style))
    axes.set(xlim=(-0.5, width - 0.5), ylim=(-0.5, height - 0.5), aspect="equal")
    axes.set(xticks=range(width), yticks=range(height))
    axes.tick_params(length=0, colors="#555555", labelsize=8)
    axes.spines[:].set_color(LINES)
    axes.set_title(f"{title}\n{len(x.cells)} cells", fontsize=10)


def draw_layers(name, *panels):
    figure = Figure((2.9 * len(panels), 3.2), layout="constrained")
    for axes, panel in zip(figure.subplots(1, len(panels)), panels, strict=True):
        draw_grid(axes, *panel)
    save(figure, name)


def draw_row_order():
    """The first rows within a ball, in each of the two orders of new cells."""
    full = nn.Coordinates([(0, i, j) for i in range(48) for j in range(48)], shape=(48, 48))
    figure = Figure((5.8, 3.2), layout="constrained")
    for axes, mixed in zip(figure.subplots(1, 2), (False, True), strict=True):
        cells = full.downsample(2, 2, mixed=mixed).cells[:, 1:].numpy()
        inside = cells[np.linalg.norm(cells - 11.5, axis=1) < 10]
        axes.scatter(*cells.T, s=22, c="#e6e6e6", marker="s", linewidths=0)
        axes.scatter(*inside.T, s=22, c=OCCUPIED, marker="s", linewidths=0)
        axes.scatter(*inside[:32].T, s=22, c=WINDOW, marker="s", linewidths=0)
        axes.set_title(f"{'Mixed' if mixed else 'Sorted'} rows\nThe first 32 in a ball", size=10)
        axes.set(aspect="equal")
        axes.set_axis_off()
    save(figure, "row-order")


def save(figure, name):
    path = FOLDER / f"{name}.png"
    figure.savefig(path, dpi=110, bbox_inches="tight")
    Image.open(path).convert("RGB").quantize(64, Image.Quantize.FASTOCTREE).save(path)


def main():
    FOLDER.mkdir(exist_ok=True)
    ones, counted = tensor([1] * len(CELLS)), tensor([1, 2, 3, 4, 5, 7, -2, -6])
    coarse = summing(nn.Conv, 2, stride=2)(ones)
    draw_layers(
        "submanifold",
        ("Input", ones, (1, 3, 3)),
        ("SubmanifoldConv, kernel 3", summing(nn.SubmanifoldConv, 3)(ones), (2, 4, 1)),
        ("Conv, kernel 3, padding 1", summing(nn.Conv, 3, padding=1)(ones), (2, 4, 1)),
    )
    draw_layers(
        "strided", ("Input", ones, (0, 4, 2)), ("Conv, kernel 2, stride 2", coarse, (0, 2, 1))
    )
    back = summing(nn.ConvTranspose, 2, stride=2)(coarse, ones)
    grown = summing(nn.GenerativeConvTranspose, 2, stride=2)(coarse)
    draw_layers(
        "transposed",
        ("Input", coarse, (0, 2, 1)),
        ("ConvTranspose to a target", back, (0, 4, 2)),
        ("GenerativeConvTranspose", grown, (0, 4, 2)),
    )
    draw_layers(
        "pooling",
        ("Input", counted, (6, 0, 2)),
        ("MaxPool, kernel 2", nn.MaxPool(2)(counted), (3, 0, 1)),
        ("AvgPool, kernel 2", nn.AvgPool(2)(counted), (3, 0, 1)),
    )
    draw_row_order()


if __name__ == "__main__":
    main()
