"""Adds up the time that a model spends in some of its functions, forward and backward."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any

import torch

_MOST_MARKS = 500  # several times what a step of PointRCNN sets
_STALL_CYCLES = 3_000_000  # about 2 ms, longer than any one call takes the host


class Stopwatch:
    """On a GPU it puts events in the stream, so the host runs ahead as it does untimed."""

    def __init__(self, on_gpu: bool) -> None:
        self._on_gpu, self._stalls = on_gpu, False
        self._spans: list[tuple[str, list[Any]]] | None = None

    def wrap(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """The function, timed under `name` while the stopwatch runs."""

        @wraps(function)
        def timed(*arguments: Any, **options: Any) -> Any:
            if self._spans is None:
                return function(*arguments, **options)
            if self._stalls:
                torch.cuda._sleep(_STALL_CYCLES)
            first_node, start = torch.autograd._get_sequence_nr(), self._now()
            result = function(*arguments, **options)
            self._spans.append((name, [start, self._now()]))
            if getattr(result, "grad_fn", None):
                self._time_backward(name, result.grad_fn, first_node)
            return result

        return timed

    def _time_backward(self, name: str, last: Any, first_node: int) -> None:
        """Autograd runs the nodes of one call together, from the newest to the oldest."""
        nodes = [last]
        for node in nodes:
            nodes += [
                parent
                for parent, _ in node.next_functions
                if parent and first_node <= parent._sequence_nr() < node._sequence_nr()
            ]
        marks: list[Any] = []
        self._spans.append((f"{name}, backward", marks))
        last.register_prehook(lambda _: marks.append(self._now()))
        oldest = min(nodes, key=lambda node: node._sequence_nr())
        oldest.register_hook(lambda *_: marks.append(self._now()))

    def _now(self) -> Any:
        if self._on_gpu:
            return self._stream.record_event(self._events.pop())
        return time.perf_counter() * 1e3

    @contextmanager
    def running(self, stalls: bool = False) -> Iterator[dict[str, float]]:
        """Gives the milliseconds under each name, filled in as the block ends.

        With `stalls`, the GPU waits before each forward call until the host has queued all of it.
        That leaves the host's time out.
        """
        totals: dict[str, float] = {}
        self._spans, self._stalls = [], stalls and self._on_gpu
        if self._on_gpu:  # finding the stream and making an event each take as long as a launch
            self._stream = torch.cuda.current_stream()
            make = partial(torch.cuda.Event, enable_timing=True)
            self._events = [self._stream.record_event(make()) for _ in range(_MOST_MARKS)]
        yield totals
        if self._on_gpu:
            torch.cuda.synchronize()
        for name, (start, end) in (span for span in self._spans if span[1]):
            ms = start.elapsed_time(end) if self._on_gpu else end - start
            totals[name] = totals.get(name, 0) + ms
        self._spans = None
