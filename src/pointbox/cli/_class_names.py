"""The option that names the classes of points."""

import argparse
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from ..io import SEMANTIC_KITTI
from ..io._files import naming, open_text
from ..io._header import is_comment, is_number
from ._errors import UserError

_ROAD = 40  # SemanticKITTI's number for it, which is in every scan
_NUMBERED = re.compile(r"(-?\d+(?:\.\d+)?(?:[eE]\+?\d\d?)?)[\"']?[\s,;:]+(.+)")
_HEADER = re.compile(r"((class(es)?|category|id|index|labels?|names?|number)[\W_]*)+", re.I)


def add_names_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--names",
        metavar="FILE",
        help="the points' classes: a name a line, or a number and a name; or semantickitti, the "
        "default for .label files with its numbers; or numbers",
    )


def class_names(
    option: str | None, labels: Path, seen: Collection[Any]
) -> Mapping[int, str] | None:
    """The names that `--names` asks for, given a file of labels and the classes that occur."""
    if option is None:
        known = labels.suffix.lower() == ".label" and SEMANTIC_KITTI.keys() >= {*seen}
        return SEMANTIC_KITTI if known and max(seen, default=0) >= _ROAD else None
    keywords = {"semantickitti": SEMANTIC_KITTI, "numbers": None}
    return keywords[option.lower()] if option.lower() in keywords else _read_names(Path(option))


def _read_names(path: Path) -> dict[int, str]:
    with naming(path), open_text(path) as file:
        lines = [text for line in file if (text := _unquoted(line)) and not is_comment(text)]
    if lines and _HEADER.fullmatch(lines[0]):
        del lines[0]
    numbered = [*map(_NUMBERED.fullmatch, lines)]
    if all(map(is_number, lines)):
        raise UserError(f"{path} names no class.")
    if not any(numbered):
        return dict(enumerate(lines))
    names: dict[int, str] = {}
    for line, found in zip(lines, numbered, strict=True):
        if not found or (number := int(float(found[1]))) in names:
            fault = "repeats a number" if found else "has no number before its name, as others have"
            raise UserError(f"{path}: the line {line!r:.60} {fault}.")
        names[number] = _unquoted(found[2])
    return names


def _unquoted(name: str) -> str:
    return name.strip("\"',; \t\n")
