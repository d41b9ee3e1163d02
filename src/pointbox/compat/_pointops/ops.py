"""Pointcept's ``pointops``.

Clouds lie end to end in ``(N, 3)``, and an `offset` holds each cloud's end. Indices are int32 and
count from the top. A spare slot has the index -1 and the distance 1e5.
"""

import math
from operator import index

import torch
from torch import Tensor
from torch.nn.functional import pad

import pointbox

from .._shared import planned, stacked
from .._shared.copies import pad_nearest, widened, without_repeats
from .._shared.pointnet import cast, constant, expect, expect_integers

__all__ = [
    "aggregation",
    "attention_fusion_step",
    "attention_relation_step",
    "ball_query",
    "ball_query_and_group",
    "batch2offset",
    "farthest_point_sampling",
    "grouping",
    "grouping2",
    "interpolation",
    "interpolation2",
    "knn_query",
    "knn_query_and_group",
    "offset2batch",
    "query_and_group",
    "random_ball_query",
    "subtraction",
]

FAR = 1e5
_TOUCHING = math.sqrt(1e-5)  # a point this near its query is in every shell


def farthest_point_sampling(xyz: Tensor, offset: Tensor, new_offset: Tensor) -> Tensor:
    """``(M,)`` picks, where `new_offset` has each cloud's end among them."""
    total = stacked.checked_ends("new_offset", new_offset, None)[-1]
    return sample(constant(xyz), offset, new_offset, total).int()


def sample(xyz: Tensor, offset: Tensor, new_offset: Tensor, total: int) -> Tensor:
    """`farthest_point_sampling` in int64, for a caller that knows how many picks there are."""
    return stacked.sample(xyz, *_sampling_offsets(xyz, offset, total, new_offset), total)


_sampling_offsets = planned(stacked.offsets_from_ends)


