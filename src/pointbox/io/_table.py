"""Tables in text, as programs and spreadsheets save them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO, NoReturn, TextIO

import numpy as np

from .._core.operator import Array
from ._files import FormatError

_DELIMITERS = (",", ";", "\t", " ")
_TITLE_LINES = 100
_CHUNK = 4096
_MAX_COLUMNS = 1024
_COMMENT = re.compile(r"//|#(?![A-Z/0]+[!?]|N/A)")  # but not a spreadsheet's #DIV/0!
_UNIT = re.compile(r" ?[(\[](m|rad)[)\]]$")
_NUMBER = re.compile(r"\s*[-+\N{MINUS SIGN}]?([.,]?\d[\d.,]*(?<!,)(e[-+]?\d+)?|nan|inf)\s*", re.I)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_CODE = re.compile(r"\0(0\d|\d{19,}\0)")  # an identifier, such as 007, that a number would spoil
# A spreadsheet runs a cell that starts like this. An apostrophe in front keeps it text.
_FORMULA = re.compile(r"'*\s*[-+=@]")


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """A file as UTF-8 text, with any line ends."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise FormatError("it is not UTF-8 text. Save it as UTF-8.") from None


class Table:
    """A file's columns, as text until they are asked for.

    The header is the line that names all of `required`, which `names` then has in lower case. With
    `bare`, a file may also have no header, and those are its first columns.
    """

    def __init__(self, path: Path, required: Sequence[str], bare: bool = False) -> None:
        with open_text(path) as file:
            top = list(islice(file, _TITLE_LINES))
            header = _find_header(top, required)
            self.has_header = header is not None
            layout = header or (_find_numbers(top, required) if bare else None)
            if layout is None:
                raise FormatError(
                    f"it has no header that names each of {', '.join(required)}, with commas, "
                    f"semicolons, tabs or spaces between them."
                    + " Without a header, start each line above the numbers with #."
                    * bare
                )
            start, self._delimiter, self.names = layout
            if len(self.names) > _MAX_COLUMNS:
                raise FormatError(f"it has over {_MAX_COLUMNS:,} columns. Are they its rows?")
            self._load(chain(top[start:], file), start)
        self._marks: dict[str, str] = {}  # where each decimal mark was first seen

    def _load(self, lines: Iterable[str], start: int) -> None:
        """Keep each column as a few long strings, which take far less memory than its cells."""
        self._chunks: dict[str, list[str]] = {name: [] for name in self.names}
        numbers = [np.empty(0, np.int64)]
        rows = self._rows(lines, start)
        while chunk := list(islice(rows, _CHUNK)):
            places, cells = zip(*chunk, strict=True)
            numbers.append(np.array(places))
            for name, column in zip(self.names, zip(*cells, strict=False), strict=False):
                text = "\0".join(map(str.strip, column))
                if text.count("\0") >= len(column):
                    raise FormatError("it holds zero bytes, so it is damaged or not UTF-8 text.")
                self._chunks[name].append(text)
        self._lines = np.concatenate(numbers)

    def _rows(self, lines: Iterable[str], start: int) -> Iterator[tuple[int, list[str]]]:
        reader, width = _reader(lines, self._delimiter), len(self.names)
        try:
            for row in reader:
                if len(row) != width or not row[0].strip():
                    if not "".join(row).strip() or _COMMENT.match(row[0]):
                        continue
                    if len(row) < width or "".join(row[width:]).strip():
                        raise FormatError(
                            f"line {start + reader.line_num} has {len(row)} values for {width} "
                            f"columns{'. Is the file cut off?' if len(row) < width else '.'}"
                        )
                elif _COMMENT.match(row[0]) and not any(map(_NUMBER.fullmatch, row)):
                    continue
                yield start + reader.line_num, row
        except csv.Error as error:
            raise FormatError(
                f"line {start + reader.line_num} is not valid CSV: {error}."
            ) from None

    def _cells(self, name: str) -> list[str]:
        return "\0".join(self._chunks[name]).split("\0") if len(self._lines) else []

    def _floats(self, name: str) -> Array:
        """A column as float64, with NaN for a blank. Raises ValueError if it holds text."""
        parts = [np.empty(0)]
        for text in self._chunks[name]:
            cells = _as_python(text).split("\0")
            parts.append(
                np.array([cell or "nan" for cell in cells] if "" in cells else cells, float)
            )
        return np.concatenate(parts)

    def numbers(self, names: Sequence[str], finite: bool = False) -> Array:
        """Columns side by side, as float64. Unless `finite`, a row may leave all of them blank."""
        columns = []
        for name in names:
            try:
                columns.append(self._floats(name))
            except ValueError:
                self._refuse(name, next(i for i, c in enumerate(self._cells(name)) if _is_text(c)))
            self._check_marks(name)
        values = np.stack(columns, axis=1)
        bad = ~np.isfinite(values)
        if bad.any() and not finite:
            bad = np.array([[not cell for cell in self._cells(name)] for name in names]).T
            bad &= ~bad.all(axis=1, keepdims=True)
        if bad.any():
            row, column = np.argwhere(bad)[0]
            self._refuse(names[column], row)
        return values

    def _refuse(self, name: str, row: int) -> NoReturn:
        raise FormatError(
            f"line {self._lines[row]}: {name} must be a finite number such as -1.25, with no unit "
            f"or thousands separator, got {self._cells(name)[row]!a:.40}."
        )

    def _check_marks(self, name: str) -> None:
        """Refuse numbers in which a point or a comma may separate thousands."""
        marks = [mark for mark in ".," if any(mark in text for text in self._chunks[name])]
        seen = dict(self._marks)
        for mark in set(marks) - seen.keys():
            marked = [(row, cell) for row, cell in enumerate(self._cells(name)) if mark in cell]
            seen[mark] = f"{marked[0][1]!a:.40} on line {self._lines[marked[0][0]]}"
            if mark == self._delimiter and all(_THOUSANDS.fullmatch(cell) for _, cell in marked):
                raise FormatError(
                    f"the comma of {seen[mark]} may mark decimals or thousands. Save the "
                    f"numbers with decimal points and no thousands separator."
                )
        if len(seen) == 2:
            raise FormatError(
                f"it has both {seen['.']} and {seen[',']}. Save the numbers with "
                f"one decimal mark and no thousands separator."
            )
        self._marks = seen

    def text(self, name: str) -> Array:
        """A column as Python strings."""
        return np.array([_unescape(cell) for cell in self._cells(name)], object)

    def values(self, name: str) -> Array:
        """A column as int64 or float64 if it plainly holds numbers, or else as text."""
        chunks = self._chunks[name]
        try:
            floats = self._floats(name)
        except ValueError:
            return self.text(name)
        if not any(re.search(r"[^-\d\0]|\0\0", f"\0{text}\0") for text in chunks):
            integers = not any(re.search(r"\0-?0\d", f"\0{text}") for text in chunks)
            if integers and (abs(floats) < 2.0**63).all():
                return np.array(self._cells(name), np.int64)
        if any(_CODE.search(f"\0{text}\0") for text in chunks):
            return self.text(name)
        try:
            self._check_marks(name)
        except FormatError:  # such as the list 1,2 among decimal points
            return self.text(name)
        return floats

    def others(self, taken: Sequence[str]) -> dict[str, Array]:
        """The columns that are not `taken`."""
        return {name: self.values(name) for name in self.names if name not in taken}


