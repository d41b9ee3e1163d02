"""Reduce point clouds to well-spread points, by exact furthest point sampling or one to a voxel.

Each output keeps its input's name, format and fields, and holds the points in the order picked. A
cloud with fewer points than --count is kept whole.
"""

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from .. import furthest_point_sample
from ..io._points import FORMATS, Columns, encode_points
from ._device import compute
from ._inputs import SCAN_FORMATS, geometry, read_scan, renamed
from ._job import add_job_options, run_job, run_one
from ._options import add_columns_option, add_format_option, at_least
from ._task import Create, Result, Task
from ._thinning import Ratio, Rule, Spacing, Voxel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("-n", "--count", type=at_least(1), help="points to keep")
    for flag, rule, most, name, text in (
        ("--ratio", Ratio, 1, "SHARE", "the share of the points to keep, such as 0.1"),
        ("--spacing", Spacing, math.inf, "DISTANCE", "stop before a pick this close to another"),
        ("--voxel", Voxel, math.inf, "SIZE", "keep the first point in each cube of this size"),
    ):
        add(flag, dest="count", type=_positive(rule, most), metavar=name, help=text)
    add_job_options(parser, "point clouds", "a folder or, for one input, a file")
    add_format_option(parser, FORMATS)
    add_columns_option(parser)


def _positive(rule: Callable[[float], Rule], most: float) -> Callable[[str], Rule]:
    def number(text: str) -> Rule:
        value = float(text)
        if not 0 < value <= most or value == math.inf:
            limit = f" and at most {most}" if most < math.inf else ""
            raise argparse.ArgumentTypeError(f"needs a number above 0{limit}, got {text!r}")
        return rule(value)

    return number


def run(arguments: argparse.Namespace) -> None:
    work = Sample(arguments.count, arguments.format, arguments.columns, arguments.device)
    if not run_one(work, arguments, FORMATS):
        run_job(work, arguments)


@dataclass(frozen=True)
class Sample:
    count: int | Rule
    format: str | None
    columns: Columns
    device: str = field(repr=False)
    formats = SCAN_FORMATS

    def task(self, source: Path, relative: str) -> Task:
        return Task(renamed(relative, FORMATS, self.format), source)

    def __call__(self, task: Task, create: Create) -> Result:
        cloud, notice = read_scan(task.source, self.columns, may_be_empty=True), ""
        if not isinstance(self.count, int):
            cloud = (
                cloud[self.count.pick(geometry(cloud.xyz), self.device)] if len(cloud) else cloud
            )
        elif len(cloud) < self.count:
            notice = f"kept whole, with {len(cloud):,} of the {self.count:,} points asked for."
        else:
            cloud = cloud[
                compute(self.device, furthest_point_sample, geometry(cloud.xyz), self.count)
            ]
        with create(task.name) as file:
            encode_points(file, task.name, cloud, self.columns)
        return Result(notice)
