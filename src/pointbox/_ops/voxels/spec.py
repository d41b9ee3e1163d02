"""Voxelisation: the public functions and their two operators."""

import math
from typing import Any

from ..._core import checks
from ..._core.call import Call, trimmed
from ..._core.dispatch import planned
from ..._core.operator import Array, Operator, Result, Trim
from ..._core.typing import ArrayT, Generic, Input, NamedTuple

_MOST = 2**30  # kernels number the points and the voxels of one call in 32 bits
_MOST_CELLS = 2**31  # along an axis
_BEYOND_INT32 = (
    "A point's cell, floor(point / voxel_size), does not fit in int32. Use a larger `voxel_size`, "
    "subtract an origin from `points`, or pass `bounds`, which leaves such points out."
)


class Voxels(NamedTuple, Generic[ArrayT]):
    """The occupied cells, how many points each holds, and each point's row among them."""

    cells: ArrayT
    counts: ArrayT
    voxel: ArrayT


class PaddedVoxels(NamedTuple, Generic[ArrayT]):
    """As `Voxels`, with the number of voxels in each cloud."""

    cells: ArrayT
    counts: ArrayT
    voxel: ArrayT
    count: ArrayT  # type: ignore[assignment]  # it hides `tuple.count`


class HardVoxels(NamedTuple, Generic[ArrayT]):
    """The first points of each occupied cell, the cells, and how many points each keeps."""

    points: ArrayT
    cells: ArrayT
    counts: ArrayT


class PaddedHardVoxels(NamedTuple, Generic[ArrayT]):
    """As `HardVoxels`, with the number of voxels in each cloud."""

    points: ArrayT
    cells: ArrayT
    counts: ArrayT
    count: ArrayT  # type: ignore[assignment]  # it hides `tuple.count`


def voxelize(
    points: Input[ArrayT],
    voxel_size: Any,
    bounds: Any = None,
    *,
    order: str = "first",
    max_voxels: int | None = None,
    lengths: Array | None = None,
    offsets: Array | None = None,
) -> Voxels[ArrayT]:
    """Find the occupied cells of a grid, and the voxel of each point.

    A point's cell is ``floor((point - low) / voxel_size)``. The grid has
    ``round((high - low) / voxel_size)`` cells along each axis. A point whose cell is outside it, or
    that is not finite, is in no voxel.

    The number of voxels depends on the data, so this call waits for a GPU. `voxelize_padded` does
    not.

    Args:
        points: ``(N, 3)`` or ``(B, N, 3)``. Further columns are ignored.
        voxel_size: One positive number, or one each for x, y and z.
        bounds: The three lows, then the three highs. Without them a cell is
            ``floor(point / voxel_size)``, which may be negative and must fit in int32.
        order: ``"first"`` lists a cloud's voxels as its points first meet them. ``"sorted"`` lists
            them by x, then y, then z.
        max_voxels: Keep only this many voxels of each cloud: the first met, in either order.
        lengths: ``(B,)``. Cloud b is its first ``lengths[b]`` points.
        offsets: ``(B + 1,)``. Cloud b is ``points[offsets[b] : offsets[b + 1]]``.

    Returns:
        A named tuple ``(cells, counts, voxel)``. ``cells`` is ``(V, 3)`` int32 as x, y, z, or for
        a batch ``(V, 4)`` with the cloud first. ``counts`` is ``(V,)``. ``voxel`` is ``(N,)`` or
        ``(B, N)``: each point's row in those two, or -1.

    Examples:
        >>> cells, counts, voxel = voxelize([[2.5, 0, 0], [-0.5, 0, 1], [2.1, 0.9, 0]], 1.0)
        >>> cells.tolist(), counts.tolist(), voxel.tolist()
        ([[2, 0, 0], [-1, 0, 1]], [2, 1], [0, 1, 0])
    """
    limit = _MOST if max_voxels is None else max_voxels
    found = _find(points, voxel_size, bounds, limit, order, lengths, offsets, False)
    return Voxels(*trimmed(find_voxels, found)[:3])


