"""Run a program on pointbox's drop-ins, with no edit to it.

The program is a Python script or module, or a command that starts Python, such as torchrun or a
shell script.
"""

import argparse
import os
import subprocess
import sys

from ..compat._activation.switch import CLIENTS, activate_in_children, keep_children_on_cpu
from ._errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--compat",
        action="append",
        choices=CLIENTS,
        help="serve only this library, even in place of an installed one; may be repeated "
        "(default: whichever gets imported)",
    )
    parser.add_argument(
        "--device",
        choices=["cpu"],
        help="run on the CPU, even where the program says .cuda() (default: as the program says)",
    )
    parser.add_argument(
        "-m",
        dest="module",
        action="store_true",
        help="the program is a module, as with python -m",
    )
    parser.add_argument("program", nargs=argparse.REMAINDER, help="script.py and its arguments")


def run(arguments: argparse.Namespace) -> None:
    command = arguments.program[1:] if arguments.program[:1] == ["--"] else arguments.program
    if not command:
        raise UserError("Name a program, as in `pointbox run train.py config.py`.")
    for name in arguments.compat or CLIENTS:
        activate_in_children(name, named=bool(arguments.compat))
    if arguments.device:
        keep_children_on_cpu()
    if arguments.module:
        command = [sys.executable, "-m", *command]
    elif command[0].endswith(".py"):
        command = [sys.executable, *command]
    try:
        if sys.platform == "win32":  # it cannot replace a process
            raise SystemExit(subprocess.call(command))
        os.execvp(command[0], command)
    except OSError as error:
        raise UserError(f"Cannot run {command[0]}: {error.strerror}.") from None
