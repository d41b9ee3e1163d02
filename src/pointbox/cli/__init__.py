"""The ``pointbox`` command.

Each subcommand is a module with ``add_arguments(parser)`` and ``run(arguments)``. Its docstring is
its help.
"""

import argparse
import sys
from collections.abc import Sequence

from . import _demo, _doctor, _run
from ._errors import UserError

__all__ = ["main"]

_COMMANDS = {"demo": _demo, "doctor": _doctor, "run": _run}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, by default the process's own, and return its exit status."""
    parser = argparse.ArgumentParser(
        prog="pointbox", description="Fast, exact geometry operators for 3D detectors."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        text = module.__doc__ or ""
        module.add_arguments(commands.add_parser(name, help=text.split("\n")[0], description=text))
    arguments = parser.parse_args(argv)
    try:
        _COMMANDS[arguments.command].run(arguments)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `pointbox demo | head`
        return 141
    except (UserError, OSError, MemoryError) as error:
        print(f"pointbox {arguments.command}: {_explain(error)}", file=sys.stderr)
        return 1
    return 0


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error)
