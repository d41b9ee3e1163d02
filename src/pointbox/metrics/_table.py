"""Lays out a table of scores as text."""

import math
from collections.abc import Sequence


def as_text(rows: Sequence[Sequence[str]], words: int) -> str:
    """The first `words` columns are aligned left, and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join(
            cell.ljust(width) if at < words else cell.rjust(width)
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    )
    return "\n".join(map(str.rstrip, lines))


def figure(score: float) -> str:
    return "-" if math.isnan(score) else f"{score:.4f}"
