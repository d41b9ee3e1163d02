"""Where a launch goes: the current device and stream, and whatever is recording it."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Literal, Protocol

import torch


class Listener(Protocol):
    def add_launch(
        self, compiled: Any, programs: int, tensors: Sequence[Any], scalars: Sequence[Any]
    ) -> None:
        """Called by each kernel that is launched."""


RECORDER: ContextVar[Listener | Literal[False] | None] = ContextVar("recorder", default=None)
"""Set during a call on plain tensors without gradients: False if it is not being recorded."""

# PyTorch's own generated code calls these private names. Its public ones take microseconds longer.
current_device: Callable[[], int] = getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)
current_stream: Callable[[int], int] = getattr(
    torch._C,
    "_cuda_getCurrentRawStream",
    lambda device: torch.cuda.current_stream(device).cuda_stream,
)
