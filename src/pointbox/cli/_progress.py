"""What a job tells its user: a bar on a terminal, notices, failures and a summary."""

import sys
import time
from datetime import timedelta
from pathlib import Path

_BAR = 24  # characters
_REDRAW_S = 0.1
_CLEAR_LINE = "\r\x1b[K"


class Progress:
    """Counts a job's files. All but the summary goes to standard error."""

    def __init__(self) -> None:
        self.done = self.skipped = self.failed = 0
        self._began = self._working_since = time.monotonic()
        self._total = self._ended = 0
        self._drawn = 0.0
        self._terminal = sys.stderr.isatty()

    def start(self, total: int) -> None:
        self._total, self._working_since = total, time.monotonic()
        self._draw()

    def succeed(self, source: Path, notice: str) -> None:
        self.done += 1
        if notice:
            self._say("notice", source, notice)
        self._advance()

    def fail(self, source: Path, cause: str) -> None:
        self.failed += 1
        self._say("failed", source, cause)
        self._advance()

    def summarise(self, output: Path) -> None:
        self._clear()
        counts = f"{self.done:,} file{'s' * (self.done != 1)} done"
        counts += f", {self.skipped:,} done before" * bool(self.skipped)
        counts += f", {self.failed:,} failed" * bool(self.failed)
        where = f" Results: {output}" * bool(self.done or self.skipped)
        print(f"{counts}, in {time.monotonic() - self._began:,.1f} s.{where}", flush=True)

    def _say(self, kind: str, source: Path, text: str) -> None:
        self._clear()
        print(f"{kind}: {source}: {text.removeprefix(f'{source}: ')}", file=sys.stderr)

    def _clear(self) -> None:
        if self._drawn:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)
            self._drawn = 0.0

    def _advance(self) -> None:
        if self._total:
            self._ended += 1
            self._draw()

    def _draw(self) -> None:
        now = time.monotonic()
        if not self._terminal or now < self._drawn + _REDRAW_S:
            return
        ended, total, self._drawn = self._ended, self._total, now
        line = f"[{'#' * (_BAR * ended // total):<{_BAR}}] {ended:,}/{total:,}"
        if ended:
            each = max(now - self._working_since, 1e-3) / ended
            line += f", {1 / each:,.1f}/s, {timedelta(seconds=round(each * (total - ended)))} left"
        print(_CLEAR_LINE + line, end="", file=sys.stderr, flush=True)
