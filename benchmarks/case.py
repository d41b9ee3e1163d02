"""What a case is, and how it is measured."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from typing import Any, NamedTuple, TypeAlias

from .devices import Array, Device, Gpu, Work

Row: TypeAlias = dict[str, Any]

FILL = "fill"
"""Names the time to write the result, where a target is set against that."""
FASTEST = "fastest"
"""Names whichever peer is the fastest."""
_SINGLE_RUN_MS = 1000  # a peer whose first run takes this long gets no second
_loaded: set[object] = set()  # unless it is that operator's first ever, which also loads its code


class Target(NamedTuple):
    """The peer's time over pointbox's: the least that is acceptable, and the aim."""

    floor: float
    goal: float | None = None
    against: str | None = None
    """A peer's name, `FASTEST` or `FILL`. By default the device's first peer."""


HOSTILE = Target(0.5)


class Skip(Exception):
    """A peer is not run on this input, or a case is not run at all. The message says why."""


def affordable(work: float, limit: float) -> None:
    """Skip a peer whose work is past the limit at which a run takes a few seconds."""
    if work > limit:
        raise Skip("a run would take many seconds")


class Peer(NamedTuple):
    """Another library's call, with its inputs already in that library's layout."""

    modes: Sequence[Work]
    """Ways to get the same answer. The fastest is timed."""
    read: Callable[[Any], Any] = lambda answer: answer
    """Brings the answer into pointbox's layout, untimed."""
    compiles: bool = False
    """Whether its first run includes a compile, and so can never serve as its time."""
    weighed: bool = False
    """Whether to record its peak memory on a GPU too."""


class Trial(NamedTuple):
    """One call on one input, and the peers that give the same answer."""

    ours: Work
    differs: Callable[[Any, Any], float] = lambda ours, theirs: share(ours != theirs)
    """The share of a peer's answer that differs from ours."""
    tolerance: float = 0
    """The share that the peers' documented inexactness explains."""
    gpu: Mapping[str, Callable[[], Peer]] = {}
    """By package name. Each imports its package, so that a missing one fails alone."""
    cpu: Mapping[str, Callable[[], Peer]] = {}


class Options(NamedTuple):
    seconds: float
    """How long each side is timed."""
    profile: bool = False


@dataclass(frozen=True)
class Case:
    name: str
    work: str
    trial: Callable[[Device], Trial]
    gpu: Target | None = None
    cpu: Target | None = None
    devices: Sequence[str] = field(default=("gpu", "cpu"), kw_only=True)
    base: str | None = field(default=None, kw_only=True)
    """The case that this one is a larger version of."""

    def measure(self, device: Device, options: Options) -> Row:
        trial = self.trial(device)
        answer = trial.ours()
        peers = getattr(trial, device.name)
        row: Row = {"peers": {}, "peak_mb": device.peak_bytes(trial.ours) / 1e6}
        timed: list[tuple[Row, Work]] = [(row, trial.ours)]
        for name, prepare in peers.items():
            row["peers"][name], work = _check_peer(name, prepare, trial, answer, device)
            if work:
                timed.append((row["peers"][name], work))
        times = device.medians_ms([work for _, work in timed], options.seconds)
        for (side, _), ms in zip(timed, times, strict=True):
            side["ms"] = ms
        if answer is not None:
            largest = max(answer, key=lambda a: a.nbytes) if isinstance(answer, tuple) else answer
            device.fill(largest)
            (row["fill_ms"],) = device.medians_ms(
                [lambda: device.fill(largest)], options.seconds / 10
            )
        if target := getattr(self, device.name):
            row |= target._replace(against=target.against or next(iter(peers)))._asdict()
        if self.base:
            row["base"] = self.base
        if options.profile and isinstance(device, Gpu):
            row["kernels"] = device.kernels(trial.ours)
        return row


def _check_peer(
    name: str, prepare: Callable[[], Peer], trial: Trial, ours: Any, device: Device
) -> tuple[Row, Work | None]:
    """A peer's part of the row, and its fastest mode if that remains to be timed."""
    try:
        peer = prepare()
        runs = ((*device.once(mode), mode) for mode in peer.modes)
        answer, ms, fastest = min(runs, key=lambda run: run[1])
        differs = trial.differs(ours, peer.read(answer))
        if differs > trial.tolerance:
            return {"note": f"disagrees on {differs:.1%} of the answer", "disagrees": True}, None
        again = peer.compiles or ms < _SINGLE_RUN_MS or prepare.__code__ not in _loaded
        _loaded.add(prepare.__code__)
        row = {"ms": ms, "differs": differs, "version": version(name)}
        if peer.weighed and isinstance(device, Gpu):
            row["peak_mb"] = device.peak_bytes(fastest) / 1e6
        return row, fastest if again else None
    except ModuleNotFoundError:
        return {"note": "not installed"}, None
    except Skip as reason:
        return {"note": f"skipped: {reason}"}, None
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # a Rust panic is no Exception
        return {"note": f"failed: {describe(error)}"}, None


@cache
def version(package: str) -> str:
    module = sys.modules.get(package.replace("-", "_"))
    return str(getattr(module, "__version__", None) or metadata.version(package))


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0][:160]


def share(wrong: Array) -> float:
    """The share of a boolean array that is true, counted on the array's own device."""
    return int(wrong.sum()) / len(wrong.reshape(-1))
