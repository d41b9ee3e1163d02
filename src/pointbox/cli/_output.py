"""A job's output folder, and the journal of what made each file in it.

Workers write drafts. Only this module, in the command's own process, moves them into place. It
records each file before moving it, and trusts a record only while the file matches it. So a kill at
any moment leaves nothing that a rerun takes for finished, or for someone else's.
"""

import json
import os
import shutil
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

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


class Output:
    """An output folder, which no other job can use until this is closed."""

    def __init__(self, folder: Path, overwrite: bool, is_input: Callable[[Path], bool]) -> None:
        self._folder, self._overwrite, self._is_input = folder, overwrite, is_input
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

    def adopt(self, options: str) -> None:
        """Make sure that all results in the folder are of these options."""
        before = self._db.execute("SELECT options FROM job").fetchone()
        if before == (options,):
            return
        for (name,) in self._db.execute("SELECT name FROM files"):
            path = self._folder / os.fsdecode(name)
            if path.exists() and not self._overwrite:
                raise UserError(
                    f"{self._folder} holds the results of {before[0]}. Give -o another folder, or "
                    f"pass --overwrite to delete them."
                )
            self.check(os.fsdecode(name))
        with self._db:
            for (name,) in self._db.execute("SELECT name FROM files"):
                (self._folder / os.fsdecode(name)).unlink(missing_ok=True)
            for table in "job", "tasks", "files":
                self._db.execute(f"DELETE FROM {table}")
            self._db.execute("INSERT INTO job VALUES (?)", [options])

    def check(self, name: str) -> None:
        """Refuse to write where an input is or, unless told to, a file that no job here wrote."""
        path = self._folder / name
        if not os.path.lexists(path):
            return
        if self._is_input(path):
            raise UserError(f"{path} is an input, and would be lost. Give -o another folder.")
        ours = self._db.execute("SELECT 1 FROM files WHERE name = ?", [os.fsencode(name)])
        if not (self._overwrite or ours.fetchone()):
            raise UserError(f"{path} exists. Give -o another folder, or pass --overwrite.")

    def is_done(self, task: Task, stamp: str) -> bool:
        """Whether a task's outputs are all there, made from its inputs as they now are."""
        query = "SELECT source, stamp FROM tasks WHERE name = ?"
        record = self._db.execute(query, [os.fsencode(task.name)]).fetchone()
        if record is None:
            return False
        files, source = self._files(task.name), _source(task)
        if record[0] != source and not self._overwrite and any(p.exists() for p, _ in files):
            raise UserError(
                f"{self._folder / task.name} was made from {os.fsdecode(record[0])}, not from "
                f"{task.source}. Give -o another folder, or pass --overwrite."
            )
        return record == (source, stamp) and all(p.exists() and _stamp(p) == s for p, s in files)

    def _files(self, task: str) -> list[tuple[Path, str]]:
        rows = self._db.execute("SELECT name, stamp FROM files WHERE task = ?", [os.fsencode(task)])
        return [(self._folder / os.fsdecode(name), stamp) for name, stamp in rows]

    def remove(self, task: str) -> None:
        """Delete what an earlier run made for a task."""
        for path, _ in self._files(task):
            self.check(str(path.relative_to(self._folder)))
            path.unlink(missing_ok=True)
        with self._db:
            self._db.execute("DELETE FROM files WHERE task = ?", [os.fsencode(task)])
            self._db.execute("DELETE FROM tasks WHERE name = ?", [os.fsencode(task)])

    def publish(self, task: Task, stamp: str, outcome: Outcome) -> None:
        """Record a task's drafts, and move them into place."""
        key, rows = os.fsencode(task.name), json.dumps(outcome.result.rows)
        with self._db:
            self._db.execute(
                "INSERT INTO tasks VALUES (?,?,?,?)", [key, _source(task), stamp, rows]
            )
            for name, draft in outcome.files:
                self.check(name)
                record = os.fsencode(name), key, _stamp(self.drafts / draft)
                self._db.execute("INSERT INTO files VALUES (?, ?, ?)", record)
        try:
            if "/" in task.name:
                (self._folder / task.name).parent.mkdir(parents=True, exist_ok=True)
            for name, draft in outcome.files:
                os.replace(self.drafts / draft, self._folder / name)
        except OSError:
            self._db.execute("UPDATE tasks SET stamp = '', rows = '[]' WHERE name = ?", [key])
            self._db.commit()
            raise

    def rows(self) -> Iterator[Sequence[object]]:
        """The index table's rows for all results in the folder. Each starts with a file."""
        for (rows,) in self._db.execute("SELECT rows FROM tasks ORDER BY name"):
            yield from (row for row in json.loads(rows) if (self._folder / row[0]).exists())


def _source(task: Task) -> bytes:
    return os.fsencode(os.path.realpath(task.source))


def _stamp(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns}"
