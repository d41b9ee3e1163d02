"""RoI point pooling, with PointRCNN's 130 features and 512 samples."""

from collections.abc import Callable
from functools import partial

import numpy as np

import pointbox

from .. import data, hostile, layouts
from ..case import FILL, HOSTILE, Case, Peer, Target, Trial, affordable, share
from ..data import scan, subsets, turned
from ..devices import Array, Device

_FEATURES, _SAMPLES = 130, 512


def pool(points: Callable[[], Array], boxes: Callable[[], Array]) -> Callable[[Device], Trial]:
    """The boxes are shared out among the clouds."""
    return lambda device: _trial(device, points(), boxes())


def front(batch: int, count: int, size: int = 16384) -> Callable[[Device], Trial]:
    return pool(lambda: subsets(batch, size), lambda: data.boxes(batch * count))


def _trial(device: Device, clouds: Array, proposals: Array) -> Trial:
    batch, size, _ = clouds.shape
    proposals = proposals.reshape(batch, -1, 7)
    points, boxes = device.put(clouds), device.put(proposals)
    index = device.put(np.arange(batch * size, dtype=np.float32).reshape(batch, size, 1))
    features = index + device.put(np.linspace(0, 1, _FEATURES, dtype=np.float32))

    def mmcv() -> Peer:
        from mmcv.ops import RoIPointPool3d

        bottoms = device.put(layouts.bottom_centred(proposals))
        return Peer([partial(RoIPointPool3d(_SAMPLES), points, features, bottoms)], lambda a: a[0])

    def open3d() -> Peer:
        import torch
        from open3d.ml.torch.ops import roi_pool

        affordable(batch * proposals.shape[1], 2048)
        arrays = map(torch.from_numpy, (*layouts.camera_frame(clouds, proposals), features))
        return Peer([partial(roi_pool, *arrays, _SAMPLES)], lambda answer: answer[0].numpy())

    def differs(ours: Array, theirs: Array) -> float:
        """By box, and on the features alone, since Open3D's coordinates are in its own frame."""
        return share((ours.pooled[..., 3:] != theirs[..., 3:]).any(3).any(2))

    return Trial(
        lambda: pointbox.roipoint_pool3d(points, features, boxes, _SAMPLES),
        differs,
        tolerance=0.03,  # one point within rounding of a face shifts all the rows of its box
        gpu={"mmcv": mmcv},
        cpu={"open3d": open3d},
    )


_16K, _128 = partial(subsets, 1, 16384), partial(data.boxes, 128)

# fmt: off
CASES = {
    "workloads": [
        Case("pool_1x100", "1 cloud x 100 boxes", front(1, 100), Target(70, 130)),
        Case("pool_2x128", "2 clouds x 128 boxes", front(2, 128), Target(65, 120)),
        Case("pool_1x512", "1 cloud x 512 boxes", front(1, 512), cpu=Target(0.7, 0.95, FILL)),
        Case("pool_8x128", "8 clouds x 128 boxes", front(8, 128), Target(70, 130)),
        Case("pool_4x512", "4 clouds x 512 boxes", front(4, 512), Target(70, 120)),
    ],
    "general": [
        Case("pool_nuscenes", "nuScenes scan x 200 boxes",
             pool(lambda: scan("nuscenes"), lambda: data.boxes(200, "nuscenes"))),
        Case("pool_turned", "1 cloud x 128 boxes, rotated",
             pool(lambda: turned(_16K()), lambda: turned(_128()))),
        Case("pool_3x77", "3 clouds of 11,111 x 77 boxes", front(3, 77, 11_111)),
        Case("pool_120k", "full scan x 128 boxes", pool(scan, _128)),
    ],
    "hostile": [
        *(Case(f"pool_{name}", f"{what}, 16,384 x 128 boxes",
               pool(partial(make, 16384), _128), HOSTILE, HOSTILE)
          for name, (what, make) in hostile.CLOUDS.items()),
        *(Case(f"pool_{name}", f"{what}, 16,384 x 128 boxes",
               pool(_16K, partial(make, 128)), HOSTILE, HOSTILE)
          for name, (what, make) in hostile.BOXES.items()),
    ],
    "growth": [
        Case("pool_64x128", "64 clouds x 128 boxes", front(64, 128), base="pool_8x128"),
        Case("pool_1200k", "1,200,000 points x 128 boxes",
             pool(lambda: data.sweeps(1_200_000), _128), base="pool_120k"),
    ],
}
# fmt: on
