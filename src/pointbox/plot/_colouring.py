"""Colours points: by height, by their own colours, by class or by any field."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._core.operator import Array
from ..io import Cloud
from ..io._classes import ClassNames, as_classes, name_table
from ..io._colour import COLOUR, find_colour
from ..io._pcd import unpack_colour
from ..io._records import fits
from ._legend import Key, Scale

_HEIGHTS = ("#3f4f6b", "#4f7fb0", "#6fc3e8", "#d5f3ff")
_VALUES = ("#5b3fa8", "#b5479b", "#f0705a", "#fbb13c", "#f7f78a")
# They stand apart from each other and from a dark background, the first ones furthest.
_CLASSES = (
    *("#4c9be8", "#ff8c2b", "#4fd06a", "#f04a4a", "#b98cff", "#ffe14d", "#35e0d8", "#ff8ad1"),
    *("#b07a4a", "#c5f27a", "#6a5cff", "#ffc9a3", "#1f9480", "#d63cc4", "#b8dcff", "#9a9a1f"),
    *("#b3305c", "#2e8b2e", "#e6ccf2", "#2a63a8", "#c2500f", "#a8f5d6", "#8347a8", "#f5f0c8"),
)
_OTHERS = "#6b7480"
_UNNAMED = ("column4", "column5", "column6")
_LETTERS = 22


class Colouring(NamedTuple):
    """Each point's red, green and blue from 0 to 1, and what the legend says of them."""

    shades: Array
    keys: Sequence[Key] = ()
    scale: Scale | None = None


def by_height(cloud: Cloud) -> Colouring:
    return _by_scale("height z (m)", cloud.xyz[:, 2], _HEIGHTS)


def by_values(label: str, values: Array, names: ClassNames | None) -> Colouring:
    """Names, named numbers and a few whole numbers are classes. Other numbers go on a scale."""
    numbers = values.dtype.kind in "biuf" and names is None
    if numbers and not (fits(values, np.int64) and len(np.unique(values)) <= len(_CLASSES)):
        return _by_scale(f"{label:.{_LETTERS}}", values, _VALUES)
    return _by_class(label, as_classes("`colour`", values), names)


def _by_scale(label: str, values: Array, stops: Sequence[str]) -> Colouring:
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import LinearSegmentedColormap, Normalize

    values = values.astype(float)
    finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    low, high = np.quantile(finite, [0.02, 0.98])
    low, high = (low, high) if low < high else (finite.min(), finite.max())
    low, high = (low, high) if low < high else (low - 1, high + 1)
    colour_map = LinearSegmentedColormap.from_list("", stops).with_extremes(bad=_OTHERS)
    colours = ScalarMappable(Normalize(low, high), colour_map)
    keys = [Key("no value", _OTHERS)] if np.isnan(values).any() else []
    return Colouring(colours.to_rgba(values)[:, :3], keys, Scale(label, colours))


def _by_class(label: str, classes: Array, names: ClassNames | None) -> Colouring:
    """The commonest classes get colours, and the rest are grey."""
    from matplotlib.colors import to_rgb

    known, place, counts = np.unique(classes, return_inverse=True, return_counts=True)
    table = {} if names is None else name_table(names)
    prefix = "" if classes.dtype.kind == "U" else f"{label} " * bool(label)
    words = [table.get(each, f"{prefix}{each}") for each in known.tolist()]
    if not table and classes.dtype.kind != "U":
        table = {number: f"{prefix}{number}" for number in range(min(known[-1], len(_CLASSES)))}
    totals = dict.fromkeys([*table.values(), *words], 0)
    for word, count in zip(words, counts.tolist(), strict=True):
        totals[word] += count

    # Where all fit, a class has its colour whichever others occur, so that pictures compare.
    coloured = [*totals]
    if len(coloured) > len(_CLASSES):
        commonest = {*sorted(totals, key=totals.__getitem__, reverse=True)[: len(_CLASSES)]}
        coloured = [word for word in totals if word in commonest]
    colours = dict(zip(coloured, _CLASSES, strict=False))
    keys = [Key(f"{word:.{_LETTERS}}", colours[word]) for word in coloured if totals[word]]
    if others := len({*words} - colours.keys()):
        keys.append(Key(f"{others:,} more", _OTHERS))
    shades = np.array([to_rgb(colours.get(word, _OTHERS)) for word in words])
    return Colouring(shades[place], keys)


def by_own_colours(cloud: Cloud) -> Colouring | None:
    """None if the cloud has none, or one for all its points."""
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
    old_las = white > 255 >= shades.max()  # which has 8 bits
    return Colouring(shades / (255 if old_las else white))
