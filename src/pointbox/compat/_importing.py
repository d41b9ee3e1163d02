"""Changes a client's modules as they are imported, before anything can bind their names."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any, NoReturn

Hook = Callable[[ModuleType], None]
"""Sets names in the module that it is given."""


@dataclass(eq=False)
class Hooks(MetaPathFinder):
    """What to do to one client's modules, by their full names.

    Attributes:
        patches: Each runs just after the client's own module has.
        stand_ins: Each fills a new module in place of a compiled one, which need not exist. Names
            that it leaves out come from the compiled module, or else raise when they are called.
            The new module's ``_compiled`` is the compiled one, or None.
    """

    patches: Mapping[str, Hook] = field(default_factory=dict)
    stand_ins: Mapping[str, Hook] = field(default_factory=dict)

    def modules(self) -> list[str]:
        """The modules that must not have been imported before these hooks are in place."""
        return [*self.patches, *self.stand_ins]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.patches and name not in self.stand_ins:
            return None
        specs = (other.find_spec(name, path) for other in sys.meta_path if other is not self)
        spec = next(filter(None, specs), None)
        if name in self.stand_ins:
            return ModuleSpec(name, _StandIn(spec, self.stand_ins[name]), origin="pointbox")
        if spec and spec.loader:
            spec.loader = _Patcher(spec.loader, self.patches[name])
        return spec


class _Patcher(Loader):
    def __init__(self, loader: Loader, hook: Hook) -> None:
        self._loader, self._hook = loader, hook

    def __getattr__(self, name: str) -> Any:  # source and resources, for tracebacks and the like
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        self._hook(module)


class _StandIn(Loader):
    def __init__(self, compiled: ModuleSpec | None, hook: Hook) -> None:
        self._compiled, self._hook = compiled, hook

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        # Here rather than in `exec_module`: an extension enters itself in sys.modules as it loads.
        compiled, cause = None, "is not installed"
        if self._compiled and self._compiled.loader:
            try:
                compiled = module_from_spec(self._compiled)
                self._compiled.loader.exec_module(compiled)
            except ImportError as error:  # typically, it was built for another PyTorch
                compiled, cause = None, f"does not load: {error}"

        def look_up(name: str) -> Any:
            if name.startswith("_"):
                raise AttributeError(f"module {spec.name!r} has no attribute {name!r}")
            if hasattr(compiled, name):
                return getattr(compiled, name)
            reason = "lacks it too" if compiled else cause
            return missing(f"{spec.name}.{name}", f"and the compiled module {reason}")

        module = ModuleType(spec.name)
        vars(module).update(__getattr__=look_up, _compiled=compiled)
        return module

    def exec_module(self, module: ModuleType) -> None:
        self._hook(module)


def copy_from(source: str, *names: str) -> Hook:
    """A hook that copies `names` from a module of this package, or else all that it exports."""

    def hook(module: ModuleType) -> None:
        ours = import_module(source, __package__)
        vars(module).update({name: getattr(ours, name) for name in names or ours.__all__})

    return hook


def missing(operator: str, reason: str) -> Callable[..., NoReturn]:
    """A function that can be imported in place of `operator`, and names it when it is called."""

    def refuse(*arguments: Any, **options: Any) -> NoReturn:
        raise NotImplementedError(f"pointbox has no drop-in for `{operator}`, {reason}.")

    return refuse
