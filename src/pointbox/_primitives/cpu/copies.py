"""A transposing copy. A job is a few rows, which stay in the cache while their columns are read."""

from ..._core.operator import Array
from ..._runtime.cpu import simd
from ..._runtime.cpu.jit import kernel, unsigned
from ..._runtime.cpu.threads import spread, threads_for

_ROWS = 64  # of one job


def transpose(rows: Array, columns: Array) -> None:
    """Copy ``(B, N, C)`` into ``(B, C, N)``. Both are contiguous."""
    jobs = len(rows) * -(-rows.shape[1] // _ROWS)
    spread(lambda counter: _transpose(counter, rows, columns), threads_for(jobs, rows.size))


@kernel
def _transpose(counter: Array, rows: Array, columns: Array) -> None:
    batch, size, channels = rows.shape
    while True:
        b, job = divmod(simd.next_job(counter), -(-size // _ROWS))
        if b >= batch:
            return
        top, end = job * _ROWS, min((job + 1) * _ROWS, size)
        for channel in range(unsigned(channels)):
            for row in range(unsigned(top), unsigned(end)):
                columns[b, channel, row] = rows[b, row, channel]
