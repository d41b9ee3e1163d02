"""The examples in docstrings run. Only modules that have one are imported, so Triton's are not."""

import doctest
from importlib import import_module
from pathlib import Path

import pytest

import pointbox

PACKAGE = Path(pointbox.__file__).parent
MODULES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(PACKAGE.rglob("*.py"))
    if b">>>" in path.read_bytes()
]


@pytest.mark.parametrize("name", MODULES)
def test_examples(name):
    results = doctest.testmod(import_module(name), verbose=False)
    assert results.attempted > 0
    assert results.failed == 0
