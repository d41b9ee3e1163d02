"""What a job tells its user: a bar on a terminal, notices, failures and a summary."""

import sys
import time
from collections.abc import Iterable, Iterator, Sequence, Sized
from pathlib import Path
from threading import RLock
from typing import Any, TypeVar

from tqdm import tqdm

tqdm.set_lock(RLock())  # its own is a semaphore between processes, which a killed job would leak


_Item = TypeVar("_Item")


def frame_bar(frames: Iterable[_Item]) -> Iterator[_Item]:
    """The frames, with a bar on a terminal."""
    with tqdm(frames, unit="frame", leave=False, disable=None) as bar:
        yield from bar


def notice(text: str) -> None:
    print(f"notice: {text}", file=sys.stderr)


def count_frames(some: Sequence[str], frames: Sized) -> str:
    names = ", ".join(some[:3]) + ", ..." * (len(some) > 3)
    return f"{len(some):,} of {len(frames):,} frames ({names})"


class Progress:
    """Counts a job's files. All but the summary goes to standard error."""

    def __init__(self) -> None:
        self.done = self.skipped = self.failed = 0
        self._began = time.monotonic()
        self._bar: tqdm[Any] = tqdm(disable=True)

    def start(self, total: int) -> None:
        self._bar = tqdm(total=total, unit="file", leave=False, disable=None)

    def succeed(self, source: Path, notice: str) -> None:
        self.done += 1
        if notice:
            self._say("notice", source, notice)
        self._bar.update()

    def fail(self, source: Path, cause: str) -> None:
        self.failed += 1
        self._say("failed", source, cause)
        self._bar.update()

    def summarise(self, output: Path) -> None:
        self._bar.close()
        counts = f"{self.done:,} file{'s' * (self.done != 1)} done"
        counts += f", {self.skipped:,} done before" * bool(self.skipped)
        counts += f", {self.failed:,} failed" * bool(self.failed)
        where = f" Results: {output}" * bool(self.done or self.skipped)
        print(f"{counts}, in {time.monotonic() - self._began:,.1f} s.{where}", flush=True)

    def _say(self, kind: str, source: Path, text: str) -> None:
        tqdm.write(f"{kind}: {source}: {text.removeprefix(f'{source}: ')}", sys.stderr)
