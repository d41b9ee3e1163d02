"""Stands in for a whole package: its modules, its version and its metadata."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from dis import opname
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from importlib.metadata import Distribution
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

Hook = Callable[[ModuleType], None]
"""Sets names in the module that it is given."""


@dataclass(frozen=True, eq=False)
class Package(Loader):
    """A package that pointbox supplies whole. Nothing of a real one is used.

    Names and submodules that it lacks are plainly absent, since clients probe for them. A submodule
    is also an attribute of its parent, imported at first use.

    Attributes:
        name: What programs import.
        version: For ``__version__`` and ``importlib.metadata``.
        modules: What fills each module, by its full name. Parents need no entry, and None leaves a
            module empty.
        hidden_from: Modules that would run other code if they could import the package. They find
            the stand-in only if the user named it.
        partial: pointbox has only a part of it. So real Python files are used even if the user
            named the client, and only its `Hooks.extensions` are replaced.
    """

    name: str
    version: str
    modules: Mapping[str, Hook | None]
    hidden_from: Sequence[str] = ()
    partial: bool = False

    def root(self, original: ModuleSpec | None) -> ModuleSpec:
        """How to import it. A folder of its name that has no ``__init__.py`` keeps its files."""
        spec = ModuleSpec(self.name, self, origin="pointbox", is_package=True)
        if original and original.loader is None:
            spec.submodule_search_locations = [*(original.submodule_search_locations or ())]
        return spec

    def spec(self, name: str) -> ModuleSpec | None:
        """How to import one of the package's modules, if it has it."""
        is_package = name == self.name or any(m.startswith(f"{name}.") for m in self.modules)
        if is_package or name in self.modules:
            return ModuleSpec(name, self, origin="pointbox", is_package=is_package)
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__

        def submodule(attribute: str) -> ModuleType:
            if self.spec(f"{name}.{attribute}") is None:
                raise _absent(name, attribute, sys._getframe(1))
            return import_module(f"{name}.{attribute}")

        vars(module)["__getattr__"] = submodule
        if name == self.name:
            vars(module)["__version__"] = self.version
        if hook := self.modules.get(name):
            hook(module)
        # Importing a submodule would later hide a function of its name, so that is done now.
        for attribute, value in [*vars(module).items()]:
            if f"{name}.{attribute}" in self.modules:
                submodule(attribute)
                setattr(module, attribute, value)


def _absent(module: str, attribute: str, caller: FrameType) -> Exception:
    """``from module import attribute`` would replace an AttributeError's words with its own."""
    imports = opname[caller.f_code.co_code[caller.f_lasti]] == "IMPORT_FROM"
    if imports and f"{module}.{attribute}" not in sys.modules:
        return ImportError(
            f"cannot import name {attribute!r} from pointbox's {module!r}", name=module
        )
    return AttributeError(f"pointbox's {module!r} has no attribute {attribute!r}")


class Metadata(Distribution):
    """What ``importlib.metadata`` says of a `Package`."""

    def __init__(self, package: Package) -> None:
        self._package = package

    def read_text(self, filename: str) -> str | None:
        text = f"Name: {self._package.name}\nVersion: {self._package.version}\n"
        return f"Metadata-Version: 2.1\n{text}" if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Path:
        return Path(__file__).parent.joinpath(path)
