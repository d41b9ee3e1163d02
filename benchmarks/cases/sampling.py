"""Furthest point sampling."""

from collections.abc import Callable
from functools import partial

import numpy as np

import pointbox

from .. import hostile
from ..case import HOSTILE, Case, Peer, Target, Trial, affordable
from ..data import scan, shuffled, subsets, sweeps, tilted
from ..devices import Array, Device, to_numpy


def sample(make: Callable[[], Array], count: int) -> Callable[[Device], Trial]:
    return lambda device: _trial(device, make(), count)


def _trial(device: Device, clouds: Array, count: int) -> Trial:
    points = device.put(clouds)
    batch, size, _ = clouds.shape

    def mmcv() -> Peer:
        from mmcv.ops import furthest_point_sample

        affordable(size * count, 2e10)
        return Peer([lambda: furthest_point_sample(points, count)])

    def torch_fps() -> Peer:
        from torch_fps import farthest_point_sampling

        affordable(size * count, 4e9)
        valid = device.put(np.ones((batch, size), bool))
        fastest = {"random_start": False, "validate": False, "assume_finite": True}
        run = partial(farthest_point_sampling, points, valid, count, **fastest)
        return Peer([run], compiles=True)

    def kaolin() -> Peer:
        from kaolin.ops.pointcloud import farthest_point_sampling

        return Peer([lambda: farthest_point_sampling(points, count)], compiles=True)

    def fpsample() -> Peer:
        from fpsample import bucket_fps_kdline_sampling

        def run(height: int) -> Array:
            return [bucket_fps_kdline_sampling(c, count, height, start_idx=0) for c in points]

        affordable(size, 2e6)
        heights = range(max(size.bit_length() - 12, 1), size.bit_length() - 5)
        return Peer([partial(run, height) for height in heights], np.stack)

    def open3d() -> Peer:
        import torch
        from open3d.ml.torch.ops import furthest_point_sampling

        affordable(batch * size * count, 6e8)
        return Peer([partial(furthest_point_sampling, torch.from_numpy(points), count)])

    def differs(ours: Array, theirs: Array) -> float:
        theirs = to_numpy(theirs).astype(np.int64)
        if theirs[:, 0].any():  # fpsample and Kaolin choose their own first point
            ours = pointbox.furthest_point_sample(points, count, start=theirs[:, 0])
        return 1 - sum(map(_same_up_to_a_tie, clouds, to_numpy(ours), theirs)) / batch

    return Trial(
        lambda: pointbox.furthest_point_sample(points, count),
        differs,
        gpu={"mmcv": mmcv, "torch-fps": torch_fps, "kaolin": kaolin},
        cpu={"fpsample": fpsample, "open3d": open3d},
    )


def _same_up_to_a_tie(cloud: Array, ours: Array, theirs: Array) -> bool:
    """The peers break ties their own way, after which two right answers need not meet again."""
    step = np.argmax(ours != theirs)
    if step == 0:
        return bool(ours[0] == theirs[0])
    gaps = cloud[[ours[step], theirs[step]], None].astype(np.float64) - cloud[ours[:step]]
    mine, other = (gaps**2).sum(2).min(1)
    return bool(np.isclose(mine, other, rtol=1e-6, atol=0))


_16K, _8X16K = partial(subsets, 1, 16384), partial(subsets, 8, 16384)

# fmt: off
CASES = {
    "workloads": [
        Case("fps_100x512", "100 clouds of 512 to 128",
             sample(lambda: subsets(100, 512), 128), Target(1.8, 3)),
        Case("fps_32x1k", "32 clouds of 1,024 to 512",
             sample(lambda: subsets(32, 1024), 512), Target(2.5, 4)),
        Case("fps_1x16k", "16,384 points to 4,096",
             sample(_16K, 4096), Target(30, 60), Target(9, 20)),
        Case("fps_8x16k", "8 clouds of 16,384 to 4,096", sample(_8X16K, 4096), Target(16, 40)),
        Case("fps_8x40k", "8 ScanNet clouds of 40,000 to 2,048",
             sample(lambda: subsets(8, 40_000, "scannet"), 2048), Target(16, 35)),
        Case("fps_120k", "full scan to 4,096",
             sample(scan, 4096), Target(80, 160), Target(8, 20)),
        Case("fps_120k_30k", "full scan to 30,000",
             sample(scan, 30_000), Target(150, 300), Target(10, 30)),
        Case("fps_1m", "1,000,000 points to 16,384",
             sample(lambda: sweeps(10**6), 16384), Target(550, 1000)),
    ],
    "general": [
        Case("fps_nuscenes", "nuScenes scan to 4,096", sample(lambda: scan("nuscenes"), 4096)),
        Case("fps_shuffled", "full scan, shuffled, to 4,096",
             sample(lambda: shuffled(scan()), 4096)),
        Case("fps_tilted", "full scan, rotated, to 4,096", sample(lambda: tilted(scan()), 4096)),
        Case("fps_2x4k", "2 clouds of 4,096 to 1,024", sample(lambda: subsets(2, 4096), 1024)),
        Case("fps_5x2500", "5 clouds of 2,500 to 600", sample(lambda: subsets(5, 2500), 600)),
        Case("fps_3x9k", "3 clouds of 9,000 to 1,500", sample(lambda: subsets(3, 9000), 1500)),
        Case("fps_2x70k", "2 clouds of 70,000 to 256",
             sample(lambda: subsets(2, 70_000, "kitti"), 256)),
    ],
    "hostile": [
        Case(f"fps_{name}_{size // 1000}k", f"{what}, {size:,} to 4,096",
             sample(partial(make, size), 4096), HOSTILE, HOSTILE)
        for name, (what, make) in hostile.CLOUDS.items() for size in (16384, 100_000)
    ],
    "growth": [
        Case("fps_10m", "10,000,000 points to 16,384",
             sample(lambda: sweeps(10**7), 16384), base="fps_1m"),
        Case("fps_64x16k", "64 clouds of 16,384 to 4,096",
             sample(lambda: subsets(64, 16384), 4096), base="fps_8x16k"),
    ],
}
# fmt: on
