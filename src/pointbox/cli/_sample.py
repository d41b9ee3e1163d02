"""Reduce point clouds to well-spread points, by exact furthest point sampling.

Each output keeps its input's name, format and fields, and holds the points in the order picked. A
cloud with fewer points is kept whole.
"""

import argparse
from dataclasses import dataclass, field
from pathlib import Path

from .. import furthest_point_sample
from ..io._points import FORMATS, encode_points
from ._device import compute
from ._inputs import (
    SCAN_FORMATS,
    add_columns_option,
    add_format_option,
    at_least,
    geometry,
    read_scan,
    renamed,
)
from ._job import add_job_options, run_job, run_one
from ._task import Create, Result, Task


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-n", "--count", type=at_least(1), required=True, help="points to keep")
    add_job_options(parser, "point clouds", "a folder or, for one input, a file")
    add_format_option(parser, FORMATS)
    add_columns_option(parser)


def run(arguments: argparse.Namespace) -> None:
    work = Sample(arguments.count, arguments.format, arguments.columns, arguments.device)
    if not run_one(work, arguments, FORMATS):
        run_job(work, arguments)


@dataclass(frozen=True)
class Sample:
    count: int
    format: str | None
    columns: int | None
    device: str = field(repr=False)
    formats = SCAN_FORMATS

    def task(self, source: Path, relative: str) -> Task:
        return Task(renamed(relative, FORMATS, self.format), source)

    def __call__(self, task: Task, create: Create) -> Result:
        cloud, notice = read_scan(task.source, self.columns, may_be_empty=True), ""
        if len(cloud) < self.count:
            notice = f"kept whole, with {len(cloud):,} of the {self.count:,} points asked for."
        else:
            cloud = cloud[
                compute(self.device, furthest_point_sample, geometry(cloud.xyz), self.count)
            ]
        with create(task.name) as file:
            encode_points(file, task.name, cloud, self.columns)
        return Result(notice)
