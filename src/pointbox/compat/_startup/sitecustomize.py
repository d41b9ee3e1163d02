"""Carries an activation into a new Python, which runs this file because it is on PYTHONPATH.

Nothing of pointbox is imported until a client is, so that other programs start as they always do.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec


class _Trigger:
    def __init__(self, entries: str) -> None:
        self._clients = dict(entry.split("=") for entry in entries.split(os.pathsep) if entry)

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        client = self._clients.pop(name, None)
        if client is None or find_spec("pointbox") is None:  # a Python of another environment
            return None
        from pointbox.compat import activate

        activate(client)
        return find_spec(name)


def _run_hidden_namesake() -> None:
    """Run the ``sitecustomize`` that Python would have run without this one."""
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    spec = PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


sys.meta_path.insert(0, _Trigger(os.environ.get("_POINTBOX_CLIENTS", "")))
_run_hidden_namesake()
