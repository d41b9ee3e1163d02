"""Keys, and the manager that holds an `nn.Coordinates` under each."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pointbox import nn
from pointbox.nn.geometry import Kernel

from .._shared.sparse import Sizes, as_sizes, coordinates_of, in_cells, in_input_units
from .kernels import KernelGenerator
from .options import RegionType, SparseTensorOperationMode

__all__ = [
    "CoordinateManager",
    "CoordinateMapKey",
    "clear_global_coordinate_manager",
    "global_coordinate_manager",
    "set_global_coordinate_manager",
    "set_sparse_tensor_operation_mode",
    "sparse_tensor_operation_mode",
]


class CoordinateMapKey:
    """A tensor stride and a label. The first set of each stride has the empty label."""

    def __init__(self, tensor_stride: Any, string_id: str = "") -> None:
        self.stride: Sizes = tuple(map(int, tensor_stride))
        self.label = string_id

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, CoordinateMapKey):
            return False
        return self.stride == other.stride and self.label == other.label

    def __hash__(self) -> int:
        return hash((self.stride, self.label))

    def __repr__(self) -> str:
        return f"coordinate map key:{[*self.stride]}" + (f":{self.label}" if self.label else "")

    def get_tensor_stride(self) -> list[int]:
        return [*self.stride]

    def get_key(self) -> tuple[list[int], str]:
        return [*self.stride], self.label

    def get_coordinate_size(self) -> int:
        return len(self.stride) + 1

    def is_key_set(self) -> bool:
        return True


class Firsts(NamedTuple):
    """Where each distinct cell first appears, and each row's place among those."""

    unique_index: Tensor
    inverse_mapping: Tensor


def first_appearances(coordinates: nn.Coordinates) -> Firsts:
    first = coordinates.find(coordinates.cells)
    rows = torch.arange(len(first), device=first.device)
    if torch.equal(first, rows):
        return Firsts(rows, first)
    kept = first == rows
    return Firsts(kept.nonzero()[:, 0], (kept.cumsum(0) - 1)[first])


def floored(points: Tensor) -> Tensor:
    """As integers. Casting NaN or a huge float would give a cell that it does not lie in."""
    if not points.is_floating_point():
        return points
    if not (points.abs() < 2**31).all():
        raise ValueError("Coordinates must be finite, and within 2^31 of zero.")
    return points.detach().floor().int()


