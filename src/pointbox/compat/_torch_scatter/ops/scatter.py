"""``scatter`` and its named forms."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._shared import checks
from .rows import EXTREMES, broadcast, named, reduce_along, size_for


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduce the values along `dim` that share an index, by "sum", "mul", "mean", "min" or "max".

    The result has `dim_size` entries there, or one more than the highest index. The values already
    in `out` take part, though a mean does not count them.
    """
    checks.choice("reduce", reduce, ("sum", "add", "mul", "mean", *EXTREMES))
    return scatter_into(src, index, dim, out, dim_size, "sum" if reduce == "add" else reduce)[0]


def scatter_into(
    src: Tensor,
    index: Tensor,
    dim: int,
    out: Tensor | None,
    size: int | None,
    reduce: str,
    with_places: bool = False,
) -> tuple[Tensor, Any]:
    """As `reduce_along`, with the library's `out` and `dim_size`."""
    length, dim = src.shape[dim], dim % src.ndim
    size = size_for(index, size if out is None else out.shape[dim])
    if out is None:
        return reduce_along(src, index, dim, size, reduce, with_places)
    if reduce in ("sum", "mean"):
        out.add_(reduce_along(src, index, dim, size, "sum")[0])
        if reduce == "mean":
            counts = reduce_along(torch.ones_like(src), index, dim, size, "sum")[0].clamp_min(1)
            out.div_(counts, rounding_mode=None if out.is_floating_point() else "floor")
        return out, None
    # The values of `out` go first, so that they win ties.
    own = broadcast(torch.arange(size, device=src.device), out, dim)
    index = torch.cat([own, broadcast(index, src, dim)], dim)
    values, places = reduce_along(torch.cat([out, src], dim), index, dim, size, reduce, with_places)
    return out.copy_(values), (places - size).where(places >= size, length) if with_places else None


def _by(reduce: str) -> Callable[..., Any]:
    def function(
        src: Tensor,
        index: Tensor,
        dim: int = -1,
        out: Tensor | None = None,
        dim_size: int | None = None,
    ) -> Any:
        results = scatter_into(src, index, dim, out, dim_size, reduce, reduce in EXTREMES)
        return results if reduce in EXTREMES else results[0]

    return named(function, f"scatter_{reduce}", "scatter", reduce)


scatter_sum = scatter_add = _by("sum")
scatter_mul, scatter_mean, scatter_min, scatter_max = map(_by, ("mul", "mean", *EXTREMES))
