"""Packages that can be imported, with any submodule and any name, and that do nothing."""

import sys
from importlib.machinery import ModuleSpec


class _Anything(type):
    """A class that can be called or inherited from, and whose attributes are such classes too."""

    def __getattr__(cls, name):
        return _attribute(name)

    def __iter__(cls):
        return iter(())


def _attribute(name):
    if name.startswith("__"):
        raise AttributeError(name)
    return _Anything(name, (), {"__init__": lambda self, *arguments, **options: None})


class _Submodules:
    def __init__(self, package):
        self._prefix = f"{package}."

    def find_spec(self, name, path, target=None):
        return ModuleSpec(name, self, is_package=True) if name.startswith(self._prefix) else None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        vars(module).update(__getattr__=_attribute, __path__=[], __version__="0.0.0")


def fill(name):
    """Make the module `name`, which is being imported, such a package."""
    finder = _Submodules(name)
    sys.meta_path.insert(0, finder)
    finder.exec_module(sys.modules[name])
