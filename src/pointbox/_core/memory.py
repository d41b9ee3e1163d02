"""Refuses results that main memory cannot hold."""

import math
import os

# An operating system may grant any allocation and end the process once it is written to. Windows,
# which has no `sysconf`, refuses at once.
_INSTALLED = (
    os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf
)


def check_fits(operator: str, shape: tuple[int, ...], itemsize: int) -> None:
    """Raise MemoryError if an array of this shape is larger than the machine's memory."""
    size = math.prod(shape) * itemsize
    if size > _INSTALLED:
        raise MemoryError(
            f"The result of {operator}, of shape {tuple(shape)}, needs {size / 1e9:,.1f} GB and "
            f"this machine has {_INSTALLED / 1e9:,.1f} GB. Split the input into smaller calls."
        )