def voxelize_padded(
    points: Input[ArrayT],
    voxel_size: Any,
    bounds: Any,
    max_voxels: int,
    *,
    order: str = "first",
    lengths: Array | None = None,
    offsets: Array | None = None,
) -> PaddedVoxels[ArrayT]:
    """`voxelize` with fixed shapes, so it never waits and can be compiled and captured.

    Returns:
        A named tuple ``(cells, counts, voxel, count)``. V is ``B * max_voxels``, and cloud b has
        ``count[b]`` voxels from row ``b * max_voxels`` on. Spare cells are -1, with counts of 0.

    Examples:
        >>> found = voxelize_padded([[2.5, 0, 0], [9, 9, 9]], 1.0, (0, 0, 0, 4, 4, 4), 2)
        >>> [array.tolist() for array in found]
        [[[2, 0, 0], [-1, -1, -1]], [1, 0], [0, -1], 1]
    """
    found = _find(points, voxel_size, bounds, max_voxels, order, lengths, offsets, True)
    return PaddedVoxels(*found)


def hard_voxelize(
    points: Input[ArrayT],
    voxel_size: Any,
    bounds: Any,
    max_points: int,
    max_voxels: int,
    *,
    lengths: Array | None = None,
    offsets: Array | None = None,
) -> HardVoxels[ArrayT]:
    """Collect the first points of each occupied cell, as PointPillars and SECOND take them.

    Cells are those of `voxelize`, in the order in which the points first meet them. Once a cloud
    has ``max_voxels``, points of new cells are dropped, and those of known cells still count. No
    gradient reaches ``points``.

    The number of voxels depends on the data, so this call waits for a GPU. `hard_voxelize_padded`
    does not.

    Args:
        points: ``(N, F)`` or ``(B, N, F)``: x, y, z, and any number of further columns.
        voxel_size: One positive number, or one each for x, y and z.
        bounds: The three lows, then the three highs.
        max_points: The most points to keep in a voxel.
        max_voxels: The most voxels to keep in a cloud.
        lengths: ``(B,)``. Cloud b is its first ``lengths[b]`` points.
        offsets: ``(B + 1,)``. Cloud b is ``points[offsets[b] : offsets[b + 1]]``.

    Returns:
        A named tuple ``(points, cells, counts)``. ``points`` is ``(V, max_points, F)``, with zeros
        after each voxel's points. ``cells`` is ``(V, 3)`` int32 as x, y, z, or for a batch
        ``(V, 4)`` with the cloud first. ``counts`` is ``(V,)``, and at most ``max_points``.

    Examples:
        >>> points = [[2.5, 0, 0], [0.5, 0, 1], [2.25, 0.5, 0], [2.75, 0, 0]]
        >>> voxels, cells, counts = hard_voxelize(points, 1.0, (0, 0, 0, 4, 4, 4), 2, 100)
        >>> voxels[..., 0].tolist(), cells.tolist(), counts.tolist()
        ([[2.5, 2.25], [0.5, 0.0]], [[2, 0, 0], [0, 0, 1]], [2, 1])
    """
    filled = _fill(points, voxel_size, bounds, max_points, max_voxels, lengths, offsets, False)
    return HardVoxels(*trimmed(fill_voxels, filled)[:3])


def hard_voxelize_padded(
    points: Input[ArrayT],
    voxel_size: Any,
    bounds: Any,
    max_points: int,
    max_voxels: int,
    *,
    lengths: Array | None = None,
    offsets: Array | None = None,
) -> PaddedHardVoxels[ArrayT]:
    """`hard_voxelize` with fixed shapes, so it never waits and can be compiled and captured.

    Returns:
        A named tuple ``(points, cells, counts, count)``. V is ``B * max_voxels``, and cloud b has
        ``count[b]`` voxels from row ``b * max_voxels`` on. Spare cells are -1, with points and
        counts of 0.

    Examples:
        >>> clouds = [[[2.5, 0, 0]], [[9, 9, 9]]]
        >>> found = hard_voxelize_padded(clouds, 1.0, (0, 0, 0, 4, 4, 4), 5, 1)
        >>> found.cells.tolist(), found.count.tolist()
        ([[0, 2, 0, 0], [-1, -1, -1, -1]], [1, 0])
    """
    filled = _fill(points, voxel_size, bounds, max_points, max_voxels, lengths, offsets, True)
    return PaddedHardVoxels(*filled)


