"""Hard voxels, dynamic voxels with their reduction, and RoI-aware pooling."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import pointbox

from .. import data, layouts
from ..case import HOSTILE, Case, Peer, Target, Trial, affordable, share
from ..data import CENTERPOINT, PILLARS, SECOND, recorded, ten_sweeps
from ..devices import Array, Device, to_numpy

Grid = tuple[tuple[float, ...], tuple[float, ...]]


def hard(
    cloud: Callable[[], Array], grid: Grid, max_points: int, max_voxels: int, ordered: bool = True
) -> Callable[[Device], Trial]:
    """`ordered` is mmcv's setting `deterministic`."""
    return lambda device: _hard(device, device.put(cloud()), grid, max_points, max_voxels, ordered)


def _hard(
    device: Device, points: Array, grid: Grid, max_points: int, max_voxels: int, ordered: bool
) -> Trial:
    (size, bounds), width = map(list, grid), points.shape[1]

    def spconv_gpu() -> Peer:
        from spconv.pytorch.utils import PointToVoxel

        generator = PointToVoxel(size, bounds, width, max_voxels, max_points, points.device)
        return Peer([partial(generator, points)], lambda answer: (None, *answer[1:]))

    def spconv_cpu() -> Peer:
        import torch  # noqa: F401  # first, or `torch.set_num_threads` never reaches spconv
        from cumm import tensorview
        from spconv.utils import Point2VoxelCPU3d

        generator = Point2VoxelCPU3d(size, bounds, width, max_voxels, max_points)
        # The results lie in the generator's own buffers, and `numpy` copies them out.
        return Peer(
            [lambda: [r.numpy() for r in generator.point_to_voxel(tensorview.from_numpy(points))]]
        )

    def mmcv() -> Peer:
        from mmcv.ops import Voxelization

        affordable(len(points), 400_000)
        layer = Voxelization(size, bounds, max_points, max_voxels, deterministic=ordered)
        return Peer([partial(layer, points)], lambda a: a if ordered else (None, *a[1:]))

    def differs(ours: Any, theirs: Any) -> float:
        """With no points given, the peer keeps any points and any voxels, in any order."""
        if len(ours.cells) != len(theirs[1]):
            return 1
        if theirs[0] is not None:
            cells = to_numpy(ours.cells) != to_numpy(theirs[1])[:, ::-1]
            return share(to_numpy((ours.points != theirs[0]).any(2).any(1)) | cells.any(1))
        every = pointbox.voxelize(points, size, bounds)
        counts = every.counts.clip(max=max_points).tolist()
        wanted = dict(zip(map(tuple, every.cells.flip(1).tolist()), counts, strict=True))
        found = zip(theirs[1].tolist(), theirs[2].tolist(), strict=True)
        return share(np.array([wanted.get(tuple(cell)) != count for cell, count in found]))

    return Trial(
        lambda: pointbox.hard_voxelize(points, *grid, max_points, max_voxels),
        differs,
        gpu={"spconv": spconv_gpu, "mmcv": mmcv},
        cpu={"spconv": spconv_cpu},
    )


def scatter(cloud: Callable[[], Array], reduce: str) -> Callable[[Device], Trial]:
    """pointbox starts from the points. mmcv is given their cells."""

    def trial(device: Device) -> Trial:
        points = device.put(cloud())
        features = device.put(np.random.default_rng(0).random((len(points), 64), np.float32))

        def ours() -> Array:
            cells, _, voxel = pointbox.voxelize(points, *CENTERPOINT, order="sorted")
            return pointbox.scatter_points(features, voxel, cells.shape[0], reduce=reduce)

        def mmcv() -> Peer:
            from mmcv.ops import dynamic_scatter

            cells, _, voxel = pointbox.voxelize(points, *CENTERPOINT)
            each = pointbox.gather_points(cells + 1, voxel) - 1
            return Peer([partial(dynamic_scatter, features, each, reduce)], lambda a: a[0])

        return Trial(ours, lambda a, b: share(abs(a - b) > 1e-3), gpu={"mmcv": mmcv})

    return trial


