"""The block sizes of sparse convolution's GPU kernels: tables, so that no call tunes.

They depend on the card, the type and the channels, and never on the number of rows.
"""

from functools import cache
from typing import NamedTuple

import torch

from ...._runtime.gpu.jit import shared_memory


class Card(NamedTuple):
    architecture: int
    """NVIDIA's compute capability times ten, or 0 for any other GPU."""
    shared_memory: int


class Tile(NamedTuple):
    rows: int
    columns: int
    """Output channels."""
    depth: int
    """Input channels."""
    warps: int
    stages: int
    extra: int = 0
    """A second, narrower block of channels, since a block's size must be a power of two.

    They are outputs in the convolution, and inputs in the weight's gradient.
    """


_Table = dict[int, dict[int, Tile]]
"""By the bytes of a feature, then by the most channels."""

_CONVOLVE: _Table = {
    2: {
        16: Tile(256, 16, 16, 4, 5),
        32: Tile(128, 32, 32, 4, 5),
        64: Tile(128, 64, 64, 4, 5),
        96: Tile(128, 64, 32, 4, 5, 32),
        128: Tile(128, 128, 64, 4, 5),
        256: Tile(128, 256, 64, 8, 5),
    },
    4: {
        16: Tile(128, 16, 16, 4, 5),
        32: Tile(64, 32, 32, 4, 5),
        64: Tile(64, 64, 32, 4, 5),
        96: Tile(128, 64, 32, 8, 5, 32),
        128: Tile(128, 128, 32, 8, 5),
    },
}
_CORRELATE: _Table = {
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


@cache
def card(device: int) -> Card:
    if device < 0 or torch.version.hip:
        return Card(0, shared_memory(device))
    major, minor = torch.cuda.get_device_capability(device)
    return Card(10 * major + minor, shared_memory(device))


def work(itemsize: int, pairs: int, depth: int, columns: int) -> int:
    """Multiplications, in those of a half type. One of float32 takes three at half the rate."""
    return pairs * depth * columns * (1 if itemsize == 2 else 6)


def for_convolution(itemsize: int, depth: int, columns: int, device: int) -> Tile:
    return _choose(_CONVOLVE, itemsize, depth, columns, columns, card(device))


@cache
def for_weight_gradient(itemsize: int, depth: int, columns: int, device: int) -> Tile:
    return _choose(_CORRELATE, itemsize, depth, columns, depth, card(device))


def turns(itemsize: int, tile: Tile, device: int) -> bool:
    """Hopper multiplies 64 rows by many columns at once, so 64 channels are quicker as its rows."""
    return card(device).architecture == 90 and (itemsize, tile.columns, tile.extra) == (2, 64, 0)


def _choose(table: _Table, itemsize: int, depth: int, columns: int, width: int, gpu: Card) -> Tile:
    """`width` is the number of channels on the side where a tile may have `extra` ones."""
    if itemsize == 8:
        return _FLOAT64
    tiles = table[itemsize]
    plain = [most for most, tile in tiles.items() if not tile.extra]
    most = min((most for most in plain if most >= max(depth, columns)), default=max(plain))
    tile = tiles[96 if 96 in tiles and width % 96 == 0 and width % 128 else most]
    if gpu.shared_memory < _AMPLE_MEMORY:
        tile = Tile(*map(min, tile, _MODEST))
    return tile._replace(columns=_fit(tile.columns, columns), depth=_fit(tile.depth, depth))


def _fit(block: int, channels: int) -> int:
    """The block, halved while half is enough, or while that ends a third of padding."""
    while block > 16 and (block // 2 >= channels or _pads(block, channels)):
        block //= 2
    return block


def _pads(block: int, channels: int) -> bool:
    return block > 32 and channels % (block // 2) == 0 and -channels % block * 3 >= channels
