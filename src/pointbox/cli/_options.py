"""The options that several commands share."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..io._files import FormatError
from ..io._names import BOX, XYZ, given_names


def at_least(least: int) -> Callable[[str], int]:
    """The type of an option that takes a whole number."""

    def whole_number(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) < 2**31:
            raise argparse.ArgumentTypeError(f"needs a whole number from {least}, got {text!r}")
        return int(text)

    return whole_number


def add_columns_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--columns",
        type=_scan_columns,
        metavar="N|NAMES",
        help="float32 values a point in .bin files (default: 4, or 5 in a .pcd.bin), or the names "
        "of all columns of scans that do not give them, such as id,x,y,z",
    )


def _scan_columns(text: str) -> int | tuple[str, ...]:
    if not any(map(str.isalpha, text)):
        return at_least(3)(text)
    try:
        names = given_names(text, XYZ)
    except FormatError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if {*names} >= {*BOX}:
        raise argparse.ArgumentTypeError("is for the scans. Name the boxes' with --box-columns")
    return tuple(names)


class _BoxNames(argparse.Action):
    """Takes the names with commas or spaces between them."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        try:
            setattr(namespace, self.dest, tuple(given_names(" ".join(values), BOX)))
        except FormatError as error:
            raise argparse.ArgumentError(self, str(error)) from None


def add_box_columns_option(
    parser: argparse.ArgumentParser, flag: str = "--box-columns", files: str = "boxes"
) -> None:
    parser.add_argument(
        flag,
        action=_BoxNames,
        nargs="+",
        metavar="NAME",
        help=f"the names of all columns of {files} that do not give them, such as "
        f"{','.join(BOX)},label",
    )


def add_calibration_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--calibration",
        type=Path,
        metavar="PATH",
        help="for KITTI labels: their calibration file, or a folder with one of each name",
    )


def add_format_option(parser: argparse.ArgumentParser, formats: Sequence[str]) -> None:
    parser.add_argument(
        "--format",
        type=lambda text: text.lower().lstrip("."),
        choices=formats,
        help="the outputs' format (default: each input's)",
    )


def add_overwrite_option(parser: argparse.ArgumentParser, further: str = "") -> None:
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help=f"also replace files that pointbox did not write, or that were edited{further}",
    )
