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
    processors: int = 0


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

# Measured on an H100.
_CONVOLVE: _Table = {
    2: {
        16: Tile(128, 16, 16, 4, 5),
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
        16: Tile(128, 16, 16, 2, 5),
        32: Tile(128, 32, 32, 4, 5),
        64: Tile(128, 64, 64, 4, 5),
        128: Tile(64, 128, 128, 8, 5),
        256: Tile(64, 128, 256, 8, 5),
    },
    4: {
        16: Tile(64, 16, 16, 1, 5),
        32: Tile(32, 32, 32, 1, 5),
        64: Tile(64, 64, 64, 4, 5),
        96: Tile(64, 128, 64, 8, 5, 32),
        128: Tile(32, 128, 64, 4, 5),
    },
}
# For cards with matrix units and from 99 KB of shared memory. All fit. They spill no registers on
# sm_80, 86 and 89, and up to ten on sm_120.
_CONVOLVE_99_KB: _Table = {
    2: {**{most: _CONVOLVE[2][most] for most in (16, 32, 64, 96)}, 128: Tile(128, 128, 64, 8, 5)},
    4: {
        16: Tile(128, 16, 16, 4, 5),
        32: Tile(64, 32, 32, 4, 5),
        64: Tile(64, 64, 32, 4, 5),
        96: Tile(64, 64, 32, 4, 3, 32),
        128: Tile(64, 128, 32, 8, 3),
    },
}
_CORRELATE_99_KB: _Table = {
    2: {most: tile for most, tile in _CORRELATE[2].items() if most <= 128},
    4: {16: Tile(64, 16, 16, 2, 5), 32: Tile(32, 32, 32, 2, 5), 64: Tile(32, 64, 64, 4, 5)},
}
_FLOAT64 = Tile(16, 16, 16, 4, 1)
_MODEST = Tile(64, 64, 16, 4, 2)  # for any other GPU: it fits 64 KB, and needs no matrix units
_MODEST_CORRELATE = Tile(16, 64, 64, 4, 2)


@cache
def card(device: int) -> Card:
    if device < 0:  # Triton's interpreter
        return Card(0, 0)
    gpu = torch.cuda.get_device_properties(device)
    architecture = 0 if torch.version.hip else 10 * gpu.major + gpu.minor
    return Card(architecture, shared_memory(device), gpu.multi_processor_count)


def work(itemsize: int, pairs: int, depth: int, columns: int) -> int:
    """Multiplications, in those of a half type. One of float32 takes three at half the rate."""
    return pairs * depth * columns * (1 if itemsize == 2 else 6)


def for_convolution(itemsize: int, depth: int, columns: int, device: int) -> Tile:
    table = (_CONVOLVE, _CONVOLVE_99_KB, _everywhere(_MODEST))[_class_of(card(device))]
    return _choose(table, itemsize, depth, columns, columns)


def for_weight_gradient(itemsize: int, depth: int, columns: int, device: int) -> Tile:
    table = (_CORRELATE, _CORRELATE_99_KB, _everywhere(_MODEST_CORRELATE))[_class_of(card(device))]
    return _choose(table, itemsize, depth, columns, depth)


def _class_of(gpu: Card) -> int:
    if gpu.architecture < 80 or gpu.shared_memory < 101_376:
        return 2
    return 0 if gpu.shared_memory >= 220_000 else 1


def _everywhere(tile: Tile) -> _Table:
    return {2: {16: tile}, 4: {16: tile}}


def stages(tile: Tile, mapped: bool) -> int:
    """Triton spends half of the stages on a table's entries. Without one, each takes a buffer."""
    return tile.stages if mapped else min(tile.stages, 3)


def turns(itemsize: int, tile: Tile, device: int) -> bool:
    """Hopper multiplies 64 rows by many columns at once, so 64 channels are quicker as its rows."""
    return card(device).architecture == 90 and (itemsize, tile.columns, tile.extra) == (2, 64, 0)


def _choose(table: _Table, itemsize: int, depth: int, columns: int, width: int) -> Tile:
    """`width` is the number of channels on the side where a tile may have `extra` ones."""
    if itemsize == 8:
        return _FLOAT64
    tiles = table[itemsize]
    plain = [most for most, tile in tiles.items() if not tile.extra]
    most = min((most for most in plain if most >= max(depth, columns)), default=max(plain))
    tile = tiles[96 if 96 in tiles and width % 96 == 0 and width % 128 else most]
    return tile._replace(
        columns=_fit(tile.columns, columns, bool(tile.extra)),
        depth=_fit(tile.depth, depth, bool(tile.extra)),
    )


def _fit(block: int, channels: int, has_extra: bool) -> int:
    """The block, halved while half is enough, or while it would pad 96 or 192 channels."""
    splits = (256,) if has_extra else (64, 256)
    while block > 16 and (block // 2 >= channels or (block in splits and _pads(block, channels))):
        block //= 2
    return block


def _pads(block: int, channels: int) -> bool:
    return channels % (block // 2) == 0 and -channels % block * 3 >= channels
