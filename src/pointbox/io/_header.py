"""Finds where a table in text starts, what separates its columns, and their names."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ._files import FormatError

_DELIMITERS = (",", ";", "\t", " ")
_COMMENT = re.compile(r"//|#(?![A-Z/0]+[!?]|N/A)")  # but not a spreadsheet's #DIV/0!
_UNIT = re.compile(r" ?[(\[](m|rad)[)\]]$")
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
    return bool(_NUMBER.fullmatch(cell))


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
    """The layout under a line that names all of `required`, which become lower case."""
    for number, line in enumerate(top, 1):
        # Titles may name the columns too, so the header is the last such line above the values.
        below = [text for text in top[number:] if text.strip(" \t\n,;") and not is_count(text)][:1]
        for delimiter in _DELIMITERS:
            cells = split(line.lstrip("#/ "), delimiter)
            keys = [_UNIT.sub("", cell.lower()) for cell in cells]
            if not set(required) <= set(keys) or (below and find_header(below, required)):
                continue
            names = [
                key if key in (*required, "score", "label") else unescape(cell) or f"column{i}"
                for i, (key, cell) in enumerate(zip(keys, cells, strict=True), 1)
            ]
            twice, count = Counter(names).most_common(1)[0]
            if count > 1:
                raise FormatError(f"line {number} names the column {twice!r} twice.")
            if below and is_comment(line):  # a comment need not share their delimiter
                delimiter = _delimiter_of(below[0])
            return Layout(number, delimiter, names, named=True)
    return None


def find_numbers(top: Sequence[str], first: Sequence[str]) -> Layout | None:
    """The layout of a file whose columns have no names, and start with `first`."""
    above, counted_at = "", None
    for number, line in enumerate(top):
        if is_comment(line) or not line.strip(" \t\n,;"):
            continue
        if is_count(line):
            counted_at = number
            continue
        delimiter = _delimiter_of(line)
        if _count_numbers(line, delimiter) >= 2:
            width = len(split(line, delimiter))
            if width < len(first) or len(split(above, delimiter)) == width:
                return None  # that is a header with other names, so the order is unknown
            names = [*first, *(f"column{i + 1}" for i in range(len(first), width))]
            return Layout(number if counted_at is None else counted_at, delimiter, names)
        above, counted_at = line, None
    return None if counted_at is None else Layout(counted_at, " ", list(first))


def no_header(required: Sequence[str], advice: str) -> FormatError:
    return FormatError(
        f"it has no header that names each of {', '.join(required)}, with commas, semicolons, "
        f"tabs or spaces between them.{advice}"
    )


def _delimiter_of(line: str) -> str:
    return min(_DELIMITERS, key=lambda delimiter: -_count_numbers(line, delimiter))


def _count_numbers(line: str, delimiter: str) -> int:
    return sum(map(is_number, split(line, delimiter)))
