"""Finds the checks in tests_clients/repositories, and runs each in its repository's folder."""

import os
import pkgutil
import subprocess
import sys
import tarfile
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from .. import repositories
from .toolboxes import Result, start


class Model(NamedTuple):
    check: Callable  # raises if the model fails, and may return a remark on the help that it needed
    repository: str  # its folder in models.tar.xz
    name: str
    needs: str  # the compiled libraries, for the table
    paths: Sequence[str] = (".",)  # the folders that it imports from; it starts in the first
    empty: Sequence[str] = ()  # packages outside geometry, which import but do nothing
    replace: Sequence[str] = ()  # drop-ins to name, because the real library is installed here
    tested: bool = False  # `make test-clients` runs it too


_MODELS = {}


def model(repository, name, **fields):
    """A decorator that declares a function as a `Model`'s check."""

    def declare(check):
        _MODELS[f"{repository}/{name}"] = Model(check, repository, name, **fields)
        return check

    return declare


def models():
    """Every `Model`, by ``repository/name``."""
    for file in pkgutil.iter_modules(repositories.__path__):
        import_module(f"{repositories.__name__}.{file.name}")
    return dict(sorted(_MODELS.items(), key=lambda item: item[0].lower()))


class Repositories(NamedTuple):
    """They are checked and reported like a `Toolbox`, with models for configs."""

    scratch: Path
    name = "Repositories"

    def configs(self):
        return list(models())

    def check(self, configs):
        return (self._check(config, models()[config]) for config in configs)

    def _check(self, config, model):
        root = self._unpack(model.repository)
        empty = self.scratch / "empty" / config
        empty.mkdir(parents=True, exist_ok=True)
        for package in model.empty:
            source = f"from {__package__}.empty import fill\n\nfill(__name__)\n"
            (empty / f"{package}.py").write_text(source, "utf-8")
        paths = [root / path for path in model.paths]
        program = ["-m", f"{__package__}.worker", self.name, config]
        with start(program, paths[0], [*paths, empty], stdout=subprocess.PIPE) as worker:
            lines = worker.stdout.read().splitlines()
        if worker.returncode:
            remark = f"The process ended with status {worker.returncode}"
            return Result(self.name, config, False, remark)
        return Result.parse(self.name, config, lines[-1])

    def _unpack(self, repository):
        folder = f"models/{repository}/"
        if not (self.scratch / folder).exists():
            with tarfile.open(Path(os.environ["POINTBOX_DATA"], "models.tar.xz")) as archive:
                members = [each for each in archive if each.name.startswith(folder)]
                archive.extractall(self.scratch, members, filter="data")
        return self.scratch / folder


def check(config):
    """Runs in the worker's process."""
    import torch

    import pointbox.compat

    chosen = models()[config]
    for library in chosen.replace:
        pointbox.compat.activate(library)
    sys.argv[1:] = []  # some repositories parse them on import
    torch.manual_seed(0)
    return chosen.check()
