"""Runs tasks on this machine's threads or processes."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue
from typing import NamedTuple, TypeVar

from .. import get_num_threads, set_num_threads
from ._task import Outcome, Task, perform

_Item = TypeVar("_Item")
# Rough costs of the work that holds the GIL: parsing, and each file's bookkeeping.
_PARSED_BYTES_PER_S, _SECONDS_PER_FILE = 20e6, 0.002
_WINDOWS_WORKERS = 61  # the most processes that its pool takes
WORTH_PROCESSES_S = 3
"""The seconds of such work for which it pays to start processes, each of which loads Numba."""


class Workers(NamedTuple):
    submit: Callable[..., "Future[Outcome]"]
    """Starts `perform` with these arguments."""
    room: int
    """How many tasks to have under way, so that no worker waits for its next."""


def seconds_in_python(task: Task) -> float:
    """Roughly how long a task keeps other threads from running."""
    parsed = [
        p for p in (task.source, *task.companions) if p.suffix.lower() not in (".bin", ".npy")
    ]
    return _SECONDS_PER_FILE + sum(path.stat().st_size for path in parsed) / _PARSED_BYTES_PER_S


@contextmanager
def local_workers(processes: bool) -> Iterator[Workers]:
    """One worker more than there are cores, so that one can read while the others compute."""
    count = get_num_threads() + 1
    pool: Executor
    if processes and count > 2:
        count = min(count, _WINDOWS_WORKERS) if sys.platform == "win32" else count
        pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _prepare_process)
    else:
        pool = ThreadPoolExecutor(count)
    with _closing(pool):
        yield Workers(lambda *arguments: pool.submit(perform, *arguments), 2 * count)


def interruptibly(work: Callable[[], _Item]) -> _Item:
    """Do some work on another thread, since one that is within a kernel does not hear Ctrl-C."""
    with _closing(ThreadPoolExecutor(1)) as pool:
        return pool.submit(work).result()


@contextmanager
def _closing(pool: Executor) -> Iterator[Executor]:
    """On Ctrl-C a pool's processes are killed. Its threads cannot be, and are left to run."""
    others, wait = set(multiprocessing.active_children()), True
    try:
        yield pool
    except KeyboardInterrupt:
        for process in set(multiprocessing.active_children()) - others:
            process.kill()
        wait = isinstance(pool, ProcessPoolExecutor)
        raise
    finally:
        pool.shutdown(wait, cancel_futures=True)


def leave_threads(status: int) -> None:
    """End the process now if Python would wait for a thread at its exit."""
    if any(not thread.daemon for thread in threading.enumerate()[1:]):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def _prepare_process() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C does
    set_num_threads(1)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def as_finished(
    start: Callable[[_Item], "Future[Outcome]"], items: Iterable[_Item], room: int
) -> Iterator[tuple[_Item, "Future[Outcome]"]]:
    """Start each item, with at most `room` under way, and give them as they finish."""
    finished: SimpleQueue[Future[Outcome]] = SimpleQueue()
    running: dict[Future[Outcome], _Item] = {}
    for item in items:
        future = start(item)
        running[future] = item
        future.add_done_callback(finished.put)
        if len(running) == room:
            future = finished.get()
            yield running.pop(future), future
    while running:
        future = finished.get()
        yield running.pop(future), future
