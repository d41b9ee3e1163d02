"""Tables in text, as programs and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO, NoReturn

import numpy as np

from .._core.operator import Array
from ._files import FormatError, open_text
from ._header import Layout, escape, is_comment, is_count, is_number, plain_nans, reader, unescape

_TITLE_LINES = 100
_CHUNK = 4096
_MAX_COLUMNS = 1024
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_TOTAL = re.compile(r"(grand )?totals?:?", re.I)
# An identifier that a float would spoil: 007, or one of more digits than it has.
_CODE = re.compile(r"\0(0\d|[-+\N{MINUS SIGN}]?\d{16,}(\.0*)?\0)")


def read_table(path: Path, find_layout: Callable[[Sequence[str]], Layout]) -> "Table":
    """A file's table, in the layout that its first lines show."""
    with open_text(path) as file:
        top = list(islice(file, _TITLE_LINES))
        layout = find_layout(top)
        return Table(chain(top[layout.start :], file), layout)


class Table:
    """The columns of the lines from a layout's start on, as text until they are asked for."""

    def __init__(self, lines: Iterable[str], layout: Layout) -> None:
        start, self._delimiter, self.names, self.named = layout
        if len(self.names) > _MAX_COLUMNS:
            raise FormatError(f"it has over {_MAX_COLUMNS:,} columns. Are they its rows?")
        self.counted = False  # whether a line gives the number of rows
        self._load(lines, start)
        self._refuse_totals()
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
                    raise FormatError("it holds zero bytes, so it is damaged or not text.")
                self._chunks[name].append(text)
        self._lines = np.concatenate(numbers)

    def _refuse_totals(self) -> None:
        """A spreadsheet's last row may add up the others, and is then no point or box."""
        if len(self._lines) > 1:
            cell = self._chunks[self.names[0]][-1].rpartition("\0")[2]
            if _TOTAL.fullmatch(cell):
                raise FormatError(
                    f"line {self._lines[-1]}, with {cell!r}, looks like a row of totals. Delete it."
                )

    def _rows(self, lines: Iterable[str], start: int) -> Iterator[tuple[int, list[str]]]:
        source, width = reader(lines, self._delimiter), len(self.names)
        rows = claimed = 0  # each of a file's scans may start with its count
        try:
            for row in source:
                if len(row) != width or not row[0].strip() or not row[1]:
                    if not "".join(row).strip() or is_comment(row[0]):
                        continue
                    if rows == claimed and is_count(",".join(row)):
                        claimed, self.counted = claimed + int(row[0]), True
                        continue
                    if len(row) < width or "".join(row[width:]).strip():
                        raise FormatError(
                            f"line {start + source.line_num} has {len(row)} values for {width} "
                            f"columns{'. Is the file cut off?' if len(row) < width else '.'}"
                        )
                elif is_comment(row[0]) and not any(map(is_number, row)):
                    continue
                rows += 1
                yield start + source.line_num, row
        except csv.Error as error:
            raise FormatError(
                f"line {start + source.line_num} is not valid CSV: {error}."
            ) from None
        if rows < claimed:
            raise FormatError(f"it is cut off: it counts {claimed:,} rows, and has {rows:,}.")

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
        marks = [
            mark for mark in ".," if any(mark in plain_nans(text) for text in self._chunks[name])
        ]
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
        return np.array([unescape(cell) for cell in self._cells(name)], object)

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
    return plain_nans(text).replace("\N{MINUS SIGN}", "-").replace(",", ".").replace("_", "?")


def _is_text(cell: str) -> bool:
    try:
        float(_as_python(cell) or 0)
    except ValueError:
        return True
    return False


def write_rows(file: BinaryIO, rows: Iterable[Sequence[object]], delimiter: str = ",") -> None:
    """Write rows of numbers and strings, such that no string becomes a formula."""
    _write(file, (map(escape, row) for row in rows), delimiter)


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
    return (escape(str(cell)) for cell in column.tolist())


def _write(file: BinaryIO, rows: Iterable[Iterable[object]], delimiter: str) -> None:
    text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    text.detach()
