"""A cloud's colour, whose scale each format chooses for itself."""

from dataclasses import replace

import numpy as np

from ._records import Cloud

COLOUR = ("red", "green", "blue")
_SPELLINGS = (COLOUR, ("r", "g", "b"), ("rf", "gf", "bf"))


def find_colour(cloud: Cloud) -> tuple[list[str], int] | None:
    """The names of the three channels and their value in white, if the cloud has a colour."""
    known = {name.lower(): name for name in cloud.fields}
    keys = next(filter(set(known).issuperset, _SPELLINGS), ())
    channels = [cloud.fields[known[key]] for key in keys]
    if not keys or any(a.dtype.kind not in "fiu" or not (a >= 0).all() for a in channels):
        return None
    names, kind = [known[key] for key in keys], np.result_type(*channels)
    if kind in (np.uint8, np.uint16):
        return names, int(np.iinfo(kind).max)
    most = max(channel.max(initial=0) for channel in channels)
    white = next((w for w in (1, 255, 65535)[kind.kind != "f" :] if most <= w), None)
    return None if white is None else (names, white)


def with_colour_up_to(cloud: Cloud, white: int) -> Cloud:
    """The cloud with its colour as red, green and blue: floats up to 1, or else integers."""
    if not (found := find_colour(cloud)):
        return cloud
    names, old_white = found
    fields = {}
    for name, column in cloud.fields.items():
        if name in names:
            name, column = COLOUR[names.index(name)], column.astype(float) * white / old_white
            column = column if white == 1 else column.round().astype(np.min_scalar_type(white))
        fields[name] = column
    return replace(cloud, fields=fields)