def knn_query(
    nsample: int,
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """``(M, nsample)`` indices and distances, nearest first. The queries default to the points."""
    return nearest(*_clouds(xyz, offset, new_xyz, new_offset), index(nsample), -1, False)


@planned
def nearest(
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor,
    new_offset: Tensor,
    k: int,
    spare: int | None,
    squared: bool,
) -> tuple[Tensor, Tensor]:
    """Indices and distances. A spare slot has the index `spare`, or else its cloud's first row."""
    own, other = layout(xyz, offset, new_xyz, new_offset)
    found = pointbox.knn(xyz, new_xyz, k, offsets=own, query_offsets=other)
    furthest = FAR * FAR if squared else FAR
    return pad_nearest(found, (own, other) if spare is None else spare, furthest, squared)


def layout(
    xyz: Tensor, offset: Tensor, new_xyz: Tensor, new_offset: Tensor
) -> tuple[Tensor, Tensor]:
    """Check the clouds and their queries, and give pointbox's offsets of both."""
    expect("new_xyz", new_xyz, "M", 3)
    return stacked.offsets_from_ends(xyz, offset, new_xyz.shape[0], new_offset)


def _clouds(
    xyz: Tensor, offset: Tensor, new_xyz: Tensor | None, new_offset: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    xyz = constant(xyz)
    if new_xyz is None or new_offset is None:
        return xyz, offset, xyz, offset
    return xyz, offset, constant(new_xyz), new_offset


def ball_query(
    nsample: int,
    max_radius: float,
    min_radius: float,
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """As `knn_query`, for the first points in index order that lie between the radii."""
    if not min_radius < max_radius:
        raise ValueError(f"`min_radius` must be below {max_radius}, got {min_radius}.")
    clouds = xyz, _, new_xyz, _ = _clouds(xyz, offset, new_xyz, new_offset)
    found = _shell(
        *clouds, index(nsample), max(max_radius, _TOUCHING), min_radius * (min_radius > _TOUCHING)
    )
    if min_radius > _TOUCHING:
        on_query = pointbox.gather_distances(xyz, new_xyz, found) == 0  # every search has these
        touching = _shell(*clouds, index(nsample), _TOUCHING, 0.0)
        found = torch.cat([touching, found.masked_fill_(on_query, -1)], 1)
    gaps = pointbox.gather_distances(xyz, new_xyz, found).sqrt_().masked_fill_(found < 0, FAR)
    gaps, order = gaps.sort(stable=True)
    return found.gather(1, order[:, :nsample]).int(), gaps[:, :nsample].contiguous()


@planned
def _shell(
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor,
    new_offset: Tensor,
    k: int,
    outer: float,
    inner: float,
) -> Tensor:
    own, other = layout(xyz, offset, new_xyz, new_offset)
    return without_repeats(
        pointbox.ball_query(
            xyz, new_xyz, outer, k, min_radius=inner, offsets=own, query_offsets=other
        )
    )


def random_ball_query(
    nsample: int,
    max_radius: float,
    min_radius: float,
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
    order: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`ball_query` on each cloud in a random order, or in `order`."""
    xyz, offset, new_xyz, new_offset = _clouds(xyz, offset, new_xyz, new_offset)
    if order is None:
        order = torch.randperm(len(xyz), device=xyz.device)
        order = order[_cloud_of(order, offset).argsort(stable=True)]
    found, gaps = ball_query(
        nsample, max_radius, min_radius, xyz[order], offset, new_xyz, new_offset
    )
    return pad(order.int(), (0, 1), value=-1)[found], gaps


def _cloud_of(rows: Tensor, offset: Tensor) -> Tensor:
    return torch.bucketize(rows, offset.to(rows.device), right=True)


def grouping(
    idx: Tensor, feat: Tensor, xyz: Tensor, new_xyz: Tensor | None = None, with_xyz: bool = False
) -> Tensor:
    """``(M, K, C)``, or ``(M, K, 3 + C)`` with offsets from the queries first. -1 gives zeros."""
    if not with_xyz:
        return grouping2(feat, idx)
    expect("xyz", xyz, "N", 3)
    return _group(xyz, xyz if new_xyz is None else new_xyz, idx, feat)


@planned
def _group(xyz: Tensor, new_xyz: Tensor, idx: Tensor, feat: Tensor) -> Tensor:
    return pointbox.group_points(xyz, new_xyz, widened(idx), feat)


@planned
def grouping2(input: Tensor, idx: Tensor) -> Tensor:
    """``(N, C)`` by ``(M, K)`` gives ``(M, K, C)``, in at least float32."""
    expect("feat", input, "N", "C")
    expect("idx", idx, "M", "K")
    wide = input if input.dtype == torch.float64 else cast(input, torch.float32)
    return pointbox.gather_points(wide, widened(idx))


def knn_query_and_group(
    feat: Tensor,
    xyz: Tensor,
    offset: Tensor | None = None,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
    idx: Tensor | None = None,
    nsample: int | None = None,
    with_xyz: bool = False,
) -> tuple[Tensor, Tensor]:
    """The `grouping` of `idx` or else of a `knn_query`, and those indices."""
    if idx is None:
        if nsample is None or offset is None:
            raise ValueError("Without `idx`, pass `nsample` and `offset`.")
        idx, _ = knn_query(nsample, xyz, offset, new_xyz, new_offset)
    return grouping(idx, feat, xyz, new_xyz, with_xyz), idx


def ball_query_and_group(
    feat: Tensor,
    xyz: Tensor,
    offset: Tensor | None = None,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
    idx: Tensor | None = None,
    max_radio: float | None = None,
    min_radio: float = 0,
    nsample: int | None = None,
    with_xyz: bool = False,
) -> tuple[Tensor, Tensor]:
    """The `grouping` of `idx` or else of a `ball_query`, and those indices."""
    if idx is None:
        if nsample is None or offset is None or max_radio is None:
            raise ValueError("Without `idx`, pass `nsample`, `offset` and `max_radio`.")
        idx, _ = ball_query(nsample, max_radio, min_radio, xyz, offset, new_xyz, new_offset)
    return grouping(idx, feat, xyz, new_xyz, with_xyz), idx


def query_and_group(
    nsample: int,
    xyz: Tensor,
    new_xyz: Tensor | None,
    feat: Tensor,
    idx: Tensor | None,
    offset: Tensor,
    new_offset: Tensor | None,
    dilation: int = 0,
    with_feat: bool = True,
    with_xyz: bool = True,
) -> Tensor | tuple[Tensor, Tensor]:
    """As `knn_query_and_group`, with gaps of `dilation` neighbours, or fewer in small clouds."""
    if idx is None:
        points, offset, queries, ends = _clouds(xyz, offset, new_xyz, new_offset)
        reach = 1 + (nsample - 1) * (dilation + 1)
        found, _ = knn_query(reach, points, offset, queries, ends)
        spans = pad(offset, (1, 0)).diff().to(found.device).double().clamp(1, reach) - 1
        steps = spans[_cloud_of(torch.arange(len(found), device=found.device), ends), None]
        slots = torch.arange(nsample, device=found.device)
        skipped = steps / max(nsample - 1, 1) - 1
        idx = found.gather(1, ((skipped + 1) * slots).long())
    return (grouping(idx, feat, xyz, new_xyz, with_xyz), idx) if with_feat else idx


def interpolation(
    xyz: Tensor, new_xyz: Tensor, feat: Tensor, offset: Tensor, new_offset: Tensor, k: int = 3
) -> Tensor:
    """``(M, C)``: the mean of the `k` nearest rows, by inverse distance, in at least float32.

    A spare slot reads the last row of the whole batch, with the weight of a distance of 1e5.
    """
    expect("feat", feat, len(xyz), "C")
    idx, gaps = nearest(*_clouds(xyz, offset, new_xyz, new_offset), index(k), len(xyz) - 1, False)
    weights = gaps.add_(1e-8).reciprocal_()
    return _blend(feat, idx, weights.div_(weights.sum(1, keepdim=True)))


@planned
def _blend(feat: Tensor, idx: Tensor, weights: Tensor) -> Tensor:
    return pointbox.interpolate_points(feat, widened(idx), weights)


interpolation2 = interpolation


def subtraction(input1: Tensor, input2: Tensor, idx: Tensor) -> Tensor:
    """``(N, K, C)``: each row of `input1` less its neighbours in `input2`."""
    neighbours = grouping2(input2, idx)
    expect("input1", input1, *neighbours.shape[::2])
    return input1[:, None] - neighbours


def aggregation(input: Tensor, position: Tensor, weight: Tensor, idx: Tensor) -> Tensor:
    """``(N, C)``: the weighted sum of each neighbour plus its position.

    `weight` is ``(N, K, W)``, and channel c takes its column ``c % W``.
    """
    neighbours = grouping2(input, idx)
    expect("position", position, *neighbours.shape)
    expect("weight", weight, *idx.shape, "W")
    channels, width = input.shape[1], weight.shape[2]
    weights = weight.repeat(1, 1, math.ceil(channels / width))[..., :channels]
    return ((neighbours + position) * weights).sum(1)


def attention_relation_step(
    query: Tensor, key: Tensor, weight: Tensor, index_target: Tensor, index_refer: Tensor
) -> Tensor:
    """``(M, G)``: for each pair and group, the weighted dot product of a query and a key."""
    expect("query", query, "N", "G", "C")
    expect("key", key, "N", *query.shape[1:])
    expect("weight", weight, query.shape[2])
    expect_integers("index_refer", index_refer, len(index_target))
    return (_take(query, index_target) * _take(key, index_refer) * weight.detach()).sum(2)


def attention_fusion_step(
    weight: Tensor, value: Tensor, index_target: Tensor, index_refer: Tensor
) -> Tensor:
    """``(N, G, C)``: the sum of each target's values, by ``(M, G)`` weights."""
    expect("value", value, "N", "G", "C")
    expect("weight", weight, len(index_refer), value.shape[1])
    weighted = (weight[..., None] * _take(value, index_refer)).flatten(1)
    return pointbox.scatter_points(weighted, index_target, len(value)).view(value.shape)


def _take(groups: Tensor, rows: Tensor) -> Tensor:
    return pointbox.gather_points(groups.flatten(1), rows).view(*rows.shape, *groups.shape[1:])


def offset2batch(offset: Tensor) -> Tensor:
    """Each row's cloud, in int64."""
    total = stacked.checked_ends("offset", offset, None)[-1]
    return _cloud_of(torch.arange(total, device=offset.device), offset)


def batch2offset(batch: Tensor) -> Tensor:
    """Each cloud's end, in int32."""
    return batch.bincount().cumsum(0, dtype=torch.int32)
