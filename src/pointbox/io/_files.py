"""What all formats share: names, errors and atomic writing."""

import importlib
import os
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO


class FormatError(ValueError):
    """A file is not what its name says, or a format cannot hold the data."""


class MissingExtra(ModuleNotFoundError):
    """A format's library is not installed."""


# Where a module's extra is not `io`, and where its package has another name.
_EXTRAS = {"pye57": "e57", "pyarrow": "feather"}
_PACKAGES = {"lzf": "python-neo-lzf"}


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
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once it is whole."""
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with partial.open("xb") as file:
            yield file
        partial.replace(path)
    except BaseException as error:
        partial.unlink(missing_ok=True)
        if isinstance(error, OSError) and error.errno:
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
