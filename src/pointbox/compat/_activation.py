"""Switches the drop-ins on, in this process and in those it starts.

To add a client, give it a line in `CLIENTS` and write ``_<name>/hooks.py``, which defines the
`_importing.Hooks` named ``HOOKS``. That module imports no framework until a hook runs.
"""

import os
import sys
from importlib import import_module
from pathlib import Path

from .._core import checks
from ._importing import Hooks

CLIENTS = {
    # The name that users give: the package that they import.
    "mmcv": "mmcv",
    "open3d": "open3d",
    "openpcdet": "pcdet",
}

_VARIABLE = "_POINTBOX_CLIENTS"  # read by _startup/sitecustomize.py
_STARTUP = str(Path(__file__).with_name("_startup"))


def activate(name: str) -> None:
    """Serve a library's compiled operators with pointbox's. Call it before importing that library.

    It also holds in Python processes started later, such as data-loader workers and ``torchrun``
    ranks, which inherit it through the environment. It may be repeated, and writes no file.

    Args:
        name: ``"mmcv"``, ``"open3d"`` or ``"openpcdet"``.

    Raises:
        RuntimeError: The library's operators have been imported already.
    """
    checks.choice("name", name, tuple(CLIENTS))
    hooks: Hooks = import_module(f"{__package__}._{name}.hooks").HOOKS
    if hooks not in sys.meta_path:
        for module in hooks.modules():
            if module in sys.modules:
                raise RuntimeError(
                    f"It is too late to activate {name!r}: `{module}` has been imported, and its "
                    f"users hold its own operators. Move this call above the other imports, or "
                    f"start the program with `pointbox run`. In a notebook, restart the kernel."
                )
        sys.meta_path.insert(0, hooks)
    activate_in_children(name)


def activate_in_children(name: str) -> None:
    """Make every Python started from now on activate `name` when it imports that client."""
    _prepend(_VARIABLE, f"{CLIENTS[name]}={name}")
    _prepend("PYTHONPATH", _STARTUP)


def _prepend(variable: str, entry: str) -> None:
    entries = os.environ[variable].split(os.pathsep) if os.environ.get(variable) else []
    os.environ[variable] = os.pathsep.join(dict.fromkeys([entry, *entries]))
