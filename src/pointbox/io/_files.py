"""What all formats share: names, errors and decoding text."""

import importlib
import io
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO


class FormatError(ValueError):
    """A file is not what its name says, or a format cannot hold the data."""


class MissingExtra(ModuleNotFoundError):
    """A format's library is not installed."""


# Where a module's extra is not `io`, and where its package has another name.
_EXTRAS = {"pye57": "e57", "pyarrow": "feather"}
_PACKAGES = {"lzf": "python-neo-lzf"}
# Unicode, and the code pages in which spreadsheets on Windows save text.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_ENCODINGS += ["cp1250", "cp1251", "cp1252", "cp932", "cp949", "gb18030"]


def library(name: str) -> Any:
    """A module that an extra brings."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        extra, package = _EXTRAS.get(name, "io"), _PACKAGES.get(name, name)
        raise MissingExtra(
            f"this format needs {name}, from the `{extra}` extra: pip install {package}", name=name
        ) from None


def split_name(name: str, formats: Collection[str]) -> tuple[str, str]:
    """A name's stem, and the longest of `formats` that it ends in, in any letter case, or ""."""
    lower = name.lower()
    ending = max((f for f in formats if lower.endswith(f".{f}")), key=len, default="")
    return name[: -len(ending) - 1] if ending else name, ending


def format_of(name: str, formats: Collection[str]) -> str:
    """The format that a name ends in."""
    if ending := split_name(name, formats)[1]:
        return ending
    raise FormatError(f"the name must end in one of {', '.join(f'.{f}' for f in formats)}.")


def size_of(path: Path) -> int:
    """The size of a file that can be read to its end."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise FormatError("it is not a regular file.")
    return status.st_size


def check_claim(count: int, least: int, size: int) -> None:
    """Refuse a header whose `count` entries need at least `least` bytes, where `size` are."""
    if least > size:
        raise FormatError(
            f"it is cut off: its header claims {count:,} entries, more than the file holds."
        )


@contextmanager
def naming(path: object) -> Iterator[None]:
    """Start each `FormatError` with the file's name."""
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from error.__cause__


@contextmanager
def parsing(kind: str) -> Iterator[None]:
    """Turn what a library raises on a damaged file, which may be anything, into `FormatError`."""
    try:
        yield
    except (FormatError, MissingExtra, PermissionError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a Rust panic is no Exception
        cause = " ".join(str(error).split())[:160].rstrip(".") or type(error).__name__
        raise FormatError(f"it is cut off, damaged or not a {kind} file ({cause}).") from error


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """A file as text, with any line ends."""
    import chardet  # slow to import, for the programs that read no text

    data = path.read_bytes()
    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)
    try:
        yield io.TextIOWrapper(io.BytesIO(data), found["encoding"] or "utf-8")
    except UnicodeError:
        raise FormatError("it is not text, or its encoding is unknown. Save it as UTF-8.") from None