@planned
def _find(
    points: Array,
    voxel_size: Any,
    bounds: Any,
    max_voxels: int,
    order: str,
    lengths: Array | None,
    offsets: Array | None,
    padded: bool,
) -> list[Array]:
    call = Call(flat=offsets is not None)
    points = call.points("points", points)
    _check_points(call, points)
    clouds = _clouds(call, points, lengths, offsets)
    grid, limit = _grid(voxel_size, bounds, not padded), _limit(call, clouds, max_voxels, padded)
    sort = checks.choice("order", order, ("first", "sorted")) == "sorted"
    cells, counts, voxel, count = call.run(find_voxels, *clouds, *grid, limit, padded, sort)
    voxel = voxel if call.batched else call.index(voxel, 0)
    return [cells, counts, voxel, call.index(count, 0) if padded and not clouds.batched else count]


@planned
def _fill(
    points: Array,
    voxel_size: Any,
    bounds: Any,
    max_points: int,
    max_voxels: int,
    lengths: Array | None,
    offsets: Array | None,
    padded: bool,
) -> list[Array]:
    call = Call(flat=offsets is not None)
    points = call.array("points", points, "NF")
    _check_points(call, points)
    clouds = _clouds(call, call.exact(points), lengths, offsets)
    grid, limit = _grid(voxel_size, bounds, False), _limit(call, clouds, max_voxels, padded)
    depth = checks.integer("max_points", max_points, 1)
    if checks.known(depth > _MOST):
        raise ValueError(f"`max_points` must be at most {_MOST:,}, got {depth:,}.")
    *results, count = call.run(fill_voxels, *clouds, *grid, limit, padded, depth)
    return [*results, call.index(count, 0) if padded and not clouds.batched else count]


class _Clouds(NamedTuple):
    """The leading arguments of both operators."""

    points: Array
    lengths: Array | None
    offsets: Array | None
    batched: bool


def _clouds(call: Call, points: Array, lengths: Array | None, offsets: Array | None) -> _Clouds:
    if call.framework.dtype(points) not in ("float32", "float16", "bfloat16"):
        (points,) = call.geometry(points)  # kernels widen half types themselves
    if offsets is None:
        return _Clouds(points, call.lengths("lengths", lengths), None, call.batched)
    call.one_layout(lengths, offsets)
    return _Clouds(call.index(points, None), None, call.offsets("offsets", offsets, points), True)


def _check_points(call: Call, points: Array) -> None:
    shape = tuple(points.shape)
    batch, size, width = 1 if call.flat else shape[0], shape[-2], shape[-1]
    if batch is None or size is None or width is None:
        call.later(_check_points, call, points)
    elif width < 3:
        raise ValueError(f"`points` must have at least 3 columns, got shape {call.shape(points)}.")
    elif checks.known(batch * size > _MOST):
        raise ValueError(f"`points` may have {_MOST:,} rows in all, got {batch * size:,}.")


def grid_shape(voxel_size: Any, bounds: Any) -> tuple[int, ...]:
    """The number of cells along each axis."""
    return _grid(voxel_size, bounds, False)[2]


def _grid(voxel_size: Any, bounds: Any, may_be_endless: bool) -> tuple[tuple[Any, ...], ...]:
    """The grid's low corner, the size of its cells, and their number along each axis."""
    x, y, z = size = checks.numbers("voxel_size", voxel_size, 3, repeat=True)
    if not (0 < x < math.inf and 0 < y < math.inf and 0 < z < math.inf):
        raise ValueError(f"`voxel_size` must be positive and finite, got {size}.")
    if bounds is None and may_be_endless:
        return (0.0, 0.0, 0.0), size, ()
    bounds = checks.numbers("bounds", bounds, 6)
    shape = []
    for axis in range(3):
        extent = bounds[axis + 3] - bounds[axis]
        if not 0 < extent < math.inf:
            raise ValueError(
                f"`bounds` must be three finite lows and then three greater highs, as in "
                f"(0, -40, -3, 70.4, 40, 1), got {bounds}."
            )
        cells = extent / size[axis]
        if cells <= 0.5:
            raise ValueError(f"`bounds` must span at least one voxel of size {size}, got {bounds}.")
        shape.append(round(cells) if cells < _MOST_CELLS else _MOST_CELLS)
    return bounds[:3], size, tuple(shape)


