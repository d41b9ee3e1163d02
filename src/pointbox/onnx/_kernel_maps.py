"""Kernel maps. Cells become keys, which are hashed."""

import math
from collections.abc import Sequence

import onnx_ir as ir

from .._core.operator import Array
from .._ops.kernel_maps.window import MIXERS, Sizes, Window, windowed
from . import _xp as xp
from ._graph import elementwise
from ._rows import find, padded, with_spare, within

_bitwise_and, _bitwise_xor = elementwise("BitwiseAnd"), elementwise("BitwiseXor")


def screen_cells(
    cells: Array, batch_size: int, shape: Sizes, origin: Sizes, strict: bool
) -> Sequence[Array]:
    inside = within(cells.T[0], batch_size)
    for axis, size in enumerate(shape):
        inside = inside & within(cells.T[axis + 1] - (origin[axis] if origin else 0), size)
    stray = xp.sum(xp.astype(~inside & (cells.T[0] >= 0), xp.int64)) > 0
    return xp.unless(stray, "a cell is off the grid", cells) if strict else cells, stray[None]


@windowed
def reach_cells(
    cells: Array, mode: str, max_cells: int, window: Window, mixed: bool
) -> Sequence[Array]:
    transposed = mode == "transposed"
    if isinstance(max_cells, int) and max_cells < 0:
        max_cells = cells.shape[0] * window.fan_out(transposed)
    origin, new_origin = window.origins(transposed)
    _, keys = _reach(cells, window, window.shape, origin, window.new_shape, not transposed)
    keys = keys[xp.nonzero(find(keys, keys) == xp.arange(keys.shape[0]))[0]]
    keys = keys[xp.argsort(_mixed(keys, window) if mixed else keys)]
    columns: list[Array] = []
    for axis in range(-1, -cells.shape[1], -1):
        size = window.new_shape[axis]
        keys, columns = keys // size, [keys % size + new_origin[axis], *columns]
    return padded(xp.stack([keys, *columns]), max_cells, -1), keys.shape[0][None]


@windowed
def link_cells(new_cells: Array, cells: Array, mode: str, window: Window) -> Sequence[Array]:
    taps, count, transposed = (
        math.prod(window.kernel_size),
        new_cells.shape[0],
        mode == "transposed",
    )
    origin, new_origin = window.origins(transposed)
    rows, keys = _own_keys(cells, window, window.shape, origin)
    places, wanted = _reach(
        new_cells, window, window.new_shape, new_origin, window.shape, transposed
    )
    table = xp.put(xp.full((taps * count,), -1), places, with_spare(rows, -1)[find(keys, wanted)])
    if mode != "lookup":
        rows, keys = _own_keys(new_cells, window, window.new_shape, new_origin)
        repeated = rows[xp.nonzero(find(keys, keys) != xp.arange(keys.shape[0]))[0]]
        tap, own = xp.arange(taps)[:, None], window.own_tap() if mode == "submanifold" else -1
        alone = xp.where(tap == own, repeated, -1)
        table = xp.put(table, xp.ravel(tap * count + repeated), xp.ravel(alone))
    return (xp.reshape(table, (taps, count)),)


@windowed
def reach_and_link(
    cells: Array, mode: str, max_cells: int, window: Window, mixed: bool
) -> Sequence[Array]:
    new_cells, count = reach_cells(cells, mode, max_cells, *window, mixed)
    new_cells.value.shape = ir.Shape([None, cells.shape[1]])
    return new_cells, count, *link_cells(new_cells, cells, mode, *window)


def reverse_table(table: Array, inputs: Array) -> Sequence[Array]:
    (taps, count), size = table.shape, inputs.shape[0]
    tap, reader = xp.nonzero(within(table, size))
    places = tap * size + xp.ravel(table)[tap * count + reader]
    return (xp.reshape(xp.put(xp.full((taps * size,), -1), places, reader, "max"), (taps, size)),)


def _mixed(keys: Array, window: Window) -> Array:
    """The batch index above `window.mix` of the rest, which ONNX has no signed shift for."""
    volume, bits = math.prod(window.new_shape), window.mixed_bits()
    place = _bitwise_and(keys % volume * MIXERS[0], 2**bits - 1)
    place = _bitwise_xor(place, place // 2 ** ((bits + 1) // 2))
    return keys // volume * 2**bits + _bitwise_and(place * MIXERS[1], 2**bits - 1)


def _own_keys(cells: Array, window: Window, shape: Sizes, origin: Sizes) -> tuple[Array, Array]:
    """The rows of the cells that are on the grid, and their keys."""
    ones, zeros = (1,) * len(shape), (0,) * len(shape)
    itself = window._replace(kernel_size=ones, stride=ones, padding=zeros)
    return _reach(cells, itself, shape, origin, shape, False)


def _reach(
    cells: Array, window: Window, shape: Sizes, origin: Sizes, other_shape: Sizes, divide: bool
) -> tuple[Array, Array]:
    """The places in a ``(taps, N)`` table that lead into the other grid, and the keys there."""
    key, *place = (cells.T[column] for column in range(cells.shape[1]))
    place = [key * 0] * (len(shape) - len(place)) + place
    place = [at - low if low else at for at, low in zip(place, origin, strict=True)]
    valid = within(key, window.batch_size)
    for axis, at in enumerate(place):  # each axis adds one for its taps, before that of the cells
        taps, stride = range(window.kernel_size[axis]), window.stride[axis]
        shift = xp.asarray([[tap * window.dilation[axis] - window.padding[axis]] for tap in taps])
        other, fits = at * stride + shift, within(at, shape[axis])
        if divide:
            other, fits = (at - shift) // stride, fits & ((at - shift) % stride == 0)
        valid = valid[..., None, :] & (fits & within(other, other_shape[axis]))
        key = key[..., None, :] * other_shape[axis] + other
    (places,) = xp.nonzero(xp.ravel(valid))
    return places, xp.ravel(key)[places]
