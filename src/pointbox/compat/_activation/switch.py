"""Switches the drop-ins on, in this process and in those it starts.

To add a client, write ``libraries/<name>.py``, which defines the `importing.Hooks` named ``HOOKS``.
That module imports no framework until a hook runs. docs/internals/drop-ins.md has an example.
"""

import os
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

from ..._core import checks
from . import libraries
from .importing import Hooks

CLIENTS = {file.name: f".libraries.{file.name}" for file in iter_modules(libraries.__path__)}
"""The name that users give, and the module that has its hooks."""

_VARIABLE = "_POINTBOX_CLIENTS"  # read by _startup/sitecustomize.py
_STARTUP = str(Path(__file__).parents[1] / "_startup")


def activate(name: str) -> None:
    """Serve a library's compiled operators with pointbox's. Call it before importing that library.

    It also holds in Python processes started later, such as data-loader workers and ``torchrun``
    ranks, which inherit it through the environment. It may be repeated, and writes no file.
    A library that pointbox supplies whole replaces an installed one only if it is named here.

    Args:
        name: A library, such as ``"mmcv"`` or ``"spconv"``. ``pointbox run --help`` lists them.

    Raises:
        RuntimeError: The library's operators have been imported already.
    """
    checks.choice("name", name, tuple(CLIENTS))
    install(CLIENTS[name], named=True)
    activate_in_children(name, named=True)


def install(source: str, named: bool) -> Hooks:
    """Put the hooks of the module `source` in place, in this process."""
    hooks = _hooks(source)
    if missed := hooks.missed(named):
        raise RuntimeError(
            f"It is too late to activate {_name(source)!r}: `{missed[0]}` has been imported, and "
            f"its users hold its own operators. Move this call above the other imports, or "
            f"start the program with `pointbox run`. In a notebook, restart the kernel."
        )
    hooks.named |= named
    if hooks not in sys.meta_path:
        sys.meta_path.insert(0, hooks)
    for other in hooks.needs:
        install(CLIENTS[other], named=False)
    return hooks


def activate_in_children(name: str, named: bool) -> None:
    """Make every Python started from now on activate `name` when it imports that client."""
    _pass_on(CLIENTS[name], named)


def keep_children_on_cpu() -> None:
    """Make every Python started from now on use the CPU when it asks PyTorch for CUDA."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    _pass_on(".redirection", named=False)


def _pass_on(source: str, named: bool) -> None:
    hooks = _hooks(source)
    for package in sorted({module.partition(".")[0] for module in hooks.modules()}):
        _include(_VARIABLE, f"{package},{source},{'named' if named else ''}")
    _include("PYTHONPATH", _STARTUP)
    for other in hooks.needs:
        activate_in_children(other, named=False)


def _hooks(source: str) -> Hooks:
    hooks: Hooks = import_module(source, __package__).HOOKS
    return hooks


def _name(source: str) -> str:
    return next((name for name in CLIENTS if CLIENTS[name] == source), source)


def _include(variable: str, entry: str) -> None:
    entries = os.environ[variable].split(os.pathsep) if os.environ.get(variable) else []
    os.environ[variable] = os.pathsep.join(dict.fromkeys([entry, *entries]))
