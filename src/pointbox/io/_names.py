"""The names that files and callers give to the columns of points and boxes."""

import re
from collections import Counter
from collections.abc import Sequence

from ._files import FormatError

XYZ = ("x", "y", "z")
BOX = (*XYZ, "dx", "dy", "dz", "yaw")
ASK_FOR_NAMES = "Name the columns in their order with --columns (`columns=` in Python)"

_UNIT = re.compile(r" ?[(\[](m|met(re|er)s?|rad|radians)[)\]]", re.I)  # needs no conversion
_AXIS_PATTERNS = "? ?1 ?m point? points? pos? position? ?pos cartesian? coord? ?coord ?coordinate"
_AXIS_PATTERNS += " center? centre? ?center ?centre c? t?m"
# Each list has the spellings of columns that go together, in lower case with no punctuation. The
# first that a file has is taken.
_CENTRES = [tuple(each.replace("?", axis) for axis in XYZ) for each in _AXIS_PATTERNS.split()]
_CENTRES += [tuple(f"{stem}{axis}" for axis in range(3)) for stem in ("points", "pointsmxyz")]
_CENTRES += [
    (*ground, up)
    for ground in (("easting", "northing"), ("east", "north"), ("x", "y"))
    for up in ("z", "elevation", "elev", "altitude", "up")
]
_CENTRES += [("easting", "northing", "height")]
_SIZES = [BOX[3:6], ("length", "width", "height"), ("l", "w", "h")]
_SIZES += [
    ("lengthm", "widthm", "heightm"),
    ("sizex", "sizey", "sizez"),
    ("xsize", "ysize", "zsize"),
]
_YAWS = "yaw heading headingangle yawangle rotz rotationz"
_SCORES = "score confidence conf detectionscore"
_LABELS = "label categoryname category classname class classid detectionname objecttype type"
_SPELLINGS: dict[tuple[str, ...], Sequence[tuple[str, ...]]] = {
    XYZ: _CENTRES,
    BOX[3:6]: _SIZES,
    **{
        (words.split()[0],): [(word,) for word in words.split()]
        for words in (_YAWS, _SCORES, _LABELS)
    },
}


def standard_names(names: Sequence[str], required: Sequence[str]) -> list[str] | None:
    """`names`, with pointbox's own for the columns that it knows. None if one is missing.

    `required` is `XYZ` or `BOX`. Boxes may also have a score and a label.
    """
    keys = [re.sub(r"[\W_]", "", _UNIT.sub("", name)).lower() for name in names]
    result = list(names)
    for group, spellings in _SPELLINGS.items():
        if required == XYZ and group != XYZ:
            break
        found = next(filter(set(keys).issuperset, spellings), None)
        if found is None and group[0] in required:
            return None
        for own, key in zip(group, found or (), strict=False):
            exact = [at for at, name in enumerate(names) if name.lower() == own]
            for at in exact or [at for at, other in enumerate(keys) if other == key]:
                result[at] = own
    return result


def repeated(names: Sequence[str]) -> str | None:
    """A name that occurs twice."""
    return next((name for name, count in Counter(names).items() if count > 1), None)


def given_names(columns: Sequence[str] | str, required: Sequence[str]) -> list[str]:
    """The argument `columns`, checked. One string has commas or spaces between the names."""
    names = columns.replace(",", " ").split() if isinstance(columns, str) else columns
    if not hasattr(names, "__len__") or not all(isinstance(name, str) for name in names):
        raise TypeError(f"`columns` must be a list of names, got {columns!r:.100}.")
    standard = standard_names(names, required)
    if standard is None or repeated(standard):
        raise FormatError(
            f"the columns' names must differ, and include {', '.join(required)}, got "
            f"{', '.join(names):.200}."
        )
    return standard


def check_width(names: Sequence[str], width: int) -> None:
    if len(names) != width:
        raise FormatError(
            f"it has {width} columns, and {len(names)} are named: {', '.join(names):.200}."
        )


def unnamed(first: Sequence[str], width: int) -> list[str]:
    """`first`, and then column4, column5 or the like, up to `width` names."""
    return [*first, *(f"column{at + 1}" for at in range(len(first), width))]
