"""Each operator's exported graph in ONNX Runtime, beside pointbox itself, on as many threads."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import pointbox as pb

from ..case import Case, Peer, Trial, share
from ..data import PILLARS, SECOND, boxes, proposals, recorded, scan, subsets
from ..devices import Array, Device
from ..grids import model_input

_GRID = (41, 1600, 1408)


def _session(call: Callable[..., Any], arrays: Sequence[Array], threads: int | None) -> Peer:
    import onnxruntime
    import torch

    class Model(torch.nn.Module):
        def forward(self, *arrays: Array) -> Any:
            return call(*arrays)

    program = torch.onnx.export(
        Model().eval(),
        tuple(map(torch.tensor, arrays)),
        custom_translation_table=pb.onnx.translations(),
        verbose=False,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # in pointbox's turn
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)
    feed = {each.name: array for each, array in zip(session.get_inputs(), arrays, strict=True)}
    return Peer([lambda: session.run(None, feed)], compiles=True)


def _differs(ours: Any, theirs: Sequence[Array]) -> float:
    pairs = zip(ours if isinstance(ours, tuple) else [ours], theirs, strict=True)
    return max(
        share(~np.isclose(a, b, 1e-4, 1e-4) if a.dtype.kind == "f" else a != b) for a, b in pairs
    )


def _case(
    name: str, work: str, make: Callable[[], Sequence[Array]], call: Callable[..., Any]
) -> Case:
    def trial(device: Device) -> Trial:
        arrays = [*map(device.put, make())]
        peers = {"onnxruntime": lambda: _session(call, arrays, device.threads)}
        return Trial(lambda: call(*arrays), _differs, cpu=peers)

    return Case(f"onnx_{name}", work, trial, devices=["cpu"])


def _rows(*shape: int) -> Array:
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def _cloud() -> Array:
    return subsets(1, 16384)[0]


def _centres() -> tuple[Array, Array]:
    return (cloud := _cloud()), cloud[pb.furthest_point_sample(cloud, 4096)]


def _groups() -> tuple[Array, ...]:
    return *_centres(), pb.ball_query(*_centres(), 0.8, 32).indices, _rows(16384, 16)


def _blend() -> tuple[Array, ...]:
    return _rows(4096, 64), *pb.knn(*_centres()[::-1], 3)


def _scattered() -> tuple[Array, Array]:
    return _rows(len(recorded()), 16), pb.voxelize(scan()[0], *PILLARS, max_voxels=16_000).voxel


def _cells() -> tuple[Array]:
    return (model_input("second", 1).cells,)


def _map(cells: Array, **options: Any) -> Any:
    return pb.kernel_map(cells, _GRID, 3, **options)


def _layer(**options: Any) -> tuple[Array, ...]:
    (cells,) = _cells()
    found = _map(cells, **options)
    return _rows(len(cells), 32), found.cells, found.table, cells


def _inverse() -> tuple[Array, ...]:
    _, new_cells, *rest = _layer(**_HALVED)
    return _rows(32, 3, 3, 3, 32), _rows(len(new_cells), 32), new_cells, *rest


def _flat() -> tuple[Array, Array]:
    return subsets(16, 1024).reshape(-1, 3), np.arange(17) * 1024


def _linked(new_cells: Array, table: Array, cells: Array) -> Any:
    return pb.KernelMap(new_cells, _GRID, table, (3, 3, 3), cells, None)


def _regions() -> tuple[Array, ...]:
    return _cloud(), _rows(16384, 16), boxes(128)


_SAME, _HALVED = {"mode": "submanifold"}, {"stride": 2, "padding": 1}
_CALLS = [
    ("voxelize", "Voxels of 120k points", lambda: [recorded()], lambda p: pb.voxelize(p, *SECOND)),
    (
        "hard_voxelize",
        "Pillars of 120k points",
        lambda: [recorded()],
        lambda p: pb.hard_voxelize(p, *PILLARS, 32, 16_000),
    ),
    (
        "scatter_mean",
        "Means of 120k rows of 16",
        _scattered,
        partial(pb.scatter_points, size=16_000, reduce="mean"),
    ),
    (
        "scatter_max",
        "Maxima of 120k rows of 16",
        _scattered,
        partial(pb.scatter_points, size=16_000, reduce="max"),
    ),
    ("map_subm", "A submanifold map of 13k cells", _cells, lambda c: _map(c, **_SAME).table),
    ("map_strided", "A strided map of 13k cells", _cells, lambda c: _map(c, **_HALVED).table),
    (
        "conv",
        "A convolution of 13k cells, 32 channels",
        lambda: [_rows(32, 3, 3, 3, 32), *_layer(**_SAME)],
        lambda w, f, *m: pb.sparse_conv(f, w, _linked(*m)),
    ),
    (
        "conv_inverse",
        "An inverse convolution to 13k cells, 32 channels",
        _inverse,
        lambda w, f, *m: pb.sparse_conv(f, w, _linked(*m), inverse=True),
    ),
    (
        "max_pool",
        "A strided pool of 13k cells, 32 channels",
        partial(_layer, **_HALVED),
        lambda f, *m: pb.sparse_max_pool(f, _linked(*m)),
    ),
    ("nms", "NMS of 4,096 boxes", partial(proposals, 4096), partial(pb.nms3d, iou_threshold=0.1)),
    (
        "circle_nms",
        "Circle NMS of 4,096 boxes",
        partial(proposals, 4096),
        partial(pb.circle_nms, radius=2),
    ),
    ("iou", "3D IoU of 1,000 x 1,000 boxes", lambda: [boxes(1000)], lambda b: pb.boxes_iou3d(b, b)),
    (
        "giou",
        "GIoU of 9,000 pairs",
        lambda: [boxes(9000), boxes(9000)[::-1]],
        partial(pb.boxes_iou3d, aligned=True, variant="giou"),
    ),
    (
        "fps",
        "4,096 of 16,384 points",
        lambda: [_cloud()],
        partial(pb.furthest_point_sample, num_samples=4096),
    ),
    (
        "feature_fps",
        "512 of 4,096 rows of 32",
        lambda: [_rows(4096, 32)],
        partial(pb.furthest_feature_sample, num_samples=512),
    ),
    (
        "matrix_fps",
        "512 from a matrix of 2,048",
        lambda: [abs(_rows(2048, 2048))],
        partial(pb.furthest_point_sample_with_dist, num_samples=512),
    ),
    (
        "ball",
        "4,096 balls in 16,384 points, k = 32",
        _centres,
        partial(pb.ball_query, radius=0.8, k=32),
    ),
    ("knn", "3 of 4,096 points for 16,384 queries", lambda: _centres()[::-1], partial(pb.knn, k=3)),
    (
        "feature_knn",
        "20 of 1,024 rows of 64, for each",
        lambda: [_rows(1024, 64)],
        lambda f: pb.feature_knn(f, f, 20),
    ),
    (
        "chamfer",
        "Chamfer distance, 16,384 and 4,096 points",
        _centres,
        lambda a, b: pb.chamfer_distance(a[None], b[None]),
    ),
    ("gather", "Gathering 4,096 x 32 rows of 16", lambda: _groups()[:1:-1], pb.gather_points),
    ("group", "Grouping 4,096 x 32 rows of 16", _groups, pb.group_points),
    ("interpolate", "Interpolating 16,384 rows of 64", _blend, pb.interpolate_points),
    (
        "first_box",
        "The first of 128 boxes for 16,384 points",
        lambda: _regions()[::2],
        pb.points_in_boxes,
    ),
    (
        "all_boxes",
        "All of 128 boxes for 16,384 points",
        lambda: _regions()[::2],
        pb.points_in_boxes_all,
    ),
    ("roipoint", "512 of 16,384 points in each of 128 boxes", _regions, pb.roipoint_pool3d),
    ("roiaware", "12^3 cells in each of 128 boxes", _regions, partial(pb.roiaware_pool3d, grid=12)),
    (
        "flat_fps",
        "256 of 1,024 points, 16 flat clouds",
        _flat,
        lambda p, o: pb.furthest_point_sample(p, 256, offsets=o),
    ),
    (
        "flat_ball",
        "A ball at each point of 16 flat clouds",
        _flat,
        lambda p, o: pb.ball_query(p, p, 0.8, 16, offsets=o, query_offsets=o),
    ),
    (
        "flat_knn",
        "16 nearest to each point of 16 flat clouds",
        _flat,
        lambda p, o: pb.knn(p, p, 16, offsets=o, query_offsets=o),
    ),
]

CASES = {"onnx": [_case(*each) for each in _CALLS]}
