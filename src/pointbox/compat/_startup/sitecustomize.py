"""Carries an activation into a new Python, which runs this file because it is on PYTHONPATH.

Nothing of pointbox is imported until a client is, so that other programs start as they always do.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from typing import Any


class _Trigger:
    """Each entry is a package, the module with the hooks that it needs, and if they were named."""

    def __init__(self, entries: str) -> None:
        self._waiting = [entry.split(",") for entry in entries.split(os.pathsep) if entry]

    def find_spec(self, name: str, path: object, target: object = None) -> "ModuleSpec | None":
        return find_spec(name) if self._install(name) else None

    def find_distributions(self, context: "Any") -> "list[Any]":
        installed = self._install((context.name or "").lower().replace("-", "_"))
        return [found for hooks in installed for found in hooks.find_distributions(context)]

    def _install(self, name: str) -> "list[Any]":
        sources = {source for package, source, _ in self._waiting if package == name}
        if not sources:
            return []
        named = {source for _, source, is_named in self._waiting if is_named}
        self._waiting = [entry for entry in self._waiting if entry[1] not in sources]
        if find_spec("pointbox") is None:  # a Python of another environment
            return []
        from pointbox.compat._activation.switch import install

        return [install(source, source in named) for source in sorted(sources)]


def _run_hidden_namesake() -> None:
    """Run the ``sitecustomize`` that Python would have run without this one."""
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    spec = PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


sys.meta_path.insert(0, _Trigger(os.environ.get("_POINTBOX_CLIENTS", "")))
_run_hidden_namesake()