def roiaware(cloud: Callable[[], Array], reduce: str) -> Callable[[Device], Trial]:
    def trial(device: Device) -> Trial:
        points, boxes = device.put(cloud()[0]), device.put(data.boxes(128))
        features = device.put(np.random.default_rng(0).random((len(points), 16), np.float32))

        def mmcv() -> Peer:
            from mmcv.ops import RoIAwarePool3d

            layer = RoIAwarePool3d(14, 128, "max" if reduce == "max" else "avg")
            bottoms = device.put(layouts.bottom_centred(data.boxes(128)))
            return Peer([partial(layer, bottoms, points, features)])

        return Trial(
            lambda: pointbox.roiaware_pool3d(
                points, features, boxes, 14, reduce=reduce, max_points=127
            ),
            lambda ours, theirs: share(abs(ours - theirs) > 1e-5),
            tolerance=1e-4,  # points within rounding of a cell's side
            gpu={"mmcv": mmcv},
        )

    return trial


def _crowded(voxels: int) -> Array:
    """A million points, in random order, in so many of CenterPoint's voxels."""
    points = np.random.default_rng(0).uniform(0.01, 0.06, (10**6, 4)).astype(np.float32)
    points[:, 0] += 0.075 * np.random.default_rng(1).integers(0, voxels, len(points))
    return points


_SWEEPS = hard(ten_sweeps, CENTERPOINT, 10, 160_000)
_16K, _GPU = partial(data.subsets, 1, 16384), ("gpu",)

# fmt: off
CASES = {
    "workloads": [
        Case("voxels_pillars_17k", "front scan, 0.16 m pillars of 32 points",
             hard(partial(recorded, "front"), PILLARS, 32, 40_000), Target(2, 4)),
        Case("voxels_120k", "full scan, SECOND's voxels of 5 points",
             hard(recorded, SECOND, 5, 40_000), Target(2, 4), Target(1.5, 4)),
        Case("voxels_347k", "ten copies of one sweep, CenterPoint's voxels of 10 points",
             _SWEEPS, Target(1.5, 3), Target(2, 5)),
        Case("voxels_347k_ordered", "the same, against a peer that keeps the order",
             _SWEEPS, Target(380, 750, "mmcv"), devices=_GPU),
        Case("voxels_347k_unordered", "ten copies of one sweep, against mmcv's unordered setting",
             hard(ten_sweeps, CENTERPOINT, 10, 160_000, ordered=False), devices=_GPU),
        Case("scatter_mean_347k", "ten copies of one sweep to sorted voxels, mean of 64 features",
             scatter(ten_sweeps, "mean"), Target(3, 6)),
        Case("scatter_max_347k", "ten copies of one sweep to sorted voxels, max of 64 features",
             scatter(ten_sweeps, "max"), Target(4, 9)),
        Case("roiaware_128", "16,384 points x 128 boxes, 14 cubed cells, max of 16 features",
             roiaware(_16K, "max"), Target(20, 60)),
    ],
    "general": [
        Case("voxels_shuffled", "ten copies of one sweep in random order",
             hard(lambda: data.shuffled(ten_sweeps()[None])[0], CENTERPOINT, 10, 160_000)),
        Case("roiaware_mean_120k", "full scan x 128 boxes, mean", roiaware(data.scan, "mean")),
    ],
    "hostile": [
        Case("voxels_one_cell", "a million points in one voxel",
             hard(partial(_crowded, 1), CENTERPOINT, 32, 40_000), HOSTILE, HOSTILE),
        Case("voxels_ten_cells", "a million points in ten voxels",
             hard(partial(_crowded, 10), CENTERPOINT, 32, 40_000), HOSTILE, HOSTILE),
        Case("scatter_one_cell", "a million points in one voxel, mean of 64 features",
             scatter(partial(_crowded, 1), "mean"), HOSTILE),
        Case("scatter_ten_cells", "a million points in ten voxels, mean of 64 features",
             scatter(partial(_crowded, 10), "mean"), HOSTILE),
    ],
}
# fmt: on
