"""Every case. Each file here is a family, and lists its cases by group in `CASES`."""

from importlib import import_module
from pkgutil import iter_modules
from typing import Any

GROUPS = {
    "workloads": "Detector workloads",
    "sparse": "Sparse convolution",
    "onnx": "ONNX Runtime",
    "detector": "Whole detectors",
    "general": "Other scans, orders and sizes",
    "hostile": "Hostile inputs",
    "growth": "Ten times the usual size",
    "cliffs": "Where time could grow faster than the work",
    "frameworks": "Call overhead by framework",
    "floors": "Physical floors",
    "files": "Folders of scans, from the command line",
    "startup": "Start-up",
}


def collect() -> dict[str, tuple[str, Any]]:
    """Each case with its group, by name, in the order of the tables."""
    return {case.name: (group, case) for _, group, case in _all()}


def families() -> dict[str, str]:
    """The file of each case, by name."""
    return {case.name: family for family, _, case in _all()}


def _all() -> list[tuple[str, str, Any]]:
    files = {file.name: import_module(f"{__name__}.{file.name}") for file in iter_modules(__path__)}
    return [
        (family, group, case)
        for group in GROUPS
        for family, module in files.items()
        for case in module.CASES.get(group, ())
    ]