def _limit(call: Call, clouds: _Clouds, max_voxels: int, padded: bool) -> int:
    limit = checks.integer("max_voxels", max_voxels, 1)
    if padded and clouds.offsets is None:
        _check_rows(call, clouds.points, 0, limit)
    elif padded:
        _check_rows(call, clouds.offsets, 1, limit)
    return _MOST if checks.known(limit > _MOST) else limit


def _check_rows(call: Call, each: Array, spare: int, limit: int) -> None:
    """`each` has an entry for each cloud, and `spare` more."""
    if each.shape[0] is None:
        call.later(_check_rows, call, each, spare, limit)
    elif checks.known(limit > _MOST) or checks.known((each.shape[0] - spare) * limit > _MOST):
        raise ValueError(
            f"`max_voxels` may give {_MOST:,} rows in all, got {limit:,} for each of "
            f"{each.shape[0] - spare:,} clouds."
        )


def _sizes(points: Array, offsets: Array | None, max_voxels: int, padded: bool) -> tuple[int, int]:
    """The lengths of `cells` and of `count`."""
    batch, size, _ = points.shape
    clouds = batch if offsets is None else offsets.shape[0] - 1
    rows, total = clouds * max_voxels, batch * size
    return (rows, clouds) if padded else (_lesser(rows, total), 1)


def _lesser(a: Any, b: Any) -> int:
    """`min` would bind a symbolic size to one side of the other."""
    for size, other in (a, b), (b, a):
        if hasattr(size, "__sym_min__"):  # torch.export fails on the sum below if it may be odd
            return size.__sym_min__(other)
    return (a + b - abs(a - b)) // 2


def _advice(name: str) -> str:
    return f"Use `pointbox.{name}_padded`, whose results have fixed shapes."


@Operator.having(flat=True, trim=Trim((0, 1), 3, _advice("voxelize"), _BEYOND_INT32))
def find_voxels(
    points: Array,
    lengths: Array | None,
    offsets: Array | None,
    batched: bool,
    low: tuple[float, ...],
    size: tuple[float, ...],
    shape: tuple[int, ...],
    max_voxels: int,
    padded: bool,
    sort: bool,
) -> tuple[Result, Result, Result, Result]:
    """Cells, counts, each point's row, and `count`.

    `points` is ``(B, N, F)`` of any float type, where B is 1 if there are `offsets`. `batched` adds
    the cloud's column. A grid with no `shape` is endless. If `padded`, `count` has each cloud's
    number of voxels. Otherwise it has their total, and later rows are left unwritten.
    """
    rows, count = _sizes(points, offsets, max_voxels, padded)
    return (
        ((rows, 4 if batched else 3), "int32"),
        ((rows,), "int64"),
        ((points.shape[0], points.shape[1]), "int64"),
        ((count,), "int64"),
    )


@Operator.having(flat=True, trim=Trim((0, 1, 2), 3, _advice("hard_voxelize")))
def fill_voxels(
    points: Array,
    lengths: Array | None,
    offsets: Array | None,
    batched: bool,
    low: tuple[float, ...],
    size: tuple[float, ...],
    shape: tuple[int, ...],
    max_voxels: int,
    padded: bool,
    max_points: int,
) -> tuple[Result, Result, Result, Result]:
    """Each voxel's first points, then cells, counts and `count` as from `find_voxels`."""
    rows, count = _sizes(points, offsets, max_voxels, padded)
    return (
        ((rows, max_points, points.shape[2]), points.dtype),
        ((rows, 4 if batched else 3), "int32"),
        ((rows,), "int64"),
        ((count,), "int64"),
    )
