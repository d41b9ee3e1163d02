"""The oldest version of each optional library that works. pyproject.toml's extras say the same."""

from functools import reduce
from types import ModuleType
from typing import Any

from packaging.version import Version

OLDEST = {"jax": "0.7.2", "ray": "2.49", "tensorflow": "2.20", "torch": "2.4", "triton": "3.4"}
_NEWEST = {"ray": "2.61", "tensorflow": "2.22", "torch": "2.13"}  # whose private names were seen


def shortfall(name: str, version: str) -> str | None:
    """What is wrong with this version of a library, if it is too old. A preview counts in full."""
    if Version(Version(version).base_version) < Version(OLDEST[name]):
        return f"pointbox needs {name} {OLDEST[name]} or newer, and this is {version}."
    return None


def require(library: ModuleType) -> None:
    """Raise ImportError if a library is too old."""
    if message := shortfall(library.__name__, library.__version__):
        raise ImportError(message)


def private(library: ModuleType, path: str) -> Any:
    """A dotted name that a library does not promise to keep, and that has no public form."""
    name = library.__name__
    try:
        return reduce(getattr, path.split("."), library)
    except AttributeError:
        raise ImportError(unsupported(name, library.__version__, f"{name}.{path}")) from None


def unsupported(name: str, version: str, lacks: str) -> str:
    """What to say of a version that lacks a private name."""
    return (
        f"pointbox needs `{lacks}`, which {name} {version} lacks. It supports {name} "
        f"{OLDEST[name]} to {_NEWEST[name]}: install one of those, or upgrade pointbox."
    )
