"""What a command over many files does with one of them."""

import os
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

from ._errors import EXPECTED, explain

Create = Callable[[str], AbstractContextManager[BinaryIO]]
"""Opens a new output, by its name within the output folder."""


class Task(NamedTuple):
    name: str
    """The output's name within the output folder, or the start of the outputs' names."""
    source: Path
    companions: Sequence[Path] = ()
    """The other files that the output depends on."""


class NoTask(Exception):
    """A file among the inputs is another's companion."""


class Result(NamedTuple):
    notice: str = ""
    rows: Sequence[Sequence[object]] = ()
    """For the index table."""


class Work(Protocol):
    """A frozen dataclass of a command's options, which can be sent to another process.

    Its `repr` is recorded with the outputs. It must show every option that they depend on.
    """

    @property
    def formats(self) -> Collection[str]:
        """Those to take from a folder."""

    def task(self, source: Path, relative: str) -> Task:
        """The task for a file, which has the name `relative` within its input folder."""

    def __call__(self, task: Task, create: Create) -> Result:
        """Read the task's files and write its outputs."""


class Outcome(NamedTuple):
    result: Result = Result()
    files: Sequence[tuple[str, str]] = ()
    """Each output's name, and that of the draft which holds it."""
    error: str = ""


def perform(work: Work, task: Task, drafts: Path) -> Outcome:
    """Do a task on any thread, process or node. It writes only drafts, so it is safe to repeat."""
    files = []

    def create(name: str) -> BinaryIO:
        draft = f"{os.urandom(8).hex()}.partial"
        files.append((name, draft))
        return (drafts / draft).open("xb")

    try:
        return Outcome(work(task, create), files)
    except EXPECTED as error:
        return Outcome(error=explain(error))
    except Exception as error:
        return Outcome(error=f"{type(error).__name__}: {error}")
