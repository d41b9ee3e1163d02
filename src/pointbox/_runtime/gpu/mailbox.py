"""Lets a kernel tell the host a count while it still runs, through a word of pinned memory.

Reading a tensor would wait for the kernel's end, and then for a copy. Each count comes with its
launch's ticket, so that of another launch or thread is never taken for it.
"""

import itertools
from functools import cache

import torch
import triton
import triton.language as tl
from torch import Tensor

_BITS, _TICKETS = 40, 2**22  # of a count, and how many fit above them
_SHIFT = tl.constexpr(_BITS)
_POLLS = 4000  # about 0.2 ms, during which other Python threads stand still


class Mailbox:
    def __init__(self, pinned: bool) -> None:
        self.word = torch.zeros(1, dtype=torch.int64, device="cpu", pin_memory=pinned)
        self._view, self._drawn = self.word.numpy().data, itertools.count()

    def new_ticket(self) -> int:
        return next(self._drawn) % _TICKETS + 1

    def receive(self, ticket: int, count: Tensor) -> int:
        """What was posted with a ticket. If that is slow to come, the same from a tensor."""
        view = self._view
        for _ in range(_POLLS):
            if (word := view[0]) >> _BITS == ticket:
                return word - (ticket << _BITS)
        return int(count)


@cache
def mailbox_of(device: int) -> Mailbox:
    """A `device` of -1 is Triton's interpreter."""
    return Mailbox(device >= 0)


@triton.jit
def post(word, ticket, count, wanted):
    tl.store(word, ticket.to(tl.int64) << _SHIFT | count, wanted)
