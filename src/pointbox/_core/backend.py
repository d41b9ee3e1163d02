"""The switch that forces the portable code."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .checks import choice

BACKEND = ContextVar("pointbox_backend", default="auto")


@contextmanager
def backend(name: str) -> Iterator[None]:
    """Choose the back end inside a ``with`` block, for the current thread.

    Args:
        name: ``"auto"`` lets each array's device pick the kernel. ``"portable"`` runs the
            operators' slow definitions in array code, on the same device, for debugging.

    Examples:
        >>> import pointbox
        >>> with pointbox.backend("portable"):
        ...     pointbox.furthest_point_sample([[0, 0, 0], [1, 0, 0], [5, 0, 0]], 2).tolist()
        [0, 2]
    """
    token = BACKEND.set(choice("name", name, ("auto", "portable")))
    try:
        yield
    finally:
        BACKEND.reset(token)
