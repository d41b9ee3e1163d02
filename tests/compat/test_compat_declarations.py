"""What holds for every library's declaration."""

from importlib import import_module

from backends import require

from pointbox.compat._activation.switch import CLIENTS
from pointbox.compat._activation.versions import Version

HOOKS = {
    name: import_module(source, "pointbox.compat._activation").HOOKS
    for name, source in CLIENTS.items()
}


def test_no_declaration_imports_a_framework(python):
    script = f"""import sys, pointbox.compat
for name in {[*CLIENTS]}: pointbox.compat.activate(name)
print([name for name in ("torch", "triton", "jax", "tensorflow") if name in sys.modules])"""
    assert python("-c", script) == "[]"


def test_plain_run_supplies_every_module_that_is_missing(python, write):
    require("torch")
    certain = [hooks for hooks in HOOKS.values() if not isinstance(hooks, Version)]
    packages = [package for hooks in certain for package in hooks.packages]
    names = [name for package in packages for name in package.modules if ".tf" not in name]
    for name in {name for hooks in HOOKS.values() for name in hooks.extensions} - {*names}:
        write(name.rpartition(".")[0].replace(".", "/") + "/__init__.py")
        names.append(name)
    write(
        "program.py",
        f"""
        from importlib import import_module
        print({{import_module(name).__spec__.origin for name in {names}}})
        """,
    )
    assert python("-m", "pointbox", "run", "program.py") == "{'pointbox'}"
