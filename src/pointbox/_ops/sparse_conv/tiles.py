"""The block sizes of sparse convolution's GPU kernels: a table, so that no call tunes.

They depend on the type and the channels, and never on the number of rows.
"""

from typing import NamedTuple


class Tile(NamedTuple):
    rows: int
    columns: int
    """Output channels."""
    depth: int
    """Input channels."""
    warps: int
    stages: int


# By the bytes of a feature, then by the most channels on either side. Measured on an H100.
_CONVOLVE = {
    2: {
        16: Tile(256, 16, 16, 4, 5),
        32: Tile(128, 32, 32, 4, 5),
        64: Tile(128, 64, 64, 4, 5),
        128: Tile(128, 128, 64, 4, 5),
        256: Tile(128, 256, 64, 8, 5),
    },
    4: {
        16: Tile(128, 16, 16, 4, 5),
        32: Tile(64, 32, 32, 4, 5),
        64: Tile(64, 64, 32, 4, 5),
        128: Tile(128, 128, 32, 8, 5),
    },
}
_CORRELATE = {
    2: {
        16: Tile(64, 16, 16, 1, 5),
        32: Tile(64, 32, 32, 1, 5),
        64: Tile(64, 64, 64, 4, 5),
        128: Tile(32, 128, 128, 4, 5),
    },
    4: {
        16: Tile(64, 16, 16, 1, 5),
        32: Tile(32, 32, 32, 1, 5),
        64: Tile(64, 64, 64, 4, 5),
        128: Tile(64, 128, 128, 8, 5),
    },
}
_FLOAT64 = Tile(16, 16, 16, 4, 1)
_MODEST = Tile(64, 64, 32, 4, 2)  # fits the 64 KB of shared memory that every GPU has
_AMPLE_MEMORY = 220_000


def choose(correlate: bool, itemsize: int, depth: int, columns: int, shared_memory: int) -> Tile:
    """The tile for the convolution, or for the weight's gradient."""
    if itemsize == 8:
        return _FLOAT64
    table = (_CORRELATE if correlate else _CONVOLVE)[itemsize]
    tile = table[min((most for most in table if most >= max(depth, columns)), default=max(table))]
    if shared_memory < _AMPLE_MEMORY:
        tile = Tile(*map(min, tile, _MODEST))
    return tile._replace(columns=_fit(tile.columns, columns), depth=_fit(tile.depth, depth))


def _fit(block: int, channels: int) -> int:
    while block > 16 and block // 2 >= channels:
        block //= 2
    return block
