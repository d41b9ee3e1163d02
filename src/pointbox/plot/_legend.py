"""The strip below a picture of a scan: a colour bar, and keys in as many rows as they need."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from matplotlib.cm import ScalarMappable
    from matplotlib.figure import Figure

INK = "#dfe6ee"
_SIZE = 11  # typographic points
_LETTER, _HANDLE, _ROW, _BAR = 0.088, 0.45, 0.235, 1.6  # inches


class Key(NamedTuple):
    label: str
    colour: str
    line: str = ""
    """A line's style in Matplotlib's terms, or nothing for a dot."""


class Scale(NamedTuple):
    label: str
    colours: "ScalarMappable"


class Legend:
    """Lays out a strip that is `width` inches wide, and draws it along a figure's lower edge."""

    def __init__(self, keys: Sequence[Key], scale: Scale | None, width: float) -> None:
        self.keys, self.scale = keys, scale
        self.bar_left = 0.25 + _LETTER * len(scale.label) if scale else 0
        room = width - 0.2 - (self.bar_left + _BAR + 0.3 if scale else 0)
        widths = [_HANDLE + _LETTER * len(key.label) for key in keys]
        self.columns = len(keys) if sum(widths) <= room else max(int(room / max(widths)), 1)
        rows = -(-len(keys) // self.columns) if keys else 1
        self.height = 0.5 + _ROW * (rows - 1)

    def draw(self, figure: "Figure") -> None:
        if self.scale:
            self._draw_bar(figure, self.scale)
        if self.keys:
            self._draw_keys(figure)

    def _draw_bar(self, figure: "Figure", scale: Scale) -> None:
        across, up = figure.get_size_inches()
        axes = figure.add_axes(
            (self.bar_left / across, (self.height - 0.22) / up, _BAR / across, 0.12 / up)
        )
        figure.colorbar(scale.colours, axes, orientation="horizontal")
        axes.tick_params(colors=INK, labelsize=9, length=2, pad=2)
        axes.locator_params(axis="x", nbins=4)
        axes.xaxis.set_major_formatter("{x:.10g}")
        if max(map(abs, axes.get_xlim())) >= 1e5:  # there is room for few long numbers
            axes.locator_params(axis="x", nbins=1)
        axes.set_ylabel(
            scale.label,
            color=INK,
            size=_SIZE,
            rotation=0,
            ha="right",
            va="center",
            parse_math=False,
        )

    def _draw_keys(self, figure: "Figure") -> None:
        from matplotlib.lines import Line2D

        handles = [
            Line2D([], [], color=key.colour, lw=2, ls=key.line, marker="" if key.line else "o")
            for key in self.keys
        ]
        legend = figure.legend(
            handles,
            [key.label for key in self.keys],
            loc="lower right" if self.scale else "lower center",
            ncols=self.columns,
            frameon=False,
            labelcolor=INK,
            fontsize=_SIZE,
            handlelength=1.4,
            handletextpad=0.4,
            columnspacing=1.1,
            borderaxespad=0.3,
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