def _as_python(text: str) -> str:
    """Numbers as `float` reads them. It must not take the underscore of 1_2 for a separator."""
    return text.replace("\N{MINUS SIGN}", "-").replace(",", ".").replace("_", "?")


def _is_text(cell: str) -> bool:
    try:
        float(_as_python(cell) or 0)
    except ValueError:
        return True
    return False


def _reader(lines: Iterable[str], delimiter: str) -> Any:
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)


def _split(line: str, delimiter: str) -> list[str]:
    """A line's cells, less the empty ones at its end."""
    try:
        cells = [cell.strip() for cell in next(_reader([line], delimiter), [])]
    except csv.Error:
        return []
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _find_header(top: Sequence[str], required: Sequence[str]) -> tuple[int, str, list[str]] | None:
    """The first line of values, the delimiter and the columns' names."""
    for number, line in enumerate(top, 1):
        # Titles may name the columns too, so the header is the last such line above the values.
        below = [text for text in top[number:] if text.strip(" \t\n,;")][:1]
        for delimiter in _DELIMITERS:
            cells = _split(line.lstrip("#/ "), delimiter)
            keys = [_UNIT.sub("", cell.lower()) for cell in cells]
            if not set(required) <= set(keys) or (below and _find_header(below, required)):
                continue
            names = [
                key if key in (*required, "score", "label") else _unescape(cell) or f"column{i}"
                for i, (key, cell) in enumerate(zip(keys, cells, strict=True), 1)
            ]
            twice, count = Counter(names).most_common(1)[0]
            if count > 1:
                raise FormatError(f"line {number} names the column {twice!r} twice.")
            if below and _COMMENT.match(line):  # a comment need not share their delimiter
                delimiter = min(_DELIMITERS, key=lambda d: -_count_numbers(below[0], d))
            return number, delimiter, names
    return None


def _count_numbers(line: str, delimiter: str) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in _split(line, delimiter))


def _find_numbers(top: Sequence[str], first: Sequence[str]) -> tuple[int, str, list[str]] | None:
    """Like `_find_header`, for a file whose columns have no names."""
    above = ""
    for number, line in enumerate(top):
        if _COMMENT.match(line):
            continue
        delimiter = min(_DELIMITERS, key=lambda d: -_count_numbers(line, d))
        if _count_numbers(line, delimiter) >= 2:
            width = len(_split(line, delimiter))
            if width < len(first) or len(_split(above, delimiter)) == width:
                return None  # that is a header with other names, so the order is unknown
            return (
                number,
                delimiter,
                [*first, *(f"column{i + 1}" for i in range(len(first), width))],
            )
        above = line if line.strip() else above
    return None


def _escape(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def write_rows(file: BinaryIO, rows: Iterable[Sequence[object]], delimiter: str = ",") -> None:
    """Write rows of numbers and strings, such that no string becomes a formula."""
    _write(file, (map(_escape, row) for row in rows), delimiter)


def write_columns(file: BinaryIO, columns: Mapping[str, Array], delimiter: str = ",") -> None:
    """Write columns with no header. A number gets the fewest digits that read back the same."""
    for start in range(0, len(next(iter(columns.values()))), _CHUNK):
        chunk = [_spell(column[start : start + _CHUNK]) for column in columns.values()]
        _write(file, zip(*chunk, strict=True), delimiter)


def _spell(column: Array) -> Iterable[object]:
    if column.dtype.kind in "fiu":
        cells: list[str] = column.astype(str).tolist()
        return cells
    if column.dtype.kind == "S":
        column = np.char.decode(column, "utf-8", "backslashreplace")
    return (_escape(str(cell)) for cell in column.tolist())


def _write(file: BinaryIO, rows: Iterable[Iterable[object]], delimiter: str) -> None:
    text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    text.detach()
