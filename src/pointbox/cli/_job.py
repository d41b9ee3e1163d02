"""Runs a command over many files: plans it, shares out the tasks and collects their outputs."""

import argparse
import sqlite3
from collections.abc import Collection, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path

from ..io._files import split_name
from ..io._replacing import drafting, replacing
from ..io._table import write_rows
from . import _ray, _workers
from ._device import open_device
from ._errors import EXPECTED, UserError, explain
from ._inputs import INDEX
from ._named_output import check_output, recording
from ._options import add_overwrite_option
from ._output import Output
from ._plan import Plan
from ._progress import Progress
from ._task import Outcome, Task, Work, describe

_INDEXING = Task("", Path())  # the journal's name for writing it, which no input's task has


def add_job_options(parser: argparse.ArgumentParser, inputs: str, output: str) -> None:
    """Add what `run_job` reads."""
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="INPUT", help=f"{inputs}, or folders of them")
    add("-o", "--output", type=Path, required=True, help=output)
    add_overwrite_option(parser, ", and the output folder's results of other options")
    add("--device", default="cpu", help="cpu (the default), or a PyTorch device such as cuda")
    add(
        "--ray",
        nargs="?",
        const=_ray.LOCAL,
        metavar="ADDRESS",
        help="run on the Ray cluster at this address or, without one, on a new local Ray",
    )


def run_one(work: Work, arguments: argparse.Namespace, formats: Collection[str]) -> bool:
    """Do the work if the output is named like a file of one of these formats. Says if it was."""
    (source, *others), output = arguments.inputs, arguments.output
    ending = split_name(output.name, formats)[1]
    if not ending or output.is_dir():
        return False
    if others or source.is_dir() or arguments.ray:
        raise UserError(f"-o {output} names a file. Several inputs, or --ray, need a folder.")
    if arguments.format not in (None, ending):
        raise UserError(f"-o {output} does not end in .{arguments.format}, as --format asks.")
    open_device(arguments.device)
    progress, task = Progress(), work.task(source, source.name)._replace(name=output.name)
    check_output(output, arguments.overwrite, [source, *task.companions])
    output.parent.mkdir(parents=True, exist_ok=True)
    with recording(output), replacing(output) as file:
        result = _workers.interruptibly(lambda: work(task, lambda _: nullcontext(file)))
    progress.succeed(source, result.notice)
    progress.summarise(output)
    return True


def run_job(work: Work, arguments: argparse.Namespace, index: Sequence[str] = ()) -> None:
    """Do the work for each input that needs it. With `index`, write a table of those columns."""
    if arguments.ray:
        _ray.check_ray(arguments.ray, arguments.device)
    else:
        open_device(arguments.device)
    progress = Progress()
    try:
        with closing(Plan(work, arguments.inputs, arguments.output, progress.fail)) as plan:
            if next(iter(plan), None):
                with closing(
                    Output(arguments.output, arguments.overwrite, plan.is_input)
                ) as output:
                    _Job(work, arguments, plan, output, progress).run(index)
    except KeyboardInterrupt:
        progress.summarise(arguments.output)
        print("Interrupted. The same command finishes the rest.")
        raise
    except BrokenExecutor:
        progress.summarise(arguments.output)
        raise UserError(
            "a worker was killed, perhaps for want of memory. The same command finishes the rest, "
            "and OMP_NUM_THREADS lowers the number of workers."
        ) from None
    except sqlite3.OperationalError as error:  # a full disk
        raise UserError(f"cannot keep the job's journal: {error}.") from None
    progress.summarise(arguments.output)
    if progress.failed:
        raise UserError(f"{progress.failed:,} of the files failed, as listed above.")


class _Job:
    def __init__(
        self,
        work: Work,
        arguments: argparse.Namespace,
        plan: Plan,
        output: Output,
        progress: Progress,
    ) -> None:
        self._work, self._plan, self._output, self._progress = work, plan, output, progress
        self._address, self._device = arguments.ray, arguments.device

    def run(self, index: Sequence[str]) -> None:
        count, seconds = self._skip_finished(index)
        if count:
            with self._open_workers(count, seconds) as workers:
                self._progress.start(count)
                self._share_out(workers)
        if index:
            self._write_index(index)
        if not self._progress.failed:
            self._output.delete_superseded()

    def _skip_finished(self, index: Sequence[str]) -> tuple[int, float]:
        """Check all outputs before any work. Gives the tasks left, and their seconds in Python."""
        if index:
            self._output.check(INDEX)
        else:
            for task, _ in self._plan:
                self._output.check(task.name, spare_edits=False)  # an edit fails only its own task
        self._output.adopt(describe(self._work))
        count, seconds = 0, 0.0
        for task, stamp in self._plan:
            if self._output.is_done(task, stamp):
                self._plan.skip(task)
                self._progress.skipped += 1
            else:
                count, seconds = count + 1, seconds + _workers.seconds_in_python(task)
        return count, seconds

    def _open_workers(self, count: int, seconds: float) -> AbstractContextManager[_workers.Workers]:
        if self._address:
            return _ray.ray_workers(self._address, self._device)
        slow = count > 1 and seconds > _workers.WORTH_PROCESSES_S
        return _workers.local_workers(processes=slow and self._device == "cpu")

    def _share_out(self, workers: _workers.Workers) -> None:
        def start(item: tuple[Task, str]) -> Future[Outcome]:
            task, _ = item
            if self._address:  # a node has another working directory
                companions = [path.absolute() for path in task.companions]
                task = Task(task.name, task.source.absolute(), companions)
            return workers.submit(self._work, task, self._output.drafts)

        for (task, stamp), future in _workers.as_finished(start, self._plan, workers.room):
            if error := self._collect(task, stamp, future):
                error = error.removeprefix(f"{task.source.absolute()}: ")
                kept = " Its earlier output is kept." * self._output.has_outputs(task)
                self._progress.fail(task.source, error + kept)

    def _collect(self, task: Task, stamp: str, future: Future[Outcome]) -> str:
        """Publish a finished task's outputs, or give the cause of its failure."""
        if lost := future.exception():
            if isinstance(lost, BrokenExecutor):
                raise lost
            return f"its worker failed: {str(lost).strip().splitlines()[-1]}"
        outcome = future.result()
        if not outcome.error:
            try:
                self._output.publish(task, stamp, outcome)
            except EXPECTED as error:
                return explain(error)
            self._progress.succeed(task.source, outcome.result.notice)
        return outcome.error

    def _write_index(self, columns: Sequence[str]) -> None:
        with drafting(self._output.drafts / INDEX) as file:
            write_rows(file, [columns])
            write_rows(file, self._output.rows())
        self._output.publish(_INDEXING, "", Outcome(files=[(INDEX, INDEX)]))
