"""A job's tasks. They are kept on disk, so that memory does not grow with their number."""

import os
import pickle
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ._errors import EXPECTED, UserError, explain
from ._inputs import is_index, walk
from ._task import NoTask, Task, Work


class Plan:
    """The tasks for some files and folders. `fail` is told of each file that can have none."""

    def __init__(
        self, work: Work, inputs: Sequence[Path], output: Path, fail: Callable[[Path, str], None]
    ) -> None:
        self._db = sqlite3.connect("")  # a temporary file
        self._db.executescript("""
            CREATE TABLE tasks (name BLOB PRIMARY KEY, task, stamp, done) WITHOUT ROWID;
            CREATE TABLE inputs (identity TEXT PRIMARY KEY) WITHOUT ROWID;
        """)
        for source, relative in _sources(work, inputs, output, fail):
            try:
                stamp = self._note(source)
                if is_index(source):
                    continue
                task = work.task(source, relative)
                stamp += "".join(map(self._note, task.companions))
            except NoTask:
                continue
            except EXPECTED as error:
                fail(source, explain(error))
            else:
                self._add(task, stamp)

    def _note(self, path: Path) -> str:
        """Record an input, and give a text that changes when the file does."""
        status = path.stat()
        self._db.execute("INSERT OR IGNORE INTO inputs VALUES (?)", [_identity(status)])
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns};"

    def _add(self, task: Task, stamp: str) -> None:
        name = os.fsencode(task.name)
        try:
            self._db.execute(
                "INSERT INTO tasks VALUES (?, ?, ?, 0)", [name, pickle.dumps(task), stamp]
            )
        except sqlite3.IntegrityError:
            (other,) = self._db.execute("SELECT task FROM tasks WHERE name = ?", [name]).fetchone()
            first = pickle.loads(other).source
            if not first.samefile(task.source):
                raise UserError(
                    f"{first} and {task.source} would share the output {task.name}. Give a folder "
                    f"that keeps them apart, or process them into two output folders."
                ) from None

    def __iter__(self) -> Iterator[tuple[Task, str]]:
        """The tasks that are not done, by name, each with the stamp of its input files."""
        for task, stamp in self._db.execute("SELECT task, stamp FROM tasks WHERE NOT done"):
            yield pickle.loads(task), stamp

    def skip(self, task: Task) -> None:
        self._db.execute("UPDATE tasks SET done = 1 WHERE name = ?", [os.fsencode(task.name)])

    def is_input(self, path: Path) -> bool:
        """Whether a path leads to a file that the job reads, under any name."""
        query = "SELECT 1 FROM inputs WHERE identity = ?"
        return path.exists() and bool(self._db.execute(query, [_identity(path.stat())]).fetchone())

    def close(self) -> None:
        self._db.close()


def _identity(status: os.stat_result) -> str:
    return f"{status.st_dev}:{status.st_ino}"


def _sources(
    work: Work, inputs: Sequence[Path], output: Path, fail: Callable[[Path, str], None]
) -> Iterator[tuple[Path, str]]:
    """Each input file, with its name within the folder that it was found in."""
    avoid = os.path.realpath(output)
    for path in inputs:
        if not os.path.isdir(path):
            yield path, path.name
            continue
        if os.path.realpath(path) == avoid:
            raise UserError(f"{output} is an input folder. Give -o another.")
        source = None
        for source in walk(path, work.formats, [avoid], fail):
            yield source, source.relative_to(path).as_posix()
        if source is None:
            endings = ", ".join(f".{ending}" for ending in work.formats)
            raise UserError(f"{path} holds no file that ends in {endings}.")
