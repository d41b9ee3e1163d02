"""Flat batches, grouping, pairs, neighbours by features and the Chamfer distance."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np

import pointbox

from ..case import Case, Peer, Target, Trial, share
from ..data import boxes, scan, shuffled, subsets, turned
from ..devices import Array, Device, to_numpy
from .neighbours import Clouds, sampled

_RAW = sampled(partial(subsets, 4, 16384), 2048)
_UNEVEN = [100_000, 30_000, 8000, *[500] * 61]


def _grids() -> tuple[Array, Array]:
    """PV-RCNN's second stage: keypoints, and 6 x 6 x 6 points in each of 128 proposals a cloud."""
    steps = (np.indices((6, 6, 6)).reshape(3, -1).T + 0.5) / 6 - 0.5
    grids = [turned(steps * box[3:6], box[6]) + box[:3] for box in boxes(4 * 128)]
    return _RAW()[1], np.float32(grids).reshape(4, -1, 3)


def _shuffled_grids() -> tuple[Array, Array]:
    keypoints, grids = _grids()
    return keypoints, shuffled(grids)


def _stacked(device: Device, clouds: Array) -> tuple[Array, Array, Array]:
    """The rows, their offsets, and the sizes that mmcv takes."""
    sizes = np.array([*map(len, clouds)])
    arrays = np.concatenate(clouds), np.cumsum([0, *sizes]), np.int32(sizes)
    return tuple(map(device.put, arrays))


def _flat_ball(make: Clouds, radius: float, device: Device) -> Trial:
    clouds, centres = make()
    points, offsets, sizes = _stacked(device, clouds)
    queries, query_offsets, counts = _stacked(device, centres)
    firsts = np.repeat(to_numpy(offsets)[:-1], to_numpy(counts))[:, None]

    def mmcv() -> Peer:
        from mmcv.ops import ball_query

        def from_the_top(found: Array) -> Array:
            return (found + device.put(firsts)).where(found[:, :1] >= 0, -1)

        return Peer(
            [lambda: ball_query(0, radius, 16, points, queries, sizes, counts)], from_the_top
        )

    flat = {"offsets": offsets, "query_offsets": query_offsets}
    return Trial(
        lambda: pointbox.ball_query(points, queries, radius, 16, **flat),
        lambda ours, theirs: share(ours.indices != theirs),
        tolerance=1e-3,  # points within rounding of the radius
        gpu={"mmcv": mmcv},
    )


def _flat_group(device: Device) -> Trial:
    from pointbox.compat.mmcv import grouping_operation

    clouds, centres = _grids()
    values = np.random.default_rng(0).random((*clouds.shape[:2], 128), np.float32)
    features, _, sizes = _stacked(device, values)
    indices, _, counts = _stacked(device, pointbox.ball_query(clouds, centres, 1.6, 16)[0].clip(0))
    arguments = (features, indices.int(), sizes, counts)

    def mmcv() -> Peer:
        from mmcv.ops import grouping_operation

        return Peer([lambda: grouping_operation(*arguments)])

    return Trial(lambda: grouping_operation(*arguments), gpu={"mmcv": mmcv})


