"""Finds where a table in text starts, what separates its columns, and their names."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ._files import FormatError
from ._names import ASK_FOR_NAMES, check_width, repeated, standard_names, unnamed

_DELIMITERS = (",", ";", "\t", " ")
_COMMENT = re.compile(r"//|#(?![A-Z/0]+[!?]|N/A)")  # but not a spreadsheet's #DIV/0!
_PREFIX = re.compile(r"^[#%/ ]*((columns?|fields|format|header) ?[:=] *\[?)?", re.I)
_ANY_UNIT = re.compile(r" ([(\[][^\s,;]*[)\]])")
_PROSE = re.compile(r"[:=]\s|\.$|(^|\s)(and|at|by|for|from|in|is|of|on|the|to|with)\s", re.I)
_COORDINATE = re.compile(
    r"(?<![a-z])([xyz]|(east|north)ing|lat(itude)?|lon(gitude)?)(?![a-z])", re.I
)
_NOT_CARTESIAN = re.compile(
    r"(?<![a-z])(lat(itude)?|lon(g|gitude)?|range|radius|azimuth|theta|phi|rho)(?![a-z])", re.I
)
# How C libraries print what is not finite. Windows rounds 1.#QNAN to 1.#QO, 1.#R and 1.$.
_NOT_FINITE = re.compile(r"(?<![\w.])1[.,](#[A-Z]+\d*|\$)(e[-+]\d+)?|(?i:nan)\(\w*\)")
_NUMBER = re.compile(r"\s*[-+\N{MINUS SIGN}]?([.,]?\d[\d.,]*(?<!,)(e[-+]?\d+)?|nan|inf)\s*", re.I)
_COUNT = re.compile(r"\s*\d{1,18}[\s,;]*")
# A spreadsheet runs a cell that starts like this. An apostrophe in front keeps it text.
_FORMULA = re.compile(r"'*\s*[-+=@]")


class Layout(NamedTuple):
    start: int
    """The lines above the values, or above the line that counts them."""
    delimiter: str
    names: list[str]
    named: bool = False
    """Whether the file has a header."""


def is_comment(text: str) -> bool:
    return bool(_COMMENT.match(text))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(plain_nans(cell)))


def plain_nans(text: str) -> str:
    """Text with nan and inf in the place of -nan(ind), 1.#QNAN, 1.#INF and their kin."""
    if not any(sign in text for sign in "#($"):
        return text
    return _NOT_FINITE.sub(lambda found: "inf" if "#INF" in found[0] else "nan", text)


def is_count(line: str) -> bool:
    """Whether a line could give the number of rows, as CloudCompare and PTS files have it."""
    return bool(_COUNT.fullmatch(line))


def escape(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def reader(lines: Iterable[str], delimiter: str) -> Any:
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)


def split(line: str, delimiter: str) -> list[str]:
    """A line's cells, less the empty ones at its end."""
    try:
        cells = [cell.strip() for cell in next(reader([line], delimiter), [])]
    except csv.Error:
        return []
    while cells and not cells[-1]:
        cells.pop()
    return cells


def find_header(top: Sequence[str], required: Sequence[str]) -> Layout | None:
    """The layout under a line that names all of `required`, which get pointbox's names."""
    for number, line in enumerate(top, 1):
        if not re.search(r"[^\W\deE]", line):  # most lines are only numbers
            continue
        for delimiter in _DELIMITERS:
            cells = split(
                _PREFIX.sub("", _ANY_UNIT.sub(r"\1", line) if delimiter == " " else line), delimiter
            )
            if len(cells) < len(required) or not (names := standard_names(cells, required)):
                continue
            # Titles may name the columns too, so the header is the last such line above the values.
            below = [text for text in top[number:] if not _is_blank(text) and not is_count(text)][
                :1
            ]
            if below and find_header(below, required):
                continue
            if (
                below
                and is_comment(line)
                and names[: len(required)] == [*required]
                and len(split(below[0], _delimiter_of(below[0]))) > len(names)
            ):
                return None  # it names only the first columns, in their usual order
            names = [unescape(name) or f"column{i}" for i, name in enumerate(names, 1)]
            if twice := repeated(names):
                raise FormatError(f"line {number} names the column {twice!r} twice.")
            if below and is_comment(line):  # a comment need not share their delimiter
                delimiter = _delimiter_of(below[0])
            return Layout(number, delimiter, names, named=True)
    return None


