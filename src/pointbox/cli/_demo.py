"""Run a detector's geometry stages on a lidar scan, and time them.

The demo samples points, suppresses duplicate proposals, measures their overlap and pools each
survivor's points. No detector is involved: the proposals are scattered around labelled boxes or,
without any, are anchors on the sampled points.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import pointbox

from .._core.dispatch import framework_of
from .._core.operator import Array
from .._scene import Floats, scatter_proposals, street_scene
from ..plot._draw import Layer, check_picture, draw, save
from ._device import Device, add_device_option, open_device
from ._errors import UserError
from ._inputs import read_boxes_of, read_scan
from ._named_output import check_output, recording
from ._options import (
    add_box_columns_option,
    add_calibration_option,
    add_columns_option,
    add_overwrite_option,
)

_VOXEL_SIZE, _BOUNDS = 0.1, (-1e4,) * 3 + (1e4,) * 3
_SAMPLES = 4096
_PROPOSALS_PER_BOX = 40
_ANCHOR_SIZE = (3.9, 1.6, 1.56)  # a car
_IOU_THRESHOLD = 0.1
_MAX_ANCHORS_KEPT = 32
_MAX_PROPOSALS_KEPT = 500
_POOLED_POINTS = 512
_MAX_FEATURES = 13
_TILE = 1000  # metres; map coordinates are taken from the nearest multiple
_RUNS = 5
_BACK_ENDS = {"cpu": "Numba", "gpu": "Triton", "portable": "portable"}
_ROW = "{:<22} {:<9} {:>10} {:>9}  {}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scan",
        type=Path,
        metavar="FILE",
        help="a point cloud, such as a KITTI .bin or a .las file (default: a simulated street)",
    )
    parser.add_argument(
        "--boxes",
        type=Path,
        metavar="FILE",
        help="the scan's labelled boxes: CSV with the columns x, y, z, dx, dy, dz and yaw, in the "
        "scan's frame, with z at the centre and yaw in radians, or .npy, or KITTI labels",
    )
    add_calibration_option(parser)
    add_columns_option(parser)
    add_box_columns_option(parser)
    add_overwrite_option(parser)
    parser.add_argument(
        "--picture",
        type=Path,
        metavar="FILE",
        help="draw a bird's-eye view, such as demo.png (needs the `plot` extra)",
    )
    add_device_option(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.picture:
        check_picture(arguments.picture)
        check_output(arguments.picture, arguments.overwrite)
    name, scan, labelled = _load(arguments)
    device = open_device(arguments.device)
    print(f"Scan:      {name}, {len(scan):,} points of {scan.shape[1]} values")
    print(f"Device:    {device.description}")
    if labelled is None:
        print("Proposals: car-sized anchors on the sampled points, scored by the samples they hold")
    else:
        print(f"Proposals: {_PROPOSALS_PER_BOX} around each of {len(labelled):,} labelled boxes")
    print("           No detector is involved.\n")

    print(_ROW.format("operator", "back end", "time", "compile", "result"))
    samples, proposals, keep, indices = _run_stages(device, scan, labelled)
    print(f"\ntime:    the best of {_RUNS} calls.")
    print("compile: what the first call took on top. Later runs load the kernels from a cache.")

    if arguments.picture:
        with recording(arguments.picture):
            _draw(arguments.picture, name, scan, samples, proposals, keep, indices)
        print(f"\nWrote {arguments.picture}")


def _load(arguments: argparse.Namespace) -> tuple[str, Floats, Floats | None]:
    """The scan's name, and its points and boxes in float32, as a detector has them."""
    if not arguments.scan:
        if arguments.boxes:
            raise UserError("--boxes needs --scan, the scan that the boxes belong to.")
        scene = street_scene()
        return "Simulated street", scene.points, scene.boxes
    cloud = read_scan(arguments.scan, arguments.columns)
    origin = np.round(cloud.xyz[0] / _TILE) * _TILE
    features = [column for column in cloud.fields.values() if column.dtype.kind in "fiu"]
    scan = np.column_stack([cloud.xyz - origin, *features[:_MAX_FEATURES]]).astype(np.float32)
    if not arguments.boxes:
        return arguments.scan.name, scan, None
    boxes = read_boxes_of(
        arguments.scan, arguments.boxes, arguments.calibration, arguments.box_columns
    ).boxes
    if not len(boxes):
        raise UserError(f"{arguments.boxes}: it holds no boxes.")
    boxes = np.column_stack([boxes[:, :3] - origin, boxes[:, 3:]])
    if not (abs(boxes) <= np.finfo(np.float32).max).all():
        raise UserError(f"{arguments.boxes}: it holds a box that is not finite in float32.")
    return arguments.scan.name, scan, boxes.astype(np.float32)