def _flat_sample(sizes: list[int], device: Device) -> Trial:
    clouds = [subsets(1, size, "kitti")[0] + np.float32(at) for at, size in enumerate(sizes)]
    points, offsets, _ = _stacked(device, clouds)
    counts, edges = [size // 4 for size in sizes], to_numpy(offsets).tolist()

    def each(sample: Callable[[Array, int], Array]) -> Peer:
        jobs = [*zip(pairwise(edges), counts, strict=True)]
        return Peer(
            [lambda: [sample(points[top:end], count) for (top, end), count in jobs]],
            lambda found: np.concatenate(
                [to_numpy(picks).ravel() + top for picks, top in zip(found, edges, strict=False)]
            ),
        )

    def mmcv() -> Peer:
        from mmcv.ops import furthest_point_sample

        return each(lambda cloud, count: furthest_point_sample(cloud[None], count))

    return Trial(
        lambda: pointbox.furthest_point_sample(points, counts, offsets=offsets),
        lambda ours, theirs: share(~np.isin(to_numpy(ours), theirs)),
        tolerance=1e-2,  # ties
        gpu={"mmcv": mmcv},
    )


def _group(device: Device) -> Trial:
    clouds, picks = sampled(partial(subsets, 8, 4096), 1024)()
    points, centres = device.put(clouds), device.put(picks)
    transposed = device.put(np.random.default_rng(0).random((8, 96, 4096), np.float32))
    features = transposed.swapaxes(1, 2)
    indices = device.put(pointbox.ball_query(clouds, picks, 1.0, 32).indices)

    def mmcv() -> Peer:
        import torch
        from mmcv.ops import grouping_operation

        def run(indices: Array = indices.int()) -> Array:  # noqa: B008
            offsets = grouping_operation(points.mT.contiguous(), indices) - centres.mT[..., None]
            return torch.cat([offsets, grouping_operation(transposed, indices)], 1)

        return Peer([run], lambda groups: groups.permute(0, 2, 3, 1))

    def numpy() -> Peer:
        at = np.arange(8)[:, None, None], indices
        return Peer([lambda: np.concatenate([points[at] - centres[:, :, None], features[at]], 3)])

    return Trial(
        lambda: pointbox.group_points(points, centres, indices, features),
        gpu={"mmcv": mmcv},
        cpu={"numpy": numpy},
    )


def _pairs(device: Device) -> Trial:
    (cloud,), (centres,) = sampled(scan, 30_000)()
    points, queries = device.put(cloud), device.put(centres)

    def torch() -> Peer:
        import torch

        def run() -> Array:  # its quick form, by a matrix product, needs float64 to be right
            blocks = queries.double().split(2048)
            return torch.cat([(torch.cdist(b, points.double()) < 0.5).nonzero() for b in blocks])

        return Peer([run], len)

    def scipy() -> Peer:
        from scipy.spatial import cKDTree

        def lists() -> int:
            options = {"workers": device.threads, "return_sorted": True}
            return sum(map(len, cKDTree(points).query_ball_point(queries, 0.5, **options)))

        def table() -> int:
            trees = cKDTree(queries), cKDTree(points)
            return len(trees[0].sparse_distance_matrix(trees[1], 0.5, output_type="ndarray"))

        return Peer([lists, table])

    return Trial(
        lambda: pointbox.radius_pairs(points, queries, 0.5),
        lambda ours, theirs: abs(ours.shape[1] / theirs - 1),
        tolerance=1e-4,
        gpu={"torch": torch},
        cpu={"scipy": scipy},
    )


def _by_features(batch: int, device: Device) -> Trial:
    rows = device.put(np.random.default_rng(0).random((batch, 4096, 64), np.float32))

    def torch() -> Peer:
        import torch

        x = torch.as_tensor(rows)

        def run() -> Array:  # as DGCNN's authors write it, less the queries' own squares
            return torch.baddbmm(x.square().sum(2)[:, None], x, x.mT, alpha=-2).topk(
                20, largest=False
            )

        return Peer([run], lambda found: to_numpy(found.indices))

    return Trial(
        lambda: pointbox.feature_knn(rows, rows, 20),
        lambda ours, theirs: share(to_numpy(ours.indices) != theirs),
        tolerance=1e-2,  # the product's rounding swaps near ties
        gpu={"torch": torch},
        cpu={"torch": torch},
    )


def _chamfer(device: Device) -> Trial:
    a, b = map(device.put, np.split(subsets(16, 8192), 2))

    def torch() -> Peer:
        import torch

        def run() -> Array:
            gaps = torch.cdist(a, b)
            return gaps.amin(2).square().mean(1) + gaps.amin(1).square().mean(1)

        return Peer([run])

    def scipy() -> Peer:
        from scipy.spatial import cKDTree

        def mean(own: Array, other: Array) -> float:
            return (cKDTree(other).query(own, workers=device.threads)[0] ** 2).mean()

        return Peer(
            [lambda: np.array([mean(x, y) + mean(y, x) for x, y in zip(a, b, strict=True)])]
        )

    return Trial(
        lambda: pointbox.chamfer_distance(a, b),
        lambda ours, theirs: share(abs(ours / theirs - 1) > 0.02),  # cdist's rounding
        gpu={"torch": torch},
        cpu={"scipy": scipy},
    )


_GPU = ("gpu",)

# fmt: off
CASES = {
    "workloads": [
        Case("flat_ball_raw", "4 flat clouds of 16,384, 2,048 queries each, r 0.8, k 16",
             partial(_flat_ball, _RAW, 0.8), Target(10, 20)),
        Case("flat_ball_grid", "4 flat clouds of 2,048, 27,648 grid points each, r 1.6, k 16",
             partial(_flat_ball, _grids, 1.6), Target(1.2, 2.5)),
        Case("flat_group_grid", "128 features by those indices, channels before k",
             _flat_group, Target(3, 5), devices=_GPU),
    ],
    "general": [
        Case("flat_ball_shuffled", "flat_ball_grid with its queries shuffled",
             partial(_flat_ball, _shuffled_grids, 1.6)),
        Case("flat_fps_uneven", "a quarter of each of 64 flat clouds, of 500 to 100,000",
             partial(_flat_sample, _UNEVEN)),
        Case("flat_fps_32x1k", "a quarter of each of 32 flat clouds, of 900 to 1,148",
             partial(_flat_sample, [*range(900, 1156, 8)])),
        Case("group_8x4k", "8 x 1,024 groups of 32, with 96 channels-first features", _group),
        Case("pairs_120k", "full scan, 30,000 queries, every pair within 0.5", _pairs),
        Case("feature_knn_8x4k", "8 x 4,096 x 64 features against themselves, k 20",
             partial(_by_features, 8)),
        Case("chamfer_8x8k", "8 pairs of clouds of 8,192", _chamfer),
    ],
}
# fmt: on
