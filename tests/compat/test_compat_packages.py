"""Standing in for a whole package: `toy_box`, which `pcdet` needs and `picky` probes for."""

import sys

import pytest

REGISTER = """
import pointbox.compat._activation.switch as activation
from pointbox.compat import activate
activation.CLIENTS.update(toy="toy_hooks", user="user_hooks")
"""
RUN = f"{REGISTER}from pointbox.cli import main; main()"
REPORT = """
import importlib.metadata, importlib.util
print(importlib.metadata.version("Toy-Box"), importlib.util.find_spec("toy_box").origin[-8:])
import toy_box
print(toy_box.__version__)
"""
SUPPLIED, REAL = ["2.3.8", "pointbox", "2.3.8"], ["1.0", "nit__.py", "1.0"]


@pytest.fixture(autouse=True)
def toys(write):
    write(
        "toy_hooks.py",
        """
        from pointbox.compat._activation.importing import Hooks, Package, copy_from
        modules = {
            "toy_box.layers.conv": copy_from("math", "sqrt"),
            "toy_box.utils": copy_from("math", "floor"),
            "toy_box.constants": None,
        }
        HOOKS = Hooks(packages=[Package("toy_box", "2.3.8", modules, hidden_from=["picky.probe"])])
        """,
    )
    write(
        "user_hooks.py",
        """
        from pointbox.compat._activation.importing import Hooks
        HOOKS = Hooks(stand_ins={"pcdet.version": lambda module: None}, needs=["toy"])
        """,
    )
    write("picky/__init__.py")
    write(
        "picky/probe.py",
        """
        try:
            import toy_box
            found = toy_box.__version__
        except ImportError:
            found = None
        """,
    )


@pytest.fixture
def install(write):
    def install():
        write("toy_box/__init__.py", "__version__ = '1.0'")
        write("toy_box/extra.py")
        write("toy_box/utils.py", "floor = 'real'")
        write("toy_box-1.0.dist-info/METADATA", "Name: toy_box\nVersion: 1.0\n")

    return install


@pytest.fixture(params=["activate", "child", "run"])
def served(request, python):
    """Runs a script with a client named, in each way. None stands for naming no client."""

    def served(client, script):
        if request.param == "run":
            flags = ["--compat", client] if client else []
            return python("-c", RUN, "run", *flags, sys.executable, "-c", script).split()
        if request.param == "child":
            script = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {script!r}])"
        return python("-c", f"{REGISTER}activate({client or 'user'!r})\n{script}").split()

    return served


def test_a_package_has_its_submodules_and_nothing_else(python, install):
    install()
    script = """
activate("toy")
import importlib.util, toy_box
from toy_box.utils import floor
toy_box.constants.FLAG = 1
from toy_box.constants import FLAG
assert not hasattr(toy_box.utils, "ceil") and not hasattr(toy_box, "extra")
assert importlib.util.find_spec("toy_box.extra") is None
print(toy_box.layers.conv.sqrt(4), floor(1.5), FLAG)
"""
    assert python("-c", REGISTER + script) == "2.0 1 1"


def test_naming_a_package_replaces_an_installed_one(served, install):
    install()
    assert served("toy", REPORT) == SUPPLIED


def test_otherwise_it_is_supplied_only_where_it_is_missing(served, install, write):
    write("toy_box/README.md")  # a clone is no installation
    assert served(None, REPORT) == SUPPLIED
    install()
    script = (
        f"{REPORT}from toy_box.utils import floor; import picky.probe as p; print(floor, p.found)"
    )
    assert served(None, script) == [*REAL, "real", "1.0"]


def test_a_module_that_probes_finds_the_package_only_if_it_was_named(served):
    before = "import picky.probe, toy_box; print(picky.probe.found, toy_box.__version__)"
    after = "import toy_box as a, picky.probe, toy_box as b; print(picky.probe.found, a is b)"
    assert served(None, before) == ["None", "2.3.8"]
    assert served(None, after) == ["None", "True"]
    assert served("toy", before) == ["2.3.8", "2.3.8"]


def test_naming_comes_too_late_only_after_something_else_was_chosen(python, install):
    late = f"{REGISTER}activate('user'); import {{}}; activate('toy'); activate('user')"
    python("-c", late.format("toy_box"))
    assert "`picky.probe` has been imported" in python("-c", late.format("picky.probe"), status=1)
    install()
    assert "too late to activate 'toy'" in python("-c", late.format("toy_box"), status=1)
    python("-c", f"{REGISTER}import toy_box; activate('user')")


def test_a_folder_of_the_same_name_keeps_its_files(served, write):
    write("toy_box/own.py", "value = 7")
    script = "import toy_box.own, toy_box.utils; print(toy_box.own.value, toy_box.utils.floor(2.5))"
    assert served(None, script) == ["7", "2"]


def test_of_a_partial_package_only_the_compiled_module_is_served(served, install, write):
    write(
        "toy_hooks.py",
        """
        from pointbox.compat._activation.importing import Hooks, Package, copy_from
        compiled = {"toy_box._C": copy_from("math", "floor")}
        package = Package("toy_box", "2", compiled, partial=True)
        HOOKS = Hooks(packages=[package], extensions=compiled)
        """,
    )
    script = "import toy_box._C; print(toy_box.__version__, toy_box._C.floor(2.5))"
    assert served(None, script) == ["2", "2"]
    install()
    assert served(None, script) == ["1.0", "2"]
    write("toy_box/_C.py", "floor = lambda value: 'compiled'")
    assert served(None, script) == ["1.0", "compiled"]
    assert served("toy", script) == ["1.0", "2"]
