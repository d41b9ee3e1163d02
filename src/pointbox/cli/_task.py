"""What a command over many files does with one of them."""

import os
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import fields
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol

from ..io._replacing import drafting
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

    `describe` records it with the outputs, so its `repr` must show every option that they depend
    on. A new option has a default, so that the journals of earlier releases still match.
    """

    @property
    def formats(self) -> Collection[str]:
        """Those to take from a folder."""

    def task(self, source: Path, relative: str) -> Task:
        """The task for a file, which has the name `relative` within its input folder."""

    def __call__(self, task: Task, create: Create) -> Result:
        """Read the task's files and write its outputs."""


def describe(work: Any) -> str:
    """A `Work` as its `repr` shows it, less the options that have their default."""
    values = {option: getattr(work, option.name) for option in fields(work) if option.repr}
    shown = (f"{each.name}={value!r}" for each, value in values.items() if value != each.default)
    return f"{type(work).__name__}({', '.join(shown)})"


class Outcome(NamedTuple):
    result: Result = Result()
    files: Sequence[tuple[str, str]] = ()
    """Each output's name, and that of the draft which holds it."""
    error: str = ""


def perform(work: Work, task: Task, drafts: Path) -> Outcome:
    """Do a task on any thread, process or node. It writes only drafts, so it is safe to repeat."""
    files = []

    def create(name: str) -> AbstractContextManager[BinaryIO]:
        draft = f"{os.urandom(8).hex()}.partial"
        files.append((name, draft))
        return drafting(drafts / draft)

    try:
        return Outcome(work(task, create), files)
    except EXPECTED as error:
        return Outcome(error=explain(error))
    except Exception as error:
        return Outcome(error=f"{type(error).__name__}: {error}")
