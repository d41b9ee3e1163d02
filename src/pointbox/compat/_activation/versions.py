"""Versions of one package that cannot stand in for each other, so that a user must choose."""

import sys
import traceback
from dataclasses import dataclass

from .importing import Hooks, Package


@dataclass(eq=False)
class Version(Hooks):
    """The hooks of one version, which is supplied only if it is named or a client needs it.

    Attributes:
        needed_by: Packages known to need this version. Once one of them is imported, it is supplied
            where it is missing.
        choices: How to choose, for the error of a program that has not. One version has it.
    """

    needed_by: tuple[str, ...] = ()
    choices: str | None = None

    def _supplies(self, package: Package) -> bool:
        chosen = [each for each in sys.meta_path if _is_named_version(each, package.name)]
        if len(chosen) > 1:
            raise ImportError(f"Two versions of {package.name} were named. Name only one.")
        if chosen:
            return chosen[0] is self and super()._supplies(package)
        if any(name in sys.modules for name in self.needed_by):
            return super()._supplies(package)
        if self.choices and _is_being_imported(package.name) and super()._supplies(package):
            message = f"No module named {package.name!r}. {self.choices}"
            raise ModuleNotFoundError(message, name=package.name)
        return False


def _is_named_version(finder: object, name: str) -> bool:
    if not (isinstance(finder, Version) and finder.named):
        return False
    return any(package.name == name for package in finder.packages)


def _is_being_imported(name: str) -> bool:
    """Rather than looked for by ``importlib.util.find_spec``, which must answer None as before."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(f.f_code.co_name == "_find_and_load" and f.f_locals["name"] == name for f in frames)