class CoordinateManager:
    """The sets of cells of one batch. They are counted in cells, and shown in the input's units.

    It holds them with their axes reversed, as kernels need them. `cells` and `add` turn them round.
    Its arguments after ``D``, the number of axes, only tune the library, and have no effect.
    """

    def __init__(
        self,
        D: int = 0,
        num_threads: int = -1,
        coordinate_map_type: Any = None,
        allocator_type: Any = None,
        minkowski_algorithm: Any = None,
    ) -> None:
        if not 1 <= D <= 4:
            raise ValueError(f"Coordinates must have 1 to 4 axes after the batch index, got {D}.")
        self.D, self._ones = D, (1,) * D
        self._sets: dict[CoordinateMapKey, nn.Coordinates] = {}
        self._fields: dict[CoordinateMapKey, Tensor] = {}
        self._origin: CoordinateMapKey | None = None

    def __repr__(self) -> str:
        sizes = {key: len(cells) for key, cells in self._sets.items()}
        return f"CoordinateManager({sizes})"

    def cells(self, key: CoordinateMapKey) -> nn.Coordinates:
        return self.held(key).reverse_axes()

    def held(self, key: CoordinateMapKey) -> nn.Coordinates:
        if (found := self._sets.get(key)) is None:
            raise ValueError(f"This coordinate manager has no {key}. It may be another manager's.")
        return found

    def add(self, cells: nn.Coordinates, stride: Sizes, label: str = "") -> CoordinateMapKey:
        """Hold a set under the label, or under a new one if that is taken."""
        return self._hold(cells.reverse_axes(), stride, label)

    def _hold(self, cells: nn.Coordinates, stride: Sizes, label: str = "") -> CoordinateMapKey:
        while (key := CoordinateMapKey(stride, label)) in self._sets:
            label = f"{label or 'map'}-{len(self._sets)}"
        self._sets[key] = cells
        return key

    def insert_and_map(
        self, coordinates: Tensor, tensor_stride: Any = 1, string_id: str = ""
    ) -> tuple[CoordinateMapKey, Firsts]:
        """Hold rows in the input's units, each where it first appears."""
        self._check_columns(coordinates)
        stride = as_sizes("tensor_stride", tensor_stride, self.D, 0)
        cells = coordinates_of(floored(coordinates), stride)
        firsts = first_appearances(cells)
        if len(firsts.unique_index) < len(cells):
            cells = cells.select(firsts.unique_index)
        cells.distinct, self._origin = True, None
        return self.add(cells, stride, string_id), firsts

    def insert_field(
        self, coordinates: Tensor, tensor_stride: Any = 1, string_id: str = ""
    ) -> CoordinateMapKey:
        self._check_columns(coordinates)
        stride = as_sizes("tensor_stride", tensor_stride, self.D)
        key = CoordinateMapKey(stride, f"{string_id or 'field'}-{len(self._fields)}")
        wide = torch.promote_types(coordinates.dtype, torch.float32)
        self._fields[key], self._origin = coordinates.to(wide, copy=True), None
        return key

    def _check_columns(self, coordinates: Tensor) -> None:
        if coordinates.ndim != 2 or coordinates.shape[1] != 1 + self.D:
            raise ValueError(
                f"`coordinates` must have shape (N, {1 + self.D}): the batch index, then the "
                f"manager's {self.D} axes. Got {tuple(coordinates.shape)}."
            )

    def get_coordinates(self, key: Any) -> Tensor:
        key = self._key(key)
        return in_input_units(self.cells(key).cells, key.stride)

    def get_coordinate_field(self, key: CoordinateMapKey) -> Tensor:
        if key not in self._fields:
            raise ValueError(f"This coordinate manager has no field under the {key}.")
        return self._fields[key]

    def size(self, key: CoordinateMapKey) -> int:
        return len(self.held(key))

    def rows_of(self, key: CoordinateMapKey, points: Tensor) -> Tensor:
        """The row of the cell that encloses each point, or -1."""
        cells = floored(points)
        if not max(key.stride):  # a sample's one cell encloses all its points
            return self.cells(key).find(in_input_units(cells, key.stride))
        return self.cells(key).find(in_cells(cells, key.stride))

    def stride(self, key: CoordinateMapKey, stride: Any, string_id: str = "") -> CoordinateMapKey:
        """The floored cells. A set that already has the resulting key is used as it is."""
        return self._floored(key, as_sizes("stride", stride, self.D), string_id)

    def _floored(self, key: CoordinateMapKey, steps: Sizes, label: str = "") -> CoordinateMapKey:
        coarser = [a * b for a, b in zip(key.stride, steps, strict=True)]
        new = CoordinateMapKey(coarser, label or key.label)
        if new not in self._sets:
            self._sets[new] = self.held(key).reach(
                Kernel.tiling(steps[::-1]), False, None, None, False
            )
        return new

    def origin(self) -> CoordinateMapKey:
        """One cell for each sample, in their order, with a stride of zero."""
        if self._origin is None:
            every = [*(each.cells for each in self._sets.values()), *self._fields.values()]
            samples = torch.cat([rows[:, 0].int() for rows in every]).unique()  # type: ignore[no-untyped-call]
            cells = nn.Coordinates(torch.nn.functional.pad(samples[:, None], (0, self.D)))
            self._origin = self.add(cells, (0,) * self.D)
        return self._origin

    def number_of_unique_batch_indices(self) -> int:
        return self.size(self.origin())

    def output_key(
        self, key: CoordinateMapKey, shape: KernelGenerator, transposed: bool, target: Any
    ) -> CoordinateMapKey:
        """The cells that a layer outputs. `target` is None, a key, or rows of coordinates."""
        expands = shape.expand_coordinates
        if target is None and not (expands or transposed):
            return self._floored(key, shape.cube.stride[::-1]) if shape.is_strided else key
        if isinstance(target, CoordinateMapKey) and not expands:
            return target
        axes = [*zip(key.stride, shape.kernel_stride, strict=True)]
        if transposed and any(a % b for a, b in axes):
            raise ValueError(
                f"A transposed layer of stride {shape.kernel_stride} has no finer grid to return "
                f"to from a tensor stride of {[*key.stride]}. It must divide the tensor stride."
            )
        new = CoordinateMapKey([a // b if transposed else a * b for a, b in axes])
        if target is not None and not expands:
            return self.insert_and_map(target, new.stride)[0]
        if new in self._sets and not expands:
            return new
        return self._hold(shape.expand(self.held(key), transposed), new.stride)

    def link(
        self,
        source: CoordinateMapKey,
        target: CoordinateMapKey,
        shape: KernelGenerator,
        transposed: bool,
        pools: bool = False,
    ) -> nn.KernelMap:
        inputs = self.held(source)
        if target is source:
            return shape.link(inputs, inputs, self._ones, transposed, pools)
        stride = _ratio(source, target) if transposed else _ratio(target, source)
        return shape.link(inputs, self.held(target), stride[::-1], transposed, pools)

    def kernel_map(
        self,
        in_key: Any,
        out_key: Any,
        stride: Any = 1,
        kernel_size: Any = 3,
        dilation: Any = 1,
        region_type: RegionType = RegionType.HYPER_CUBE,
        region_offset: Any = None,
        is_transpose: bool = False,
        is_pool: bool = False,
    ) -> dict[int, Tensor]:
        """For each tap that links any rows, ``(2, P)``: the input's rows, then the output's."""
        shape = KernelGenerator(
            kernel_size, stride, dilation, region_type=region_type, dimension=self.D
        )
        table = self.link(self._key(in_key), self._key(out_key), shape, is_transpose, is_pool).table
        taps, outputs = (table >= 0).nonzero().unbind(1)
        pairs = torch.stack([table[taps, outputs], outputs.int()])
        if is_pool and shape.kernel_size == shape.kernel_stride:
            return {0: pairs}
        by_tap = pairs.tensor_split(taps.bincount().cumsum(0).tolist(), 1)
        return {tap: each for tap, each in enumerate(by_tap) if each.shape[1]}

    get_kernel_map = kernel_map

    def stride_map(self, in_key: Any, stride_key: Any) -> tuple[Tensor, Tensor]:
        """Each fine row, and the coarse row that encloses it."""
        rows = self.rows_of(self._key(stride_key), self.get_coordinates(in_key))
        return torch.arange(len(rows), device=rows.device), rows

    def _key(self, key: Any) -> CoordinateMapKey:
        if isinstance(key, CoordinateMapKey):
            return key
        return CoordinateMapKey(as_sizes("tensor_stride", key, self.D, 0))


def _ratio(coarse: CoordinateMapKey, fine: CoordinateMapKey) -> Sizes:
    axes = [*zip(coarse.stride, fine.stride, strict=True)]
    if not all(a and b and a % b == 0 for a, b in axes):
        raise ValueError(
            f"A layer's coarser tensor stride must be a multiple of its finer one, got "
            f"{[*coarse.stride]} and {[*fine.stride]}."
        )
    return tuple([a // b for a, b in axes])


class _Shared:
    """The library's global mode, in which all tensors have one manager."""

    mode = SparseTensorOperationMode.SEPARATE_COORDINATE_MANAGER
    manager: CoordinateManager | None = None


def manager_for(coordinates: Tensor) -> CoordinateManager:
    """The manager of a tensor that is made from coordinates alone."""
    if coordinates.ndim != 2:
        raise ValueError(
            f"`coordinates` must have shape (N, 1 + D), got {tuple(coordinates.shape)}."
        )
    if _Shared.mode is SparseTensorOperationMode.SEPARATE_COORDINATE_MANAGER:
        return CoordinateManager(coordinates.shape[1] - 1)
    _Shared.manager = _Shared.manager or CoordinateManager(coordinates.shape[1] - 1)
    return _Shared.manager


def set_sparse_tensor_operation_mode(operation_mode: SparseTensorOperationMode) -> None:
    _Shared.mode = SparseTensorOperationMode(operation_mode)


def sparse_tensor_operation_mode() -> SparseTensorOperationMode:
    return _Shared.mode


def global_coordinate_manager() -> CoordinateManager | None:
    return _Shared.manager


def set_global_coordinate_manager(coordinate_manager: CoordinateManager | None) -> None:
    _Shared.manager = coordinate_manager


def clear_global_coordinate_manager() -> None:
    _Shared.manager = None
