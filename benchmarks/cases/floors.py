"""What no call can beat. Every other case also records the time to write its result."""

import numpy as np

from ..case import Case, Trial
from ..devices import Device


def _nothing() -> None:
    pass


def _empty_launch(device: Device) -> Trial:
    if device.name == "cpu":
        import numba

        return Trial(numba.njit(_nothing))
    import triton

    kernel = triton.jit(_nothing)

    def launch() -> None:
        kernel[(1,)]()

    return Trial(launch)


def _write(device: Device) -> Trial:
    array = device.put(np.zeros(25_000_000, np.float32))
    return Trial(lambda: device.fill(array))


CASES = {
    "floors": [
        Case("empty_launch", "a Triton or Numba kernel that does nothing", _empty_launch),
        Case("write_100mb", "allocating and writing 100 MB", _write),
    ]
}
