"""Pairs within a radius: the public function and its operators, which count and then list them."""

from ..._core import checks
from ..._core.call import Call
from ..._core.operator import Array, Operator, Result
from ..._core.typing import ArrayT, Input
from ..neighbours.spec import layouts

_ADVICE = "Use `pointbox.ball_query`, whose results have fixed shapes."


def radius_pairs(
    points: Input[ArrayT],
    queries: Array,
    radius: float,
    *,
    offsets: Array | None = None,
    query_offsets: Array | None = None,
) -> ArrayT:
    """List every pair of a query and a point within a radius of it, with no cap.

    A point counts by the rule of `ball_query`. The number of pairs depends on the data, so this
    waits for a GPU once.

    Args:
        points: ``(N, 3)``. Further columns are ignored.
        queries: ``(Q, 3)``. Further columns are ignored.
        radius: At least 0.
        offsets: ``(B + 1,)``. Cloud b is ``points[offsets[b] : offsets[b + 1]]``.
        query_offsets: ``(B + 1,)``. Likewise for the queries. It goes with ``offsets``.

    Returns:
        ``(2, E)`` int64 indices, with the queries in the first row and the points in the second.
        The pairs are sorted by query and then by point.

    Examples:
        >>> points = [[5, 0, 0], [0.9, 0, 0], [0.1, 0, 0]]
        >>> radius_pairs(points, [[0, 0, 0], [0, 9, 0], [5, 0, 0]], 1.0).tolist()
        [[0, 0, 2], [1, 2, 0]]
    """
    call = Call(flat=True)
    arrays = call.geometry(call.points("points", points), call.points("queries", queries))
    if offsets is not None or query_offsets is not None:
        offsets, query_offsets = layouts(call, arrays, (None, None), (offsets, query_offsets))
    clouds, radius = (*arrays, offsets, query_offsets), checks.number("radius", radius, 0)
    (edges,) = call.run(count_pairs, *clouds, radius)
    total = call.framework.length(call.index(edges, -1), None, _ADVICE)
    return call.run(list_pairs, *clouds, edges, radius, total)[0]


@Operator.having(flat=True)
def count_pairs(
    points: Array, queries: Array, offsets: Array | None, query_offsets: Array | None, radius: float
) -> tuple[Result]:
    """Where each query's pairs begin, and where the last one's end."""
    return (((queries.shape[0] + 1,), "int64"),)


@Operator.having(flat=True)
def list_pairs(
    points: Array,
    queries: Array,
    offsets: Array | None,
    query_offsets: Array | None,
    edges: Array,
    radius: float,
    total: int,
) -> tuple[Result]:
    """The pairs. `edges` and `total` must be what `count_pairs` gave for these arguments."""
    return (((2, total), "int64"),)
