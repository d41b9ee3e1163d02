"""A set of cells, which owns the sets and the kernel maps that derive from it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core import checks
from .._ops.kernel_maps import spec
from .._ops.kernel_maps.window import Sizes
from . import _linking, _screening
from .capacities import either
from .geometry import Bounds, Kernel, PerAxis, dense_shape, window_between
from .maps import KernelMap
from .state import is_capturing, is_readable, keeping, run_to_keep

_UNKNOWN_BATCH = 256  # the most samples, where their number is neither given nor measured


class Coordinates:
    """The occupied cells of a batch of grids. It never changes, and caches what derives from it.

    A row with a negative batch index is padding, which no layer reads. Any other cell off a given
    grid or batch is an error. Of repeated cells, layers read the first.

    Args:
        cells: ``(N, 1 + D)`` integers: the batch index, then one to four coordinates. They are
            copied.
        batch_size: By default, one more than the highest batch index.
        shape: The grid's size along each axis. Without it the grid has no edge, and coordinates
            may be negative.
        wait: Wait for a GPU to check the cells. If not, as in a CUDA graph, a cell off the grid
            sets ``overflow``.

    Attributes:
        cells: ``(N, 1 + D)`` int32. Do not write to it.
        shape: The grid's sizes, or None.
        bounds: ``(low, high)``: a box that holds every cell, without its upper faces.
        overflow: None, or a boolean tensor: whether cells were left out on the way to this set.
        padded: Whether some rows may be padding.
        distinct: Whether it is certain that no cell is repeated.

    Examples:
        >>> fine = Coordinates([[0, -1, 0], [0, 0, 0], [0, 1, 1]])
        >>> fine.downsample(2, 2).cells.tolist()
        [[0, -1, 0], [0, 0, 0]]
        >>> fine.find([[0, 1, 1], [0, 5, 5]]).tolist()
        [2, -1]
    """

    cells: Tensor
    shape: Sizes | None
    bounds: Bounds
    overflow: Tensor | None = None
    padded: bool
    distinct: bool = False
    _stray: Tensor | None = None  # the part of `overflow` that no layer has yet turned into NaN

    def __init__(
        self,
        cells: Any,
        *,
        batch_size: int | None = None,
        shape: Sequence[int] | None = None,
        wait: bool = True,
    ) -> None:
        cells = _screening.as_cells("cells", cells)
        self.ndim: int = cells.shape[1] - 1
        self.shape = None if shape is None else _screening.as_shape(shape, cells)
        given = None if batch_size is None else checks.integer("batch_size", batch_size, 1)
        self._batch_is = "given" if given is not None else "measured"
        if wait and is_readable(cells):
            self.cells, self._batch_size, measured, self.padded = _screening.measure(cells, given)
            self.bounds = measured if self.shape is None else Bounds.of_grid(self.shape)
            if self.shape is not None:
                _screening.check_grid(cells, measured, self._batch_size, self.shape)
        else:
            self._screen(cells, given, strict=wait and not is_capturing(cells))
        self._sets: dict[Any, Coordinates] = {}
        self._maps: dict[Any, KernelMap] = {}

    def _screen(self, cells: Tensor, batch_size: int | None, strict: bool) -> None:
        """Have the device check the cells against bounds that do not depend on them."""
        self._batch_size, self.padded = _UNKNOWN_BATCH if batch_size is None else batch_size, True
        self._batch_is = "unknown" if batch_size is None else "given"
        if self.shape is None:
            self.bounds = low, high = Bounds.widest(self.ndim, self._batch_size)
            grid = tuple([b - a for a, b in zip(low, high, strict=True)]), low
        else:
            self.bounds, grid = Bounds.of_grid(self.shape), (self.shape, ())
        arguments = (_screening.narrowed(cells), self._batch_size, *grid, strict)
        self.cells, stray = run_to_keep(spec.screen_cells, *arguments)
        if not strict:
            self.overflow = self._stray = stray[0]

    @property
    def batch_size(self) -> int:
        if self._batch_is == "unknown":
            raise ValueError(
                "Give `Coordinates` a `batch_size`. It cannot be measured in a compiled or "
                "exported model, in a CUDA graph, or without waiting."
            )
        return self._batch_size

    def __len__(self) -> int:
        return self.cells.shape[0]

    def __repr__(self) -> str:
        return f"Coordinates({len(self)} cells, ndim={self.ndim}, shape={self.shape})"

    def downsample(
        self,
        kernel_size: PerAxis,
        stride: PerAxis,
        *,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        floor: bool = False,
        shape: Sequence[int] | None = None,
        max_cells: int | None = None,
        mixed: bool = False,
    ) -> "Coordinates":
        """The cells of a convolution's coarser grid whose windows hold one of these cells.

        They are distinct and sorted. Their number depends on the data, so this waits for a GPU.

        Args:
            kernel_size: One number, or one for each axis, as are the next three.
            stride: As in a dense convolution.
            padding: Likewise.
            dilation: Likewise.
            floor: Give ``floor(cell / stride)`` instead, whatever the kernel.
            shape: The new grid, to which the cells are cropped. By default it is the dense layer's.
            max_cells: Never wait, and give exactly this many rows, the spare ones as padding. If
                there are more cells, the result's ``overflow`` is true.
            mixed: Give each sample's cells in a fixed order that is unrelated to their places.
        """
        kernel = Kernel.of(self.ndim, kernel_size, stride, padding, dilation)
        if floor:
            kernel = Kernel.tiling(kernel.stride)
        if shape is not None:
            shape = _screening.as_shape(shape, self.cells)
        elif self.shape is not None:
            floored = Bounds.of_grid(self.shape).coarser(kernel).high
            shape = floored if floor else dense_shape(self.shape, kernel)
        return self.reach(kernel, False, shape, max_cells, mixed)

    def generate(
        self,
        kernel_size: PerAxis,
        stride: PerAxis,
        *,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        output_padding: PerAxis = 0,
        shape: Sequence[int] | None = None,
        max_cells: int | None = None,
        mixed: bool = False,
    ) -> "Coordinates":
        """The cells of a transposed convolution's finer grid that are in these cells' windows.

        The arguments are those of `downsample`. ``output_padding`` is added to the new ``shape``.
        """
        kernel = Kernel.of(self.ndim, kernel_size, stride, padding, dilation)
        if shape is not None:
            shape = _screening.as_shape(shape, self.cells)
        elif self.shape is not None:
            more = spec.per_axis("output_padding", output_padding, self.ndim, 0)
            shape = dense_shape(self.shape, kernel, more)
        return self.reach(kernel, True, shape, max_cells, mixed)

    def reach(
        self,
        kernel: Kernel,
        transposed: bool,
        shape: Sequence[int] | None,
        max_cells: int | None,
        mixed: bool,
    ) -> "Coordinates":
        """`downsample` or `generate`, for a checked kernel and a new `shape` that is worked out."""
        shape = None if shape is None else tuple(shape)
        if shape is not None and self.shape is None:
            raise ValueError("Only coordinates that have a `shape` can be cropped to a new one.")
        key = (kernel, transposed, shape, max_cells, mixed)
        if (known := self._sets.get(key)) is not None:
            return known
        if shape is not None:
            bounds = Bounds.of_grid(shape)
        else:
            bounds = self.bounds.finer(kernel) if transposed else self.bounds.coarser(kernel)
        fixed, mode = shape is not None, "transposed" if transposed else "regular"
        window = window_between(self.bounds, bounds, kernel, self._batch_size, transposed, fixed)
        if max_cells is None:
            cells, table = _linking.all_cells(self.cells, mode, window, mixed)
            new = self._derive(cells, shape, bounds, self.overflow, False, True)
        else:
            room = spec.capacity(max_cells)
            cells, count, table = run_to_keep(
                spec.reach_and_link, self.cells, mode, room, *window, mixed
            )
            new = self._derive(
                cells, shape, bounds, either(self.overflow, count[0] > room), True, True
            )
        if table is not None:
            self._keep_map(kernel, new, transposed, table)
        if type(new.cells) is type(self.cells):  # a tracer's tensor must not outlive the trace
            self._sets[key] = new
        return new

    def kernel_map(
        self,
        kernel_size: PerAxis,
        target: "Coordinates | None" = None,
        *,
        stride: PerAxis = 1,
        padding: PerAxis | str | None = None,
        dilation: PerAxis = 1,
        transposed: bool = False,
    ) -> KernelMap:
        """The map by which a target's cells read these cells.

        Args:
            kernel_size: One number, or one for each axis, as are the stride, padding and dilation.
            target: Any coordinates, or a tensor that has them. By default, these.
            stride: As in a dense convolution.
            padding: Likewise, or ``"same"`` to centre an odd kernel. By default it is ``"same"``
                without a target, and else 0.
            dilation: Likewise.
            transposed: The target is the finer of the two sets.
        """
        if padding is None:
            padding = "same" if target is None else 0
        kernel = Kernel.of(self.ndim, kernel_size, stride, padding, dilation)
        return self.link(kernel, self if target is None else self.matching(target), transposed)

    def link(self, kernel: Kernel, target: "Coordinates", transposed: bool = False) -> KernelMap:
        """`kernel_map` for a checked kernel and target. It keeps each kernel's latest map."""
        same = target.cells is self.cells
        known = self._maps.get((kernel, transposed, same))
        if known is not None and known.cells is target.cells:
            return known
        if same and max(kernel.size) == 1 and kernel.is_centred() and not self.padded:
            with keeping():
                rows = torch.arange(
                    self.cells.shape[0], dtype=torch.int32, device=self.cells.device
                )[None]
            return self._keep_map(kernel, target, transposed, rows)
        forward = target._maps.get((kernel, False, False)) if transposed else None
        if transposed and same:
            forward = self.link(kernel, self)
        if forward is not None and forward.cells is self.cells:
            return self._keep_map(kernel, target, transposed, forward.reversed_table())
        mode = "transposed" if transposed else "regular"
        if same and max(kernel.stride) == 1:
            mode = "submanifold"
        batch_size = max(self._batch_size, target._batch_size)
        fixed = self.shape is not None and target.shape is not None
        window = window_between(self.bounds, target.bounds, kernel, batch_size, transposed, fixed)
        table = _linking.table_between(target.cells, self.cells, mode, window)
        return self._keep_map(kernel, target, transposed, table)

    def _keep_map(
        self, kernel: Kernel, target: "Coordinates", transposed: bool, table: Tensor
    ) -> KernelMap:
        same = target.cells is self.cells
        inputs = None if same and kernel.is_centred() else self.cells
        overflow = self._stray if same else either(self.overflow, target.overflow)
        found = KernelMap(
            target.cells, target.shape, table, kernel.size, inputs, overflow, target.padded
        )
        if type(table) is type(self.cells):
            self._maps[kernel, transposed, same] = found
        return found

    def find(self, cells: Any, kernel_size: PerAxis | None = None) -> Tensor:
        """``(Q,)`` int64: the first row that has each of ``(Q, 1 + D)`` cells, or -1.

        With a `kernel_size` it is ``(Q, K)``, for the cells of a box that begins at each.
        """
        cells = _screening.as_cells("cells", cells, like=self.cells)
        kernel = Kernel.of(self.ndim, 1 if kernel_size is None else kernel_size, 1, 0, 1)
        fixed = self.shape is not None and kernel_size is None
        near = self.bounds.coarser(kernel)
        window = window_between(self.bounds, near, kernel, self._batch_size, False, fixed)
        queries = _screening.narrowed(cells)
        table = _linking.table_between(queries, self.cells, "lookup", window)
        rows = table[0] if kernel_size is None else table.T
        return rows.to(torch.int64, memory_format=torch.contiguous_format)

    def select(self, rows: Tensor) -> "Coordinates":
        """Some of these cells, by a boolean mask or by their rows.

        In a CUDA graph a mask keeps the number of rows, and turns the others into padding.
        """
        masks, padded = rows.dtype == torch.bool, self.padded
        if masks and is_capturing(self.cells):
            cells, padded = self.cells.masked_fill(~rows[:, None], -1), True
        else:
            cells = self.cells[rows]
        return self._derive(
            cells, self.shape, self.bounds, self.overflow, padded, masks and self.distinct
        )

    def union(self, *others: "Coordinates") -> "Coordinates":
        """The cells that are in any of the sets, distinct and sorted."""
        sets = [self, *[self.matching(other, "other") for other in others]]
        bounds, overflow, shape = self.bounds, self.overflow, self.shape
        for other in sets[1:]:
            if shape is not None and other.shape not in (None, shape):
                raise ValueError(
                    f"Sets to join must have one `shape`, got {shape} and {other.shape}."
                )
            bounds, overflow = bounds.joined(other.bounds), either(overflow, other.overflow)
            shape = None if other.shape is None else shape
        cells = torch.cat([each.cells for each in sets])
        joined = self._derive(cells, shape, bounds, overflow, True, False)
        for other in sets[1:]:
            if other._batch_size > joined._batch_size:
                joined._batch_size, joined._batch_is = other._batch_size, other._batch_is
        return joined.downsample(1, 1, max_cells=len(cells) if is_capturing(cells) else None)

    def on_grid(self, shape: Sequence[int]) -> "Coordinates":
        """The same cells on a grid of this `shape`. It waits only if their bounds do not fit it."""
        shape = _screening.as_shape(shape, self.cells)
        if not _screening.fits(self.bounds, shape):
            return Coordinates(self.cells, batch_size=self.batch_size, shape=shape)
        grid = Bounds.of_grid(shape)
        return self._derive(self.cells, shape, grid, self.overflow, self.padded, self.distinct)

    def reverse_axes(self) -> "Coordinates":
        """The same rows with their axes in reverse, for kernels whose first axis is the fastest."""
        if (known := self._sets.get("reversed")) is not None:
            return known
        with keeping():
            cells = self.cells.flip(1).roll(1, 1)
        shape = None if self.shape is None else self.shape[::-1]
        bounds = Bounds(self.bounds.low[::-1], self.bounds.high[::-1])
        new = self._derive(cells, shape, bounds, self.overflow, self.padded, self.distinct)
        new._stray = self._stray
        if type(cells) is type(self.cells):
            self._sets["reversed"] = new
        return new

    def to(self, device: torch.device | str | int) -> "Coordinates":
        """The same cells on a device."""
        cells = self.cells.to(device)
        if cells is self.cells:
            return self
        overflow = None if self.overflow is None else self.overflow.to(device)
        return self._derive(cells, self.shape, self.bounds, overflow, self.padded, self.distinct)

    def after(self, source: "Coordinates") -> "Coordinates":
        """These cells as the output of a layer on `source`, whose overflow they take on."""
        if source.overflow is None or source is self or self.overflow is source.overflow:
            return self
        if any(self is each for each in source._sets.values()):
            return self
        overflow = either(self.overflow, source.overflow)
        new = self._derive(
            self.cells, self.shape, self.bounds, overflow, self.padded, self.distinct
        )
        new._maps = {key: found for key, found in self._maps.items() if key[2]}
        return new

    def matching(self, other: Any, name: str = "target") -> "Coordinates":
        """The coordinates of `other`, checked to have these ones' axes, device and batch."""
        found = getattr(other, "coordinates", other)
        if not isinstance(found, Coordinates):
            got = "None" if other is None else type(other).__name__
            raise TypeError(f"`{name}` must be a SparseTensor or Coordinates, got {got}.")
        if found.ndim != self.ndim:
            raise ValueError(
                f"`{name}` must have {self.ndim} axes like the input, got {found.ndim}."
            )
        if found.cells.device != self.cells.device:
            raise ValueError(
                f"`{name}` must be on {self.cells.device} like the input, got {found.cells.device}."
            )
        if self._batch_is == found._batch_is == "given" and self._batch_size != found._batch_size:
            raise ValueError(
                f"`{name}` must have a `batch_size` of {self._batch_size} like the input, got "
                f"{found._batch_size}."
            )
        return found

    def _derive(
        self,
        cells: Tensor,
        shape: Sizes | None,
        bounds: Bounds,
        overflow: Tensor | None,
        padded: bool,
        distinct: bool,
    ) -> "Coordinates":
        """A set of the same batch, whose cells need no check."""
        new = object.__new__(Coordinates)
        new.cells, new.ndim, new.shape, new.bounds = cells, self.ndim, shape, bounds
        new.overflow, new.padded, new.distinct = overflow, padded, distinct
        new._batch_size, new._batch_is, new._sets, new._maps = (
            self._batch_size,
            self._batch_is,
            {},
            {},
        )
        return new
