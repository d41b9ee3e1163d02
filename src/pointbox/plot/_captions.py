"""Writes boxes' classes and scores beside them, as far as there is room."""

from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from .._core.operator import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_TRIED = 60
_SIZE, _LETTER, _GAP = 8, 5.0, 2  # typographic points


class Caption(NamedTuple):
    text: str
    colour: str
    corners: Array
    """The box's, in the view's two axes."""
    above: bool


def write_captions(axes: "Axes", captions: Iterable[Caption], background: str) -> None:
    """Each goes on a side of its box where it covers no text and crosses no edge, if any."""
    from matplotlib.transforms import Bbox

    pixels = axes.figure.dpi / 72
    taken = [text.get_window_extent() for text in axes.texts]
    for text, colour, corners, prefers_above in islice(captions, _MOST_TRIED):
        for above in prefers_above, not prefers_above:
            anchor = corners[:, 0].mean(), corners[:, 1].max() if above else corners[:, 1].min()
            x, y = axes.transData.transform(anchor)
            half, rise = pixels * _LETTER * len(text) / 2, pixels * (_SIZE + 2 * _GAP)
            room = Bbox([[x - half, y - rise * (not above)], [x + half, y + rise * above]])
            if axes.bbox.count_contains(room.corners()) == 4 and not room.count_overlaps(taken):
                taken.append(room)
                axes.annotate(
                    text,
                    anchor,
                    (0, _GAP if above else -_GAP - 1),
                    textcoords="offset points",
                    ha="center",
                    va="bottom" if above else "top",
                    color=colour,
                    size=_SIZE,
                    parse_math=False,
                    bbox={"facecolor": background, "edgecolor": "none", "pad": 0.5, "alpha": 0.75},
                )
                break
