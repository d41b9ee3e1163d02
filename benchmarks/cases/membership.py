"""Points in boxes."""

from collections.abc import Callable
from functools import partial

import numpy as np

import pointbox

from .. import data, hostile, layouts
from ..case import HOSTILE, Case, Peer, Skip, Target, Trial, affordable
from ..data import scan, shuffled, subsets, sweeps, turned
from ..devices import Array, Device


def locate(points: Callable[[], Array], boxes: Callable[[], Array]) -> Callable[[Device], Trial]:
    """The boxes are shared out among the clouds."""
    return lambda device: _trial(device, points(), boxes())


def _trial(device: Device, clouds: Array, proposals: Array) -> Trial:
    batch, size, _ = clouds.shape
    proposals = proposals.reshape(batch, -1, 7)
    pairs = batch * size * proposals.shape[1]
    points, boxes = device.put(clouds), device.put(proposals)
    bottoms = device.put(layouts.bottom_centred(proposals))

    def mmcv() -> Peer:
        from mmcv.ops import points_in_boxes_part

        if size > 4096 * 512:
            raise Skip("its kernel reads out of bounds above 2,097,152 points")
        return Peer([lambda: points_in_boxes_part(points, bottoms)])

    def open3d() -> Peer:
        from open3d import geometry, utility

        def solid(box: Array) -> Array:
            turn = geometry.get_rotation_matrix_from_xyz((0, 0, box[6]))
            return geometry.OrientedBoundingBox(box[:3], turn, box[3:6])

        def run() -> Array:
            first = np.full((batch, size), -1)
            for row, cloud, solids in zip(first, vectors, scenes, strict=True):
                for index, box in reversed(list(enumerate(solids))):
                    row[box.get_point_indices_within_bounding_box(cloud)] = index
            return first

        affordable(pairs, 1e8)
        vectors = [utility.Vector3dVector(cloud.astype(np.float64)) for cloud in clouds]
        scenes = [[solid(box) for box in scene] for scene in proposals]
        return Peer([run])

    return Trial(
        lambda: pointbox.points_in_boxes(points, boxes),
        tolerance=1e-4,  # points within rounding of a face
        gpu={"mmcv": mmcv},
        cpu={"open3d": open3d},
    )


_512 = partial(data.boxes, 512)

# fmt: off
CASES = {
    "workloads": [
        Case("in_boxes_120k", "full scan x 512 boxes", locate(scan, _512), Target(4, 10)),
    ],
    "general": [
        Case("in_boxes_nuscenes", "nuScenes scan x 69 boxes",
             locate(lambda: scan("nuscenes"), lambda: data.boxes(69, "nuscenes"))),
        Case("in_boxes_shuffled", "full scan x 512 boxes, shuffled and rotated",
             locate(lambda: turned(shuffled(scan())), lambda: turned(_512()))),
        Case("in_boxes_4x16k", "4 clouds of 16,384 x 128 boxes",
             locate(lambda: subsets(4, 16384), _512)),
    ],
    "hostile": [
        *(Case(f"in_boxes_{name}", f"{what}, 100,000 x 512 boxes",
               locate(partial(make, 100_000), _512), HOSTILE, HOSTILE)
          for name, (what, make) in hostile.CLOUDS.items()),
        *(Case(f"in_boxes_{name}", f"{what}, full scan x 512 boxes",
               locate(scan, partial(make, 512)), HOSTILE, HOSTILE)
          for name, (what, make) in hostile.BOXES.items()),
    ],
    "growth": [
        Case("in_boxes_1200k", "1,200,000 points x 512 boxes",
             locate(lambda: sweeps(1_200_000), _512), base="in_boxes_120k"),
        Case("in_boxes_10m", "10,000,000 points x 512 boxes",
             locate(lambda: sweeps(10**7), _512), base="in_boxes_1200k"),
    ],
}
# fmt: on
