"""A job's output folder, and the journal of what made each file in it.

Workers write drafts. Only this module, in the command's own process, moves them into place. It
records each file before moving it, and trusts a record only while the file matches it. So a kill at
any moment leaves nothing that a rerun takes for finished, or for someone else's. An earlier output
stays until its successor is whole.
"""

import json
import os
import shutil
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from ..io._replacing import flush_folder, move_into_place
from ._errors import UserError
from ._task import Outcome, Task

_SCHEMA = """
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    BEGIN EXCLUSIVE;
    CREATE TABLE IF NOT EXISTS job (options TEXT);
    CREATE TABLE IF NOT EXISTS tasks (name BLOB PRIMARY KEY, source BLOB, stamp TEXT, rows TEXT);
    CREATE TABLE IF NOT EXISTS files (name BLOB PRIMARY KEY, task BLOB, stamp TEXT);
    CREATE INDEX IF NOT EXISTS files_of_task ON files (task);
    COMMIT;
"""
_SUPERSEDED = "superseded"  # as a task's stamp: its outputs are those of other options
_OR = ";"  # in a file's stamp, before that of the file which it is about to replace


class Output:
    """An output folder, which no other job can use until this is closed."""

    def __init__(self, folder: Path, overwrite: bool, is_input: Callable[[Path], bool]) -> None:
        self._folder, self._overwrite, self._is_input = folder, overwrite, is_input
        self._changed: set[Path] = set()  # folders
        if folder.exists() and not folder.is_dir():
            raise UserError(f"{folder} is a file. This job needs a folder after -o.")
        self.drafts = folder.absolute() / ".pointbox" / "drafts"
        self.drafts.parent.mkdir(parents=True, exist_ok=True)
        journal = self.drafts.with_name("journal.sqlite")
        self._db = sqlite3.connect(journal, timeout=0)
        try:
            self._db.executescript(_SCHEMA)
        except sqlite3.Error as error:
            self._db.close()
            if str(error) == "database is locked":
                raise UserError(f"another job is writing to {folder}.") from None
            raise UserError(f"cannot use {journal}: {error}.") from None
        shutil.rmtree(self.drafts, ignore_errors=True)
        self.drafts.mkdir(exist_ok=True)

    def close(self) -> None:
        shutil.rmtree(self.drafts, ignore_errors=True)
        self._db.close()
        for folder in self._changed:
            flush_folder(folder)

    def adopt(self, options: str) -> None:
        """Make sure that results of other options may be replaced, and mark them for it."""
        before = self._db.execute("SELECT options FROM job").fetchone()
        if before == (options,):
            return
        # An index, whose task has no name, is no result by itself.
        for (name,) in self._db.execute("SELECT name FROM files WHERE length(task) > 0"):
            path = self._folder / os.fsdecode(name)
            if path.exists() and not self._overwrite:
                raise UserError(
                    f"{self._folder} holds the results of {before[0]}. Give -o another folder, or "
                    f"pass --overwrite to replace them."
                )
            self.check(os.fsdecode(name))
        with self._db:
            self._db.execute("UPDATE tasks SET stamp = ?, rows = '[]'", [_SUPERSEDED])
            self._db.execute("DELETE FROM job")
            self._db.execute("INSERT INTO job VALUES (?)", [options])

    def check(self, name: str, spare_edits: bool = True) -> None:
        """Refuse to write over an input or, unless told to, a file that is not as a job left it."""
        path = self._folder / name
        if not os.path.lexists(path):
            return
        if self._is_input(path):
            raise UserError(f"{path} is an input, and would be lost. Give -o another folder.")
        if self._overwrite:
            return
        query = "SELECT stamp FROM files WHERE name = ?"
        record = self._db.execute(query, [os.fsencode(name)]).fetchone()
        if record is None:
            raise UserError(f"{path} exists. Give -o another folder, or pass --overwrite.")
        if spare_edits and path.exists() and _stamp(path) not in record[0].split(_OR):
            raise UserError(
                f"{path} has changed since it was written. To make it again, delete it or pass "
                f"--overwrite."
            )

    def is_done(self, task: Task, stamp: str) -> bool:
        """Whether a task's outputs are all there, made from its inputs as they now are."""
        query = "SELECT source, stamp FROM tasks WHERE name = ?"
        record = self._db.execute(query, [os.fsencode(task.name)]).fetchone()
        if record is None or record[1] == _SUPERSEDED:
            return False
        source = _source(task)
        if record[0] != source and not self._overwrite and self.has_outputs(task):
            raise UserError(
                f"{self._folder / task.name} was made from {os.fsdecode(record[0])}, not from "
                f"{task.source}. Give -o another folder, or pass --overwrite."
            )
        files = self._files(task.name).items()
        return record == (source, stamp) and all(_stamp(self._folder / n) == s for n, s in files)

    def has_outputs(self, task: Task) -> bool:
        return any((self._folder / name).exists() for name in self._files(task.name))

    def _files(self, task: str) -> dict[str, str]:
        """The latest stamp of each of a task's outputs."""
        rows = self._db.execute("SELECT name, stamp FROM files WHERE task = ?", [os.fsencode(task)])
        return {os.fsdecode(name): stamp.partition(_OR)[0] for name, stamp in rows}

    def publish(self, task: Task, stamp: str, outcome: Outcome) -> None:
        """Record a task's drafts, move them into place, and delete its other, earlier outputs."""
        key, rows = os.fsencode(task.name), json.dumps(outcome.result.rows)
        drafts, earlier = dict(outcome.files), self._files(task.name)
        for name in drafts | earlier:
            self.check(name)
        with self._db:
            self._db.execute(
                "REPLACE INTO tasks VALUES (?,?,?,?)", [key, _source(task), stamp, rows]
            )
            for name, draft in drafts.items():
                stamps = _stamp(self.drafts / draft), _stamp(self._folder / name)
                record = os.fsencode(name), key, _OR.join(filter(None, stamps))
                self._db.execute("REPLACE INTO files VALUES (?, ?, ?)", record)
            self._delete(earlier.keys() - drafts.keys())
        try:
            folder = self._folder / Path(task.name).parent
            if folder not in self._changed:
                folder.mkdir(parents=True, exist_ok=True)
                self._changed |= {folder, *(self._folder / up for up in Path(task.name).parents)}
            for name, draft in drafts.items():
                move_into_place(self.drafts / draft, self._folder / name)
        except OSError:
            self._db.execute("UPDATE tasks SET stamp = '', rows = '[]' WHERE name = ?", [key])
            self._db.commit()
            raise

    def delete_superseded(self) -> None:
        """Delete the results of other options that no new result has replaced."""
        query = "SELECT name FROM tasks WHERE stamp = ?"
        for (task,) in self._db.execute(query, [_SUPERSEDED]).fetchall():
            names = self._files(os.fsdecode(task))
            for name in names:
                self.check(name)
            with self._db:
                self._delete(names)
                self._db.execute("DELETE FROM tasks WHERE name = ?", [task])

    def _delete(self, names: Iterable[str]) -> None:
        for name in names:
            (self._folder / name).unlink(missing_ok=True)
            self._db.execute("DELETE FROM files WHERE name = ?", [os.fsencode(name)])

    def rows(self) -> Iterator[Sequence[object]]:
        """The index table's rows for all results in the folder. Each starts with a file."""
        for (rows,) in self._db.execute("SELECT rows FROM tasks ORDER BY name"):
            yield from (row for row in json.loads(rows) if (self._folder / row[0]).exists())


def _source(task: Task) -> bytes:
    return os.fsencode(os.path.realpath(task.source))


def _stamp(path: Path) -> str:
    """A file's size and time, or "" if there is none."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"
