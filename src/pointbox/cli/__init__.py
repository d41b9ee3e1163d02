"""The ``pointbox`` command.

Each subcommand is a module with ``add_arguments(parser)`` and ``run(arguments)``. Its docstring is
its help.
"""

import argparse
import sys
from collections.abc import Sequence

from .. import __version__
from . import _crop, _demo, _doctor, _nms, _run, _sample, _score, _show
from ._errors import EXPECTED, explain
from ._workers import leave_threads

__all__ = ["main"]

_COMMANDS = {
    "demo": _demo,
    "sample": _sample,
    "crop": _crop,
    "nms": _nms,
    "score": _score,
    "show": _show,
    "doctor": _doctor,
    "run": _run,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, by default the process's own, and return its exit status."""
    parser = argparse.ArgumentParser(
        prog="pointbox", description="Fast, exact geometry operators for 3D detectors."
    )
    parser.add_argument("--version", action="version", version=f"pointbox {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        text = module.__doc__ or ""
        module.add_arguments(commands.add_parser(name, help=text.split("\n")[0], description=text))
    arguments = parser.parse_args(argv)
    try:
        _COMMANDS[arguments.command].run(arguments)
    except KeyboardInterrupt:
        if argv is None:
            leave_threads(130)
        return 130
    except BrokenPipeError:  # as in `pointbox demo | head`
        return 141
    except EXPECTED as error:
        print(f"pointbox {arguments.command}: {explain(error)}", file=sys.stderr)
        return 1
    return 0
