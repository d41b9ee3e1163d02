"""Changes a client's modules as they are imported, before anything can bind their names."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.metadata import DistributionFinder
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any, NoReturn

from .packages import Hook, Metadata, Package
from .yielding import keeps_compiled

__all__ = ["Hook", "Hooks", "Package", "call_from", "copy_from", "missing", "refusing", "several"]

_COMPAT = "pointbox.compat"


@dataclass(eq=False)
class Hooks(MetaPathFinder):
    """What to do to one client's modules, by their full names.

    Where pointbox's kernels cannot run, a compiled module or a package that is installed stays in
    use, and no later patch is applied.

    Attributes:
        patches: Each runs just after the client's own module has.
        stand_ins: Each fills a new module in place of a compiled one, which need not exist. Names
            that it leaves out come from the compiled module, or else raise when they are called.
            The new module's ``_compiled`` is the compiled one, or None.
        extensions: As `stand_ins`, but a compiled module that is installed stays unless `named`.
        replacements: Each fills a new module in place of one of the client's own, which is never
            run. They serve even where the GPU kernels cannot, so they must need none.
        packages: Each is supplied where it is missing, and replaces an installed one if `named`.
        needs: Other clients that this one imports. They are activated with it, but not `named`.
        remedy: How to install the compiled modules, for a call to a name that pointbox lacks.
        named: The user asked for this client by name.
    """

    patches: Mapping[str, Hook] = field(default_factory=dict)
    stand_ins: Mapping[str, Hook] = field(default_factory=dict)
    extensions: Mapping[str, Hook] = field(default_factory=dict)
    replacements: Mapping[str, Hook] = field(default_factory=dict)
    packages: Sequence[Package] = ()
    needs: Sequence[str] = ()
    remedy: str = "install a build that has it"
    named: bool = field(default=False, init=False)
    _yielded: bool = field(default=False, init=False)

    def modules(self) -> list[str]:
        """Every module whose import these hooks may change."""
        whole = [name for package in self.packages for name in (package.name, *package.hidden_from)]
        return [*self.patches, *self.stand_ins, *self.extensions, *self.replacements, *whole]

    def missed(self, named: bool) -> list[str]:
        """The modules that have been imported, and that activating would have changed."""
        patches = self.patches if named or not self.packages else {}  # they go with the package
        names = [] if self in sys.meta_path else [*patches, *self.stand_ins, *self.replacements]
        for package in self.packages if named and not self.named else ():
            stays = package.partial or _is_supplied(package)
            names += [*package.hidden_from, *([] if stays else [package.name])]
        if named and not self.named:
            names += [name for name in self.extensions if not _is_ours(name)]
        return [name for name in names if sys.modules.get(name)]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        for package in self.packages:
            if name == package.name:
                return package.root(self._original(name)) if self._supplies(package) else None
            if _is_supplied(package) and (supplied := package.spec(name)):
                return supplied
        if name in self.stand_ins or name in self.extensions:
            compiled = self._original(name, path)
            if compiled and name in self.extensions and not self.named:
                return compiled
            return ModuleSpec(
                name, _StandIn(compiled, self._stand_in, self.remedy), origin="pointbox"
            )
        if name in self.replacements:
            return ModuleSpec(name, _Replacement(self.replacements[name]), origin="pointbox")
        hidden = [p.name for p in self.packages if name in p.hidden_from and self._hides(p)]
        spec = self._original(name, path) if hidden or name in self.patches else None
        if spec and spec.loader and hidden:
            spec.loader = _Wrapped(spec.loader, partial(_without, hidden))
        if spec and spec.loader and name in self.patches:
            spec.loader = _Wrapped(spec.loader, self._patched)
        return spec

    def find_distributions(self, context: DistributionFinder.Context) -> list[Metadata]:
        """Answers for a package by name. A list of what is installed stays true."""
        name = (context.name or "").lower().replace("-", "_")
        return [Metadata(p) for p in self.packages if p.name.lower() == name and self._supplies(p)]

    def _original(self, name: str, path: Sequence[str] | None = None) -> ModuleSpec | None:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        return next(filter(None, (finder.find_spec(name, path) for finder in later)), None)

    def _supplies(self, package: Package) -> bool:
        original = self._original(package.name)
        # A folder of that name with no `__init__.py`, such as a clone, has no loader.
        if original is None or original.loader in (None, package):
            return True
        return self.named and not package.partial and not self._yield()

    def _yield(self) -> bool:
        """The client has working kernels of its own. Says whether they stay in use."""
        self._yielded = keeps_compiled()
        return self._yielded

    def _stand_in(self, module: ModuleType) -> None:
        functions = vars(module._compiled).values() if module._compiled else ()
        if not (any(map(callable, functions)) and self._yield()):
            {**self.stand_ins, **self.extensions}[module.__name__](module)

    def _hides(self, package: Package) -> bool:
        return not self.named and self._supplies(package)

    @contextmanager
    def _patched(self, module: ModuleType) -> Iterator[None]:
        yield
        if not self._yielded:
            self.patches[module.__name__](module)


def _is_supplied(package: Package) -> bool:
    return getattr(sys.modules.get(package.name), "__loader__", None) is package


def _is_ours(name: str) -> bool:
    return getattr(getattr(sys.modules.get(name), "__spec__", None), "origin", None) == "pointbox"


@contextmanager
def _without(packages: Sequence[str], module: ModuleType) -> Iterator[None]:
    """Importing these packages fails, even if they have been imported already."""
    imported = {name: sys.modules[name] for name in packages if name in sys.modules}
    sys.modules.update(dict.fromkeys(packages))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in packages:
            del sys.modules[name]
        sys.modules.update(imported)


class _Wrapped(Loader):
    """Runs a client's own module inside a ``with`` block."""

    def __init__(
        self, loader: Loader, block: Callable[[ModuleType], AbstractContextManager[None]]
    ) -> None:
        self._loader, self._block = loader, block

    def __getattr__(self, name: str) -> Any:  # source and resources, for tracebacks and the like
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        with self._block(module):
            self._loader.exec_module(module)


