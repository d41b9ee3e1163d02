"""Pictures of scans and boxes. They need Matplotlib, from the ``plot`` extra."""

from ._show import show

__all__ = ["show"]
