"""Where a case runs: how arrays get there, and how time and memory are read."""

import os
import platform
import statistics
import time
import tracemalloc
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np

import pointbox

Array: TypeAlias = Any
Work: TypeAlias = Callable[[], Any]

_TURNS = 10


class Device(ABC):
    name: str
    hardware: str
    threads: int | None = None

    @abstractmethod
    def put(self, array: Array) -> Array:
        """A contiguous copy of a NumPy array, on this device."""

    @abstractmethod
    def wait(self) -> None:
        """Return when all work has ended."""

    @abstractmethod
    def fill(self, array: Array) -> Array:
        """Allocate an array like this one, and write all of it."""

    @abstractmethod
    def peak_bytes(self, work: Work) -> int:
        """The most memory that the work holds at once, with its result and without its inputs."""

    def once(self, work: Work) -> tuple[Any, float]:
        """The work's result, and its wall time in milliseconds."""
        self.wait()
        start = time.perf_counter()
        result = work()
        self.wait()
        return result, (time.perf_counter() - start) * 1e3

    def medians_ms(self, works: Sequence[Work], seconds: float) -> list[float]:
        """Each work's median over as many runs as begin within `seconds`, and at least one.

        They take turns, so that a change in the host's speed affects all alike.
        """
        times: list[list[float]] = [[] for _ in works]
        for turn in range(1, _TURNS + 1):
            for work, taken in zip(works, times, strict=True):
                left = 1e3 * seconds * turn / _TURNS - sum(taken)
                while not taken or left > 0:
                    taken.append(self.once(work)[1])
                    left -= taken[-1]
        return [statistics.median(taken) for taken in times]


class Cpu(Device):
    name = "cpu"

    def __init__(self) -> None:
        from cpuinfo import get_cpu_info

        self.hardware = get_cpu_info().get("brand_raw", platform.machine())
        self.threads = pointbox.get_num_threads()
        os.environ["RAYON_NUM_THREADS"] = str(self.threads)  # powerboxes' thread pool

    def put(self, array: Array) -> Array:
        return np.array(array, order="C")

    def wait(self) -> None:
        """A call on a CPU has ended when it returns."""

    def fill(self, array: Array) -> Array:
        return np.ones_like(array)

    def peak_bytes(self, work: Work) -> int:
        tracemalloc.start()  # sees the allocations of both NumPy and Numba
        try:
            work()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()


class Gpu(Device):
    name = "gpu"

    def __init__(self) -> None:
        import torch

        self._torch = torch
        self.hardware = torch.cuda.get_device_name()

    def put(self, array: Array) -> Array:
        return self._torch.tensor(np.ascontiguousarray(array), device="cuda")

    def wait(self) -> None:
        self._torch.cuda.synchronize()

    def fill(self, array: Array) -> Array:
        return self._torch.ones_like(array)

    def peak_bytes(self, work: Work) -> int:
        cuda = self._torch.cuda
        cuda.reset_peak_memory_stats()
        before = cuda.memory_allocated()
        work()
        return cuda.max_memory_allocated() - before

    def kernels(self, work: Work, runs: int = 3) -> list[tuple[str, float, float]]:
        """Each kernel's name, launches and microseconds in one run, the longest first."""
        profiler = self._torch.profiler
        with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as profile:
            for _ in range(runs):
                self.once(work)
        events = [event for event in profile.key_averages() if event.self_device_time_total]
        events.sort(key=lambda event: -event.self_device_time_total)
        return [(e.key, e.count / runs, e.self_device_time_total / runs) for e in events]


def at_hand() -> list[str]:
    """The names of this machine's devices."""
    try:
        import torch
    except ImportError:
        return ["cpu"]
    return ["gpu", "cpu"] if torch.cuda.is_available() else ["cpu"]


@cache
def by_name(name: str) -> Device:
    return Gpu() if name == "gpu" else Cpu()


def to_numpy(array: Array) -> Array:
    return array if isinstance(array, np.ndarray) else array.numpy(force=True)
