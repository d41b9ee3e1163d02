"""Checks the configs that results.jsonl lacks, and rewrites docs/reference/models.md."""

import argparse
import os
import re
import tempfile
from pathlib import Path

from . import report, toolboxes
from .repositories import Repositories

parser = argparse.ArgumentParser(prog="make models", description=__doc__)
parser.add_argument("--only", default="", help="a regular expression for toolbox/config")
parser.add_argument("--again", action="store_true", help="also those that have a result")
arguments = parser.parse_args()
if not os.environ.get("POINTBOX_DATA"):
    parser.error("POINTBOX_DATA must name the folder that has scans/ and the archives")

with tempfile.TemporaryDirectory() as scratch:
    both = [toolboxes.mmdetection3d(Path(scratch)), toolboxes.openpcdet(Path(scratch))]
    try:
        for toolbox in [*both, Repositories(Path(scratch))]:
            done = {} if arguments.again else report.load()
            configs = [
                config
                for config in toolbox.configs()
                if (toolbox.name, config) not in done
                and re.search(arguments.only, f"{toolbox.name}/{config}")
            ]
            for result in toolbox.check(configs):
                print(*result, flush=True)
                report.save(result)
    finally:
        report.PAGE.write_text(report.page(both), "utf-8")
