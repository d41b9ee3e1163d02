"""Points as bare float32 values: KITTI's and nuScenes' .bin.

Nothing in such a file says how many values a point has. But a value resembles the same value of
the next point more than its other neighbours, which shows up a wrong guess.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np

from .._core.operator import Array
from ._arrays import cloud_of_matrix
from ._files import FormatError
from ._records import Cloud, columns_of, fits

_COARSEST = 1e-3  # metres by which float32 may move a point
_WIDTHS = range(3, 17)  # those looked for
_SAMPLE = 256  # points from the middle of a file that are looked at
_ABSURD = 1e12  # as a coordinate. Halves of float64 values often read as more.
_OPTION = "(`columns=` in Python)"


def read(path: Path, columns: int, assumed: bool, names: Sequence[str] | None) -> Cloud:
    """An `assumed` number of columns is checked against the values."""
    data = np.fromfile(path, np.uint8)
    if assumed and len(data) % 4 == 0:
        _check_width(data.view("<f4"), columns)
    if len(data) % (4 * columns):
        raise FormatError(
            f"its {len(data):,} bytes are not a whole number of points of {columns} float32 "
            f"values. It is cut off, or needs another --columns {_OPTION}."
        )
    return cloud_of_matrix(data.view("<f4").reshape(-1, columns), names)


def _check_width(values: Array, columns: int) -> None:
    start = max(len(values) // columns - _SAMPLE, 0) // 2 * columns
    sample = values[start : start + _SAMPLE * columns]
    if len(sample) < 3 * _WIDTHS.stop:
        return
    width = _period(sample, columns, len(values))
    if _is_absurd(values, width):  # as a clock's ticks are, where they are taken for coordinates
        sane = (w for w in _WIDTHS if len(values) % w == 0 and not _is_absurd(values, w))
        if not (width := next(sane, 0)):
            raise FormatError(
                "its values do not look like float32 coordinates. If it was saved as float64, save "
                f"it as float32 or as .npy. Otherwise give its width with --columns {_OPTION}."
            )
    if width != columns:
        raise FormatError(
            f"its values look like points of {width} columns, not the {columns} that its name "
            f"stands for. Pass --columns {width} {_OPTION}, or {columns} if that is right."
        )


def _is_absurd(values: Array, width: int) -> bool:
    start = max(len(values) // width - _SAMPLE, 0) // 2 * width
    sample = values[start : start + _SAMPLE * width]
    xyz = abs(sample[: len(sample) // width * width].reshape(-1, width)[:, :3])
    with np.errstate(invalid="ignore"):
        return bool(((xyz > _ABSURD) & (xyz < 1e38)).mean() > 0.05)  # larger ones mark gaps


def _period(sample: Array, columns: int, total: int) -> int:
    """The width that plainly fits better than `columns`, or else `columns`."""
    both = sample, abs(sample)  # x and z often differ in spread alone
    ranks = np.stack([np.searchsorted(np.sort(values), values) for values in both], axis=1)

    @cache
    def step(lag: int) -> float:
        return int(abs(ranks[lag:] - ranks[:-lag]).sum()) / (len(ranks) - lag)

    assumed = step(columns)
    plainly = 0.9 - 3.5 / np.sqrt(len(sample))  # beyond chance
    steps = {width: step(width) for width in _WIDTHS if total % width == 0}
    better = [
        width
        for width, size in steps.items()
        if size < plainly * assumed
        and size < plainly * min(step(width - 1), step(width + 1))
        and (width % columns or _rows_alternate(sample, columns, width))
    ]
    if not better:
        return columns
    best = min(better, key=steps.__getitem__)
    return next(w for w in better if best % w == 0 and 2 * steps[w] < steps[best] + assumed)


def _rows_alternate(sample: Array, columns: int, width: int) -> bool:
    """Whether x, y and z all differ between a row and the next. Two beams differ in some."""
    rows = sample[: len(sample) // width * width].reshape(-1, width)
    for one, other in zip(rows.T[:3], rows.T[columns:], strict=False):
        both = np.concatenate([one, other])
        below = [np.searchsorted(np.sort(values), both) for values in (one, other)]
        if abs(below[0] - below[1]).max() < 0.4 * len(rows):
            return False
    # Beams that got no echo are zero, and those that did point much the same way.
    echoes = rows[:, :3].any() and rows[:, columns : columns + 3].any()
    turns = np.arctan2(rows[:, 1], rows[:, 0]) - np.arctan2(rows[:, columns + 1], rows[:, columns])
    return bool(echoes and np.median(np.cos(turns)) < 0.99)


def write(file: BinaryIO, cloud: Cloud, columns: int, names: Sequence[str] | None) -> None:
    """The columns go in the order of any `names`. Those that the cloud lacks are zero."""
    values = columns_of(cloud)
    if names and (lost := [name for name in values if name not in names]):
        raise FormatError(f"the field {lost[0]!r} is not among the columns {', '.join(names)}.")
    width = len(values)
    if width > columns:
        raise FormatError(
            f"the points have {width} columns, and this name stands for {columns}. "
            f"Pass --columns {width} (`columns=` in Python), or choose another format."
        )
    matrix = np.zeros((len(cloud), columns), "<f4")
    for place, (name, column) in enumerate(values.items()):
        if column.dtype != np.float32 and not fits(column, np.float32):
            with np.errstate(all="ignore"):
                if (
                    column.dtype.kind != "f"
                    or (abs(column.astype("f4") - column) > _COARSEST).any()
                ):
                    raise FormatError(
                        f"a .bin file is float32, which cannot hold the values of {name!r} to "
                        f"within {_COARSEST}. Choose another format."
                    )
        matrix[:, names.index(name) if names else place] = column
    file.write(matrix.tobytes())