class _Replacement(Loader):
    def __init__(self, hook: Hook) -> None:
        self._hook = hook

    def exec_module(self, module: ModuleType) -> None:
        self._hook(module)


class _StandIn(Loader):
    def __init__(self, compiled: ModuleSpec | None, hook: Hook, remedy: str) -> None:
        self._compiled, self._hook, self._remedy = compiled, hook, remedy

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
            reason = "lacks it too" if compiled else f"{cause}. To get it, {self._remedy}"
            return missing(f"{spec.name}.{name}", f"and the compiled module {reason}")

        module = ModuleType(spec.name)
        vars(module).update(__getattr__=look_up, _compiled=compiled)
        return module

    def exec_module(self, module: ModuleType) -> None:
        self._hook(module)


def copy_from(source: str, *names: str) -> Hook:
    """A hook that copies `names` from a module of `pointbox.compat`, or else all its exports."""

    def hook(module: ModuleType) -> None:
        ours = import_module(source, _COMPAT)
        vars(module).update({name: getattr(ours, name) for name in names or ours.__all__})

    return hook


def call_from(source: str, name: str) -> Hook:
    """The hook `name` in a module of `pointbox.compat`, which is imported only when it runs."""
    return lambda module: getattr(import_module(source, _COMPAT), name)(module)


def several(*hooks: Hook) -> Hook:
    """A hook that runs each of `hooks`."""

    def hook(module: ModuleType) -> None:
        for each in hooks:
            each(module)

    return hook


def refusing(reason: str, *names: str) -> Hook:
    """A hook that sets `names` to `missing` functions, for programs that only import them."""
    return lambda module: vars(module).update(
        {name: missing(f"{module.__name__}.{name}", reason) for name in names}
    )


def missing(operator: str, reason: str) -> Callable[..., NoReturn]:
    """A function that can be imported in place of `operator`, and names it when it is called."""

    def refuse(*arguments: Any, **options: Any) -> NoReturn:
        raise NotImplementedError(f"pointbox has no drop-in for `{operator}`, {reason}.")

    return refuse
