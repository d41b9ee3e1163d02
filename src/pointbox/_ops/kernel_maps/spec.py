"""Kernel maps: the public function, its record and its operators."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._core import checks
from ..._core.call import Call
from ..._core.dispatch import framework_of
from ..._core.operator import Array, Int32, Operator, Result, Trim
from ..._core.typing import ArrayT, Generic, Input, NamedTuple
from .window import MAX_AXES, Sizes, Window, centred, regular_shape, transposed_shape

_ADVICE = "Pass `max_cells` to `pointbox.kernel_map`, which fixes its shapes."
MAX_CELLS = 2**30  # tables hold rows in 32 bits
_INT32_MAX = 2**31 - 1


class KernelMap(NamedTuple, Generic[ArrayT]):
    """The cells that a sparse layer writes, and the input rows that each of them reads.

    Attributes:
        cells: ``(M, 1 + D)`` int32: the output's batch index and coordinates.
        shape: The output's grid.
        table: ``(K, M)`` int32: the input row under each tap, or -1. Taps are in row-major order.
        kernel_size: The taps along each axis.
        input_cells: The cells that the map was made from. None in a submanifold map, where they
            are ``cells``.
        overflow: With ``max_cells``, a boolean array with no axes: whether cells were left out,
            or were off the grid. Otherwise None.
    """

    cells: ArrayT
    shape: tuple[int, ...]
    table: ArrayT
    kernel_size: tuple[int, ...]
    input_cells: ArrayT | None
    overflow: ArrayT | None


def kernel_map(
    cells: Input[ArrayT],
    shape: Sequence[int],
    kernel_size: int | Sequence[int],
    *,
    batch_size: int = 1,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    output_padding: int | Sequence[int] = 0,
    mode: str = "regular",
    max_cells: int | None = None,
) -> KernelMap[ArrayT]:
    """Work out a sparse layer's geometry (its rulebook, or indice pairs) for `sparse_conv`.

    A row with a negative batch index is padding: it reads nothing and nothing reads it. Any other
    cell off the grid is an error, so the call waits for a GPU unless it has ``max_cells``. Of
    repeated cells only the first is read. In a submanifold map each later one reads just itself.

    Args:
        cells: ``(N, 1 + D)`` integers: the batch index, then one to four coordinates.
        shape: The grid's size along each coordinate.
        kernel_size: One number, or one for each axis, as are the next four. At most 4,096 taps.
        batch_size: Batch indices are below this.
        stride: As in a dense convolution.
        padding: Likewise. A submanifold kernel is always centred, and ignores it.
        dilation: Likewise.
        output_padding: What a transposed layer adds to its output's shape.
        mode: ``"regular"`` writes every cell whose window holds an input cell, and
            ``"transposed"`` every cell in an input cell's window. Both give them sorted.
            ``"submanifold"`` writes the input's own cells, in their order, and needs an odd kernel
            and a stride of 1.
        max_cells: Never wait, and give exactly this many new cells, padded with rows of -1. If
            there are more, or an input cell is off the grid, the map's ``overflow`` is true. A
            submanifold map keeps its input's rows, whatever the number.

    Returns:
        A `KernelMap`, which any number of layers with this geometry may share.

    Examples:
        >>> cells = [[0, 0, 0], [0, 0, 1], [0, 3, 3]]
        >>> halved = kernel_map(cells, (4, 4), 2, stride=2)
        >>> halved.cells.tolist(), halved.shape
        ([[0, 0, 0], [0, 1, 1]], (2, 2))
        >>> halved.table.tolist()
        [[0, -1], [1, -1], [-1, -1], [-1, 2]]
    """
    if not isinstance(shape, (tuple, list, np.ndarray)) or not 1 <= len(shape) <= MAX_AXES:
        raise ValueError(f"`shape` must be one to four sizes, got {shape!r}.")
    axes = len(shape)
    shape = per_axis("shape", shape, axes, 1)
    kernel_size = per_axis("kernel_size", kernel_size, axes, 1)
    stride = per_axis("stride", stride, axes, 1)
    padding = per_axis("padding", padding, axes, 0)
    dilation = per_axis("dilation", dilation, axes, 1)
    output_padding = per_axis("output_padding", output_padding, axes, 0)
    batch_size = checks.integer("batch_size", batch_size, 1)
    mode = checks.choice("mode", mode, ("regular", "submanifold", "transposed"))
    if mode != "transposed" and max(output_padding):
        raise ValueError(f"`output_padding` is for a transposed map, not a {mode} one.")
    if mode == "submanifold":
        if max(stride) > 1:
            raise ValueError(f"A submanifold map's `stride` must be 1, got {stride}.")
        window = centred(batch_size, shape, kernel_size, dilation)
    else:
        steps = (kernel_size, stride, padding, dilation)
        if mode == "regular":
            new_shape = regular_shape(shape, *steps)
        else:
            new_shape = transposed_shape(shape, *steps, output_padding)
        window = Window(batch_size, shape, new_shape, *steps)
    return _build(cells, window, mode, None if max_cells is None else capacity(max_cells))


def capacity(max_cells: Any) -> int:
    """A checked ``max_cells``."""
    max_cells = checks.integer("max_cells", max_cells, 1)
    if max_cells > MAX_CELLS:
        raise ValueError(f"`max_cells` must be at most {MAX_CELLS:,}, got {max_cells:,}.")
    return max_cells


def per_axis(name: str, value: Any, axes: int, least: int) -> Sizes:
    """An integer of at least `least` for each axis, from one or from that many."""
    if not isinstance(value, (tuple, list, np.ndarray)):
        return (checks.integer(name, value, least),) * axes
    if len(value) != axes:
        raise ValueError(f"`{name}` must be one number or {axes}, one for each axis, got {value}.")
    return tuple([checks.integer(name, each, least) for each in value])


def _build(cells: Array, window: Window, mode: str, max_cells: int | None) -> KernelMap[Array]:
    window.check()
    call = Call(flat=True)
    cells = _narrowed(call, cells, len(window.shape))
    _check_cells(call, cells, window.shape)
    waits = max_cells is None
    cells, stray = call.run(screen_cells, cells, window.batch_size, window.shape, (), waits)
    overflow = None if waits else stray[0]
    if mode == "submanifold":
        (table,) = call.run(link_cells, cells, cells, mode, *window)
        return KernelMap(cells, window.shape, table, window.kernel_size, None, overflow)
    if waits:
        new = call.run_trimmed(reach_cells, cells, mode, -1, *window)[0]
        (table,) = call.run(link_cells, new, cells, mode, *window)
    else:
        new, count, table = call.run(reach_and_link, cells, mode, max_cells, *window)
        overflow = overflow | (count[0] > max_cells)
    return KernelMap(new, window.new_shape, table, window.kernel_size, cells, overflow)


def _narrowed(call: Call, cells: Array, axes: int) -> Array:
    """As int32. What does not fit is clamped, since a cast could put it on the grid."""
    framework = framework_of(cells)
    if hasattr(cells, "dtype") and framework.dtype(cells) == "int32":
        return call.integers("cells", cells, ("N", 1 + axes), "int32")
    wide = call.integers("cells", cells, ("N", 1 + axes))
    above, below = call.cast(wide > _INT32_MAX, "int32"), call.cast(wide < -_INT32_MAX, "int32")
    return call.cast(wide, "int32") * (1 - above - below) + (above - below) * _INT32_MAX


def _check_cells(call: Call, cells: Array, shape: Sizes) -> None:
    rows, columns = cells.shape
    if rows is None or columns is None:
        call.later(_check_cells, call, cells, shape)
    elif columns != 1 + len(shape):
        raise ValueError(
            f"`cells` must have shape (N, {1 + len(shape)}) for a grid of shape {shape}: the batch "
            f"index, then the coordinates. Got {(rows, columns)}. For one cloud, put a column of "
            f"zeros in front."
        )


def table_of(
    call: Call, features: Array, kernel_map: KernelMap[Array], inverse: bool = False
) -> Array:
    """The table by which a layer reads `features`, checked against them."""
    if not hasattr(kernel_map, "table"):  # those of `pointbox.nn` have the same fields
        got = type(kernel_map).__name__
        raise TypeError(f"`kernel_map` must be what `pointbox.kernel_map` gives, got {got}.")
    table = call.integers("kernel_map", kernel_map.table, "KM", "int32")
    inputs = kernel_map.cells if kernel_map.input_cells is None else kernel_map.input_cells
    if not inverse:
        call.same_rows("features", features, "the kernel map's input cells", inputs)
        return table
    call.same_rows("features", features, "kernel_map.cells", kernel_map.cells)
    return call.run(reverse_table, table, call.integers("kernel_map", inputs, "ND", "int32"))[0]


@Operator.having(flat=True, planned=False)
def screen_cells(
    cells: Int32, batch_size: int, shape: tuple[int, ...], origin: tuple[int, ...], strict: bool
) -> tuple[Result, Result]:
    """A copy of the cells, and whether one is off the grid. If `strict`, that is an error."""
    return (tuple(cells.shape), "int32"), ((1,), "bool")


@Operator.having(flat=True, planned=False, trim=Trim(results=(0,), count=1, advice=_ADVICE))
def reach_cells(
    cells: Int32,
    mode: str,
    max_cells: int,
    batch_size: int,
    shape: tuple[int, ...],
    new_shape: tuple[int, ...],
    kernel_size: tuple[int, ...],
    stride: tuple[int, ...],
    padding: tuple[int, ...],
    dilation: tuple[int, ...],
    origin: tuple[int, ...] = (),
    mixed: bool = False,
) -> tuple[Result, Result]:
    """The new cells, sorted and padded with -1, and how many there are, whether or not they fit.

    A `max_cells` of -1 leaves room for all. The further options are a `Window`. `mixed` sorts
    each batch entry's cells by `window.mix` of their keys, rather than by their coordinates.
    """
    if max_cells < 0:
        window = Window(batch_size, shape, new_shape, kernel_size, stride, padding, dilation)
        max_cells = cells.shape[0] * window.fan_out(mode == "transposed")
    return ((max_cells, cells.shape[1]), "int32"), ((1,), "int64")


@Operator.having(flat=True, planned=False)
def link_cells(
    new_cells: Int32,
    cells: Int32,
    mode: str,
    batch_size: int,
    shape: tuple[int, ...],
    new_shape: tuple[int, ...],
    kernel_size: tuple[int, ...],
    stride: tuple[int, ...],
    padding: tuple[int, ...],
    dilation: tuple[int, ...],
    origin: tuple[int, ...] = (),
) -> tuple[Result]:
    """The table by which any `new_cells` read `cells`. Those off their grid are skipped.

    Of repeated `cells` the first is read. A later repeat among `new_cells` reads nothing in the
    modes "regular" and "transposed". It reads itself in "submanifold", where both arrays are the
    same. In "lookup", which has a stride of 1 and no reverse, it reads what the first does.
    """
    return (((math.prod(kernel_size), new_cells.shape[0]), "int32"),)


@Operator.having(flat=True, planned=False)
def reach_and_link(
    cells: Int32,
    mode: str,
    max_cells: int,
    batch_size: int,
    shape: tuple[int, ...],
    new_shape: tuple[int, ...],
    kernel_size: tuple[int, ...],
    stride: tuple[int, ...],
    padding: tuple[int, ...],
    dilation: tuple[int, ...],
    origin: tuple[int, ...] = (),
    mixed: bool = False,
) -> tuple[Result, Result, Result]:
    """The results of `reach_cells` and `link_cells` at once, where the table's size is given."""
    table = (math.prod(kernel_size), max_cells)
    return ((max_cells, cells.shape[1]), "int32"), ((1,), "int64"), (table, "int32")


@Operator.having(flat=True, planned=False)
def reverse_table(table: Int32, inputs: Array) -> tuple[Result]:
    """For each tap and each row of `inputs`, whose values are not read, the row that reads it."""
    return (((table.shape[0], inputs.shape[0]), "int32"),)