def find_numbers(top: Sequence[str], first: Sequence[str]) -> Layout | None:
    """The layout of a file whose columns have no names, and start with `first`."""
    if not (layout := _find_values(top)):
        return None
    width = len(layout.names) or len(first)
    for number, line in enumerate(top[: layout.start], 1):
        if _is_header(line, layout.delimiter, width, width > len(first)):
            raise no_header(first, f" Line {number} looks like one, with other names.")
    return layout._replace(names=unnamed(first, width)) if width >= len(first) else None


def find_named(top: Sequence[str], names: list[str], required: Sequence[str]) -> Layout:
    """The layout of a file whose columns the caller has named. A header that says enough wins."""
    if layout := find_header(top, required):
        return layout
    layout = _find_values(top) or Layout(len(top), " ", [])
    check_width(names, len(layout.names) or len(names))
    first = split(top[layout.start], layout.delimiter) if layout.names else []
    numbered = layout.delimiter != " " and first == [*map(str, range(len(names)))]  # by pandas
    return Layout(layout.start + numbered, layout.delimiter, names, named=True)


def no_header(required: Sequence[str], advice: str) -> FormatError:
    return FormatError(
        f"it has no header that names each of {', '.join(required)}, with commas, semicolons, "
        f"tabs or spaces between them.{advice} {ASK_FOR_NAMES}."
    )


def _find_values(top: Sequence[str]) -> Layout | None:
    """Where the rows of numbers start. A count with no rows below it gives no names."""
    counted_at = None
    for number, line in enumerate(top):
        if is_comment(line) or _is_blank(line):
            continue
        if is_count(line):
            counted_at = number
            continue
        delimiter = _delimiter_of(line)
        if _count_numbers(line, delimiter) >= 2:
            names = unnamed((), len(split(line, delimiter)))
            return Layout(number if counted_at is None else counted_at, delimiter, names)
        counted_at = None
    return None if counted_at is None else Layout(counted_at, " ", [])


def _is_header(line: str, delimiter: str, width: int, has_spare_columns: bool) -> bool:
    """Whether a line above `width` columns may name them, so that their order is unknown.

    A comment is taken for a header only if it could put other columns before the coordinates, or
    if it names other axes.
    """
    if not is_comment(line) and len(split(line, delimiter)) == width:
        return True
    text = _PREFIX.sub("", _ANY_UNIT.sub("", line)).strip()
    if re.match(r"x\W+y\W+z\b", text, re.I) and all(
        len(split(text, m)) != width for m in _DELIMITERS
    ):
        return False
    for mark in _DELIMITERS:
        cells = split(text, mark)
        if any(map(is_number, cells)) or (mark == " " and _PROSE.search(text)):
            continue
        if not has_spare_columns:
            if len(cells) == width and _are_other_axes(cells):
                return True
        elif len(cells) == width or len(_COORDINATE.findall(text)) > 1:
            return True
    return False


def _are_other_axes(names: Sequence[str]) -> bool:
    """Whether they are angles, north before east, or x, y and z out of order, as in pz py px."""
    axes = [re.findall("[xyz]", name.lower()) for name in names]
    shuffled = sorted(axes) == [["x"], ["y"], ["z"]] != axes
    north_first = re.fullmatch(r"n(orth(ing)?)?", names[0], re.I)
    return bool(shuffled or north_first or _NOT_CARTESIAN.search(" ".join(names)))


def _is_blank(line: str) -> bool:
    return not line.strip(" \t\n,;")


def _delimiter_of(line: str) -> str:
    return min(_DELIMITERS, key=lambda delimiter: -_count_numbers(line, delimiter))


def _count_numbers(line: str, delimiter: str) -> int:
    return sum(map(is_number, split(line, delimiter)))
