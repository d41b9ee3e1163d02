"""The threads that CPU kernels run on."""

import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from queue import SimpleQueue

import numpy as np

from ..._core import checks
from ..._core.operator import Array

# The work, in nanoseconds, that earns a call one more thread. Waking a thread and passing it the
# GIL takes some 50 microseconds: less than this slows small calls, and more leaves cores idle.
_GRAIN = 150_000
# The bytes of a fresh result that one job should write. Threads that first touch the same huge page
# each wait for it to be zeroed; longer jobs share fewer pages, but balance the threads less well.
_STRETCH = 4 << 20
_MAX_THREADS = 1024

_chosen: int | None = None


def set_num_threads(n: int) -> None:
    """Set the most threads that one call uses on a CPU, for the whole process.

    Results do not depend on the number.

    Args:
        n: From 1 to 1,024. The calling thread counts as one.

    Examples:
        >>> before = get_num_threads()
        >>> set_num_threads(3)
        >>> get_num_threads()
        3
        >>> set_num_threads(before)
    """
    global _chosen
    n = checks.integer("n", n, 1)
    if n > _MAX_THREADS:
        raise ValueError(f"`n` must be at most {_MAX_THREADS}, got {n}.")
    _chosen = n


def get_num_threads() -> int:
    """The most threads that one call uses on a CPU.

    Until `set_num_threads` is called, that is the number of cores this process may run on, or its
    container's CPU quota or ``OMP_NUM_THREADS`` if one of those is lower. In a worker of a PyTorch
    data loader it is 1.
    """
    if _chosen is not None:
        return _chosen
    worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    if worker_info and worker_info():
        return 1
    cores = _cores(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None)
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, (limit.isdecimal() and int(limit)) or _MAX_THREADS)


@cache
def _cores(affinity: int | None) -> int:
    """The cores to be had. This reads files, so it is asked again only if `affinity` changes."""
    from loky import cpu_count  # slow to import, for the calls that need no thread

    return int(cpu_count())


def threads_for(jobs: int, nanoseconds: float) -> int:
    """How many threads to give `jobs` jobs that would take one thread about this long."""
    useful = min(jobs, int(nanoseconds // _GRAIN))
    return min(useful, get_num_threads()) if useful > 1 else 1


def rows_per_job(rows: int, result: Array, threads: int) -> int:
    """How many of a result's `rows` one job should write. Each thread gets several jobs."""
    return max(1, min(int(_STRETCH * rows // result.nbytes), rows // (4 * threads)))


def spread(work: Callable[[Array], object], threads: int) -> None:
    """Call ``work(counter)`` here and on up to ``threads - 1`` other threads.

    The calls share the counter, and each draws job numbers from it until none is left. So a thread
    that is slow to start, or busy with another caller's work, holds nobody up.
    """
    counter = np.zeros(1, np.int64)
    if threads <= 1:
        work(counter)
        return
    shares = [_Share(work, counter) for _ in range(threads - 1)]
    _pool.offer(shares)
    try:
        work(counter)
    finally:
        for share in shares:
            share.close()
    for share in shares:
        if share.error:
            raise share.error


class _Share:
    """An offer to join in some work, which stands until the caller closes it."""

    def __init__(self, work: Callable[[Array], object], counter: Array) -> None:
        self._work, self._counter = work, counter
        self._claim = threading.Lock()
        self.error: Exception | None = None

    def run(self) -> None:
        if self._claim.acquire(blocking=False):
            try:
                self._work(self._counter)
            except Exception as error:
                self.error = error
            finally:
                self._claim.release()

    def close(self) -> None:
        """Wait for the thread that took the offer, if one did."""
        self._claim.acquire()
        del self._work  # a queued offer must not keep the call's arrays alive


class _Pool:
    """Sleeping threads, started when first needed."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget the threads, as a forked child must: it inherits none of them."""
        self._offers: SimpleQueue[_Share] = SimpleQueue()
        self._growing = threading.Lock()
        self._size = 0

    def offer(self, shares: list[_Share]) -> None:
        with self._growing:
            while self._size < len(shares):
                threading.Thread(target=self._serve, name="pointbox", daemon=True).start()
                self._size += 1
        for share in shares:
            self._offers.put(share)

    def _serve(self) -> None:
        while True:
            self._offers.get().run()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)
