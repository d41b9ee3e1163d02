"""Ball query, nearest neighbours, gathering, interpolation and sampling by features."""

from collections.abc import Callable
from functools import partial

import numpy as np

import pointbox

from .. import hostile
from ..case import HOSTILE, Case, Peer, Target, Trial, affordable, share
from ..data import scan, shuffled, subsets, sweeps
from ..devices import Array, Device, to_numpy

Clouds = Callable[[], tuple[Array, Array]]
"""Makes points and queries."""

_MMCV_PAIRS = 2e12


def sampled(make: Callable[[], Array], count: int) -> Clouds:
    """Clouds, with furthest-point samples of them as queries."""

    def clouds() -> tuple[Array, Array]:
        points = make()
        return points, pointbox.gather_points(points, pointbox.furthest_point_sample(points, count))

    return clouds


def itself(make: Callable[[], Array]) -> Clouds:
    return lambda: (make(),) * 2


def swapped(clouds: Clouds) -> Clouds:
    return lambda: clouds()[::-1]


def far_above(clouds: Clouds) -> tuple[Array, Array]:
    points, queries = clouds()
    return points, queries + np.float32([0, 0, 1000])


def ball(clouds: Clouds, radius: float = 0.5, k: int = 32) -> Callable[[Device], Trial]:
    return lambda device: _ball(device, *clouds(), radius, k)


def _ball(device: Device, clouds: Array, centres: Array, radius: float, k: int) -> Trial:
    points, queries = device.put(clouds), device.put(centres)

    def mmcv() -> Peer:
        from mmcv.ops import ball_query

        affordable(clouds.size * centres.shape[1] / 3, _MMCV_PAIRS)
        return Peer([lambda: ball_query(0, radius, k, points, queries)])

    def scipy() -> Peer:
        from scipy.spatial import cKDTree

        def run(queries: Array = queries) -> list[Array]:
            within = radius * (1 - 1e-9)  # it counts points on the sphere
            options = {"r": within, "workers": device.threads, "return_sorted": True}
            pairs = zip(points, queries, strict=True)
            return [cKDTree(cloud).query_ball_point(near, **options) for cloud, near in pairs]

        def first_k(scenes: list[Array]) -> Array:
            return np.array([[(hits + hits[:1] * k)[:k] for hits in scene] for scene in scenes])

        # It lists every point of every ball.
        affordable(
            1000 * sum(len(hits) for scene in run(queries[:, ::1000]) for hits in scene), 5e7
        )
        return Peer([run], first_k)

    return Trial(
        lambda: pointbox.ball_query(points, queries, radius, k),
        lambda ours, theirs: share(ours.indices != theirs),
        tolerance=1e-3,  # points within rounding of the radius
        gpu={"mmcv": mmcv},
        cpu={"scipy": scipy},
    )


def nearest(clouds: Clouds, k: int = 16) -> Callable[[Device], Trial]:
    return lambda device: _nearest(device, *clouds(), k)


def _nearest(device: Device, clouds: Array, centres: Array, k: int) -> Trial:
    points, queries = device.put(clouds), device.put(centres)

    def mmcv() -> Peer:
        from mmcv.ops import knn, three_nn

        affordable(clouds.size * centres.shape[1] / 3, _MMCV_PAIRS)
        if k == 3:
            return Peer([lambda: three_nn(queries, points)], lambda answer: answer[1])
        return Peer([lambda: knn(k, points, queries)], lambda indices: indices.swapaxes(1, 2))

    def scipy() -> Peer:
        from scipy.spatial import cKDTree

        def run(**options: bool) -> list[Array]:
            return [
                cKDTree(cloud, **options).query(near, k, workers=device.threads)[1]
                for cloud, near in zip(points, queries, strict=True)
            ]

        # It is as slow as brute force on repeated points and on far queries.
        tree = cKDTree(points[0])
        affordable(min(device.once(lambda: tree.query(queries[0, :50], k))[1] for _ in range(3)), 5)
        quick_builds = [partial(run, balanced_tree=False, compact_nodes=c) for c in (True, False)]
        return Peer([run, *quick_builds], np.stack)

    def differs(ours: Array, theirs: Array) -> float:
        """By distance, since the peers break ties their own way."""
        gaps = np.stack([c[i] for c, i in zip(clouds, to_numpy(theirs), strict=True)])
        gaps -= centres[:, :, None]
        return share(~np.isclose(to_numpy(ours.distances), np.linalg.norm(gaps, axis=-1)))

    return Trial(
        lambda: pointbox.knn(points, queries, k), differs, gpu={"mmcv": mmcv}, cpu={"scipy": scipy}
    )


def _features(
    device: Device, clouds: Array, width: int, channels_first: bool
) -> tuple[Array, Array]:
    """Features in the layout asked for, and the same as mmcv wants them."""
    values = np.random.default_rng(0).random((*clouds.shape[:2], width), np.float32)
    transposed = device.put(values.swapaxes(1, 2))
    return transposed.swapaxes(1, 2) if channels_first else device.put(values), transposed


def _gather(channels_first: bool, device: Device) -> Trial:
    clouds, centres = _8X16K()
    features, transposed = _features(device, clouds, 96, channels_first)
    indices = device.put(pointbox.ball_query(clouds, centres, 0.5, 32).indices)
    scenes = device.put(np.arange(len(clouds))[:, None, None])

    def mmcv() -> Peer:
        from mmcv.ops import grouping_operation

        run = partial(grouping_operation, transposed, indices.int())
        return Peer([run], lambda groups: groups.permute(0, 2, 3, 1))

    def indexing() -> Peer:
        return Peer([lambda: features[scenes, indices]])

    return Trial(
        lambda: pointbox.gather_points(features, indices),
        gpu={"mmcv": mmcv, "torch": indexing},
        cpu={"numpy": indexing},
    )