def _run_stages(device: Device, scan: Floats, labelled: Floats | None) -> list[Array]:
    """Print a row for each stage. Gives the samples, proposals, kept and pooled indices."""
    stage = _Stage(device)
    points = device.put(scan)

    counts = device.get(stage(pointbox.voxelize, points, _VOXEL_SIZE, _BOUNDS).counts)
    stage.report(
        f"{len(counts):,} voxels of {_VOXEL_SIZE} m, with up to {counts.max(initial=0)} points"
    )

    count = min(_SAMPLES, len(scan))
    picks, distances = stage(pointbox.furthest_point_sample, points, count, return_distances=True)
    samples = scan[device.get(picks)]
    stage.report(f"{count:,} samples, at least {float(distances[-1]):.2f} m apart")

    if labelled is None:
        boxes, scores = map(device.put, _anchors(device, samples))
    else:
        scattered = scatter_proposals(labelled, _PROPOSALS_PER_BOX * len(labelled))
        boxes, scores = map(device.put, scattered)
    most = _MAX_ANCHORS_KEPT if labelled is None else _MAX_PROPOSALS_KEPT
    keep = stage(pointbox.nms3d, boxes, scores, _IOU_THRESHOLD, max_keep=most)
    stage.report(f"keeps {len(keep)} of {len(boxes):,} (IoU {_IOU_THRESHOLD}, at most {most})")
    upright = stage(pointbox.nms3d_normal, boxes, scores, _IOU_THRESHOLD, max_keep=most)
    stage.report(f"keeps {len(upright)} when yaw is ignored")
    kept = boxes[keep]

    areas = device.get(stage(pointbox.boxes_overlap_bev, kept, boxes))
    stage.report(f"{np.count_nonzero(areas):,} of {areas.size:,} kept-proposal pairs overlap")
    if labelled is not None:
        best = device.get(stage(pointbox.boxes_iou3d, device.put(labelled), kept)).max(axis=1)
        stage.report(f"{np.sum(best > 0.5):,} of {len(best):,} labels kept, at IoU above 0.5")

    pooled, empty, indices = stage(
        pointbox.roipoint_pool3d, points, points[:, 3:], kept, _POOLED_POINTS, return_indices=True
    )
    stage.report(f"{' x '.join(map(str, pooled.shape))} values; empty boxes: {int(empty.sum())}")
    return [samples, *map(device.get, (boxes, keep, indices))]


def _anchors(device: Device, samples: Floats) -> tuple[Floats, Floats]:
    """A box on each sample, along x and y in turn, and the number of samples in each."""
    anchors = np.empty((len(samples), 7), np.float32)
    anchors[:, :3], anchors[:, 3:6] = samples[:, :3], _ANCHOR_SIZE
    anchors[:, 6] = np.arange(len(samples)) % 2 * np.pi / 2
    inside = pointbox.points_in_boxes_all(device.put(samples), device.put(anchors))
    return anchors, device.get(inside).sum(axis=0, dtype=np.float32)


class _Stage:
    """Times a call, and prints its row of the table."""

    def __init__(self, device: Device) -> None:
        self._device = device

    def __call__(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        seconds = []
        for _ in range(1 + _RUNS):
            self._device.wait()
            start = time.perf_counter()
            result = function(*arguments, **options)
            self._device.wait()
            seconds.append(time.perf_counter() - start)
        best = min(seconds[1:])
        self._cells = (
            function.__name__,
            _BACK_ENDS[framework_of(arguments[0]).backend_of(arguments[0])],
            f"{best * 1e3:,.2f} ms",
            f"{max(seconds[0] - best, 0):.2f} s",
        )
        return result

    def report(self, result: str) -> None:
        """Print the last call's row."""
        print(_ROW.format(*self._cells, result), flush=True)


def _draw(
    path: Path,
    name: str,
    scan: Floats,
    samples: Floats,
    proposals: Floats,
    keep: Array,
    indices: Array,
) -> None:
    kept, dropped = proposals[keep], np.delete(proposals, keep, axis=0)
    pooled = scan[np.unique(indices[indices >= 0]), :3]
    layers = [
        Layer(f"{len(scan):,} points", scan[:, :3], "#5d6f8a", 0.7),
        Layer(f"{len(samples):,} samples", samples[:, :3], "#4cc9f0", 1.4),
        Layer(
            f"{len(dropped):,} dropped boxes",
            dropped,
            "#f2558c",
            0.35,
            min(0.3, 500 / len(proposals)),
        ),
        Layer(f"{len(kept):,} kept boxes", kept, "#5cf2a0", 1.0),
        Layer(f"{len(pooled):,} pooled points", pooled, "#ffd43b", 1.3),
    ]
    held = np.array([len(np.unique(row)) for row in indices])
    fullest = np.lexsort([-kept[:, 3], -held])  # and of those the longest
    title = f"{name}, from above. No detector is involved."
    save(draw(title, layers, kept, kept[fullest[:2]]), path)
