"""Clouds laid end to end and given by where each ends, as the pointops libraries take them."""

from torch import Tensor
from torch.nn.functional import pad

from ..._core import checks
from ..._core.call import Call
from ..._frameworks.torch.state import is_readable
from ..._ops.sampling.spec import sample_flat_points
from .copies import first_rows, kernels_for
from .pointnet import expect, expect_integers


def offsets_from_ends(
    points: Tensor, ends: Tensor, query_rows: int, query_ends: Tensor
) -> tuple[Tensor, Tensor]:
    """pointbox's offsets of the points and of the queries. Checking them waits for no GPU."""
    expect("xyz", points, "N", 3)
    expect_integers("offset", ends, "B")
    expect_integers("new_offset", query_ends, ends.shape[0])
    if (kernels := kernels_for(points)) and points.device == ends.device == query_ends.device:
        return kernels.offsets_from_ends(ends, points.shape[0], query_ends, query_rows)  # type: ignore[no-any-return]
    return _offsets("offset", ends, points.shape[0], points), _offsets(
        "new_offset", query_ends, query_rows, points
    )


def _offsets(name: str, ends: Tensor, rows: int, like: Tensor) -> Tensor:
    if is_readable(ends):
        checked_ends(name, ends, rows)
    return pad(ends, (1, 0)).to(like.device, non_blocking=like.is_cuda)


def checked_ends(name: str, ends: Tensor, rows: int | None) -> list[int]:
    """The offsets on the host. They must reach `rows`, if that is given."""
    expect_integers(name, ends, "B")
    offsets = [0, *checks.on_host(f"`{name}`", ends)]
    if offsets != sorted(offsets) or rows not in (None, offsets[-1]):
        goal = "" if rows is None else f" to the number of rows, {rows}"
        raise ValueError(
            f"`{name}` must hold each cloud's end, and so rise{goal}, got {ends}. For clouds of 3 "
            f"and 5 rows it is [3, 8]."
        )
    return offsets


def sample(points: Tensor, offsets: Tensor, slots: Tensor, total: int) -> Tensor:
    """`total` furthest points, of which cloud b has those from ``slots[b]`` to ``slots[b + 1]``.

    Past a cloud's distinct positions, each pick is its first row. The public function would read
    the counts from the GPU.
    """
    call = Call(flat=True)
    (points,) = call.geometry(call.points("xyz", points))
    offsets, slots = (call.integers("offset", each, "B") for each in (offsets, slots))
    picks, gaps = call.run(sample_flat_points, points, offsets, slots, None, 0, total)
    if is_readable(gaps) and gaps.numpy().all():
        return picks  # type: ignore[no-any-return]
    return picks.where(gaps > 0, first_rows(offsets, slots, total)[:, 0])  # type: ignore[no-any-return]