def _interpolate(channels_first: bool, device: Device) -> Trial:
    centres, clouds = _8X16K()
    features, transposed = _features(device, clouds, 256, channels_first)
    indices, weights = map(device.put, pointbox.knn(clouds, centres, 3))
    scenes = device.put(np.arange(len(clouds))[:, None, None])

    def mmcv() -> Peer:
        from mmcv.ops import three_interpolate

        run = partial(three_interpolate, transposed, indices.int(), weights)
        return Peer([run], lambda blended: blended.swapaxes(1, 2))

    def numpy() -> Peer:
        return Peer([lambda: np.einsum("bqk,bqkc->bqc", weights, features[scenes, indices])])

    return Trial(
        lambda: pointbox.interpolate_points(features, indices, weights),
        lambda ours, theirs: share(abs(ours - theirs) > 1e-4),
        gpu={"mmcv": mmcv},
        cpu={"numpy": numpy},
    )


def _sample_features(device: Device) -> Trial:
    clouds = sampled(partial(subsets, 4, 16384), 4096)()[1]
    values = np.random.default_rng(0).random((4, 4096, 64), np.float32)
    features = device.put(np.concatenate([clouds, values], axis=2))

    def mmcv() -> Peer:
        import torch
        from mmcv.ops import furthest_point_sample_with_dist

        return Peer(
            [lambda: furthest_point_sample_with_dist(torch.cdist(features, features).square(), 512)]
        )

    return Trial(
        lambda: pointbox.furthest_feature_sample(features, 512),
        lambda ours, theirs: share(ours[:, :32] != theirs[:, :32]),  # cdist's rounding tells later
        gpu={"mmcv": mmcv},
    )


_8X16K, _120K = sampled(partial(subsets, 8, 16384), 4096), sampled(scan, 30_000)
_SHUFFLED, _1M = sampled(lambda: shuffled(scan()), 30_000), itself(partial(sweeps, 10**6))
_HOSTILE = {
    name: (what, sampled(partial(make, 100_000), 25_000))
    for name, (what, make) in hostile.CLOUDS.items()
}

# fmt: off
CASES = {
    "workloads": [
        Case("ball_8x16k", "8 clouds of 16,384, 4,096 queries, r 0.5, k 32",
             ball(_8X16K), Target(10, 20)),
        Case("ball_120k", "full scan, 30,000 queries, r 0.5, k 32", ball(_120K), Target(55, 100)),
        Case("knn_8x16k", "8 clouds of 16,384, 4,096 queries, k 16",
             nearest(_8X16K), Target(9, 18)),
        Case("knn_120k", "full scan, 30,000 queries, k 16",
             nearest(_120K), Target(45, 80), Target(4, 8)),
        Case("three_nn_8x16k", "8 clouds of 4,096, 16,384 queries, k 3",
             nearest(swapped(_8X16K), 3), Target(3, 6)),
        Case("gather_8x16k", "8 x 16,384 x 96 features by the indices of ball_8x16k",
             partial(_gather, False), Target(3.5, 5.5)),
        Case("gather_8x16k_view", "the same, from a channels-first view",
             partial(_gather, True), Target(2, 4)),
    ],
    "general": [
        Case("ball_shuffled", "full scan, shuffled, 30,000 queries, r 0.5", ball(_SHUFFLED)),
        Case("ball_8x16k_r4", "8 clouds of 16,384, 4,096 queries, r 4", ball(_8X16K, 4.0)),
        Case("ball_256x512", "256 clouds of 512, 128 queries, r 0.4, k 16",
             ball(sampled(partial(subsets, 256, 512), 128), 0.4, 16)),
        Case("knn_120k_k64", "full scan, 30,000 queries, k 64", nearest(_120K, 64)),
        Case("knn_32x1k", "32 clouds of 1,024 against themselves, k 20",
             nearest(itself(partial(subsets, 32, 1024)), 20)),
        Case("interpolate_8x16k", "8 x 4,096 x 256 features to 16,384 points",
             partial(_interpolate, False)),
        Case("interpolate_view", "interpolation from a channels-first view",
             partial(_interpolate, True)),
        Case("feature_fps_4x4k", "4 x 4,096 x 67 features to 512", _sample_features),
    ],
    "hostile": [
        *(Case(f"{search.__name__.replace('nearest', 'knn')}_{name}",
               f"{what}, 100,000 points, 25,000 queries", search(clouds), HOSTILE, HOSTILE)
          for search in (ball, nearest) for name, (what, clouds) in _HOSTILE.items()),
        Case("ball_whole_scene", "full scan, 30,000 queries, r 500",
             ball(_120K, 500.0), HOSTILE, HOSTILE),
        Case("knn_far_queries", "full scan, 30,000 queries 1 km above it",
             nearest(partial(far_above, _120K)), HOSTILE, HOSTILE),
    ],
    "growth": [
        Case("ball_1m", "1,000,000 points and as many queries", ball(_1M), base="ball_120k"),
        Case("knn_1m", "1,000,000 points and as many queries", nearest(_1M), base="knn_120k"),
    ],
}
# fmt: on
