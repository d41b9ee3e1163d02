"""Times each call of the point drop-ins beside the operator that does its work.

python -m benchmarks.drop_ins gpu
"""

import argparse
from functools import partial

import numpy as np
import torch

import pointbox as pb
from pointbox.compat import torch_scatter
from pointbox.compat._chamfer import extension as chamfer
from pointbox.compat._flex_gemm import ops as flex_gemm
from pointbox.compat._knn_cuda.ops import KNN
from pointbox.compat._pointnet2_ops import extension as pointnet2
from pointbox.compat._pointops import ops as pointops
from pointbox.compat._pointops.extension import either as pointops_cuda
from pointbox.compat._pytorch3d import loss as pytorch3d_loss
from pointbox.compat._pytorch3d import ops as pytorch3d
from pointbox.compat._shared import pointnet_buffers
from pointbox.compat._simple_knn.extension import distCUDA2
from pointbox.compat._torch_cluster import ops as torch_cluster

from . import data, devices
from .results import figure

BATCH, SIZE, PICKS, K, CHANNELS = 8, 2048, 512, 16, 64
WAITING = (
    "pointops.farthest_point_sampling",
    "torch_cluster.fps",
    "torch_cluster.knn",
    "torch_cluster.radius",
)
"""The calls that wait for a GPU, as the libraries' own do."""


def calls(device):
    """Each drop-in's call and pointbox's own, by name."""
    x = torch.tensor(data.subsets(BATCH, SIZE, "scannet")[..., :3].copy(), device=device)
    q, rows = x[:, :PICKS].contiguous(), torch.rand(BATCH, SIZE, CHANNELS, device=device)
    return (
        _padded(x, q, rows)
        | _stacked(*(each.flatten(0, 1) for each in (x, q, rows)))
        | _sparse(x, rows)
    )


def _padded(x, q, rows):
    near, (three, weights) = pb.knn(x, q, K).indices, pb.knn(q, x, 3)
    columns, few = rows.mT.contiguous(), rows[:, :PICKS].contiguous()
    few_columns, near32, three32 = few.mT.contiguous(), near.int(), three.int()
    turns, out = torch.eye(3, device=x.device).repeat(BATCH, PICKS, 1, 1), near.int()
    sample, ball = partial(pb.furthest_point_sample, x, PICKS), partial(pb.ball_query, x, q, 0.4, K)

    def measured(points, queries, k):
        return pb.gather_distances(points, queries, pb.knn(points, queries, k).indices)

    return {
        "pointnet2.furthest_point_sampling": (
            partial(pointnet2.furthest_point_sampling, x, PICKS),
            sample,
        ),
        "pointnet2.ball_query": (partial(pointnet2.ball_query, q, x, 0.4, K), ball),
        "pointnet2.cylinder_query": (
            partial(pointnet2.cylinder_query, q, x, turns.flatten(2), 0.4, -0.4, 0.4, K),
            partial(pb.cylinder_query, x, q, turns, 0.4, (-0.4, 0.4), K),
        ),
        "pointnet2.three_nn": (partial(pointnet2.three_nn, x, q), partial(pb.knn, q, x, 3)),
        "pointnet2.group_points": (
            partial(pointnet2.group_points, columns, near32),
            partial(pb.gather_points, rows, near),
        ),
        "pointnet2.three_interpolate": (
            partial(pointnet2.three_interpolate, few_columns, three32, weights),
            partial(pb.interpolate_points, few, three, weights),
        ),
        "pointnet2_batch_cuda.ball_query": (
            partial(pointnet_buffers.ball_query_wrapper, 0.4, K, q, x, out),
            ball,
        ),
        "knn_cuda.KNN": (partial(KNN(K, True), x, q), partial(pb.knn, x, q, K)),
        "chamfer.forward": (
            partial(chamfer.forward, x, q),
            lambda: (measured(x, q, 1), measured(q, x, 1)),
        ),
        "pytorch3d.knn_points": (
            partial(pytorch3d.knn_points, q, x, K=K),
            partial(measured, x, q, K),
        ),
        "pytorch3d.knn_gather": (
            partial(pytorch3d.knn_gather, rows, near),
            partial(pb.gather_points, rows, near),
        ),
        "pytorch3d.ball_query": (
            partial(pytorch3d.ball_query, q, x, K=K, radius=0.4, return_nn=False),
            lambda: pb.gather_distances(x, q, ball().indices),
        ),
        "pytorch3d.sample_farthest_points": (
            partial(pytorch3d.sample_farthest_points, x, K=PICKS),
            lambda: pb.gather_points(x, sample()),
        ),
        "pytorch3d.chamfer_distance": (
            partial(pytorch3d_loss.chamfer_distance, x, q),
            lambda: pb.chamfer_distance(x, q).mean(),
        ),
    }


def _stacked(x, q, rows):
    clouds = torch.arange(BATCH + 1, device=x.device)
    own, other = clouds * SIZE, clouds * PICKS
    flat, ends, query_ends = (
        {"offsets": own, "query_offsets": other},
        own[1:].int(),
        other[1:].int(),
    )
    batch, query_batch = (clouds[:-1].repeat_interleave(n) for n in (SIZE, PICKS))
    knn, sample = (
        partial(pb.knn, x, q, K, **flat),
        partial(pb.furthest_point_sample, x, [PICKS] * BATCH, offsets=own),
    )
    near, size = knn().indices, len(x) // 8
    near32, outs = near.int(), (near.int(), near.float())
    runs = torch.arange(size + 1, device=x.device) * 8
    groups = torch.tensor(np.random.default_rng(0).integers(0, size, len(x)), device=x.device)

    def blend():
        indices, distances = pb.knn(q, x, 3, offsets=other, query_offsets=own)
        weights = 1 / (distances + 1e-8)
        return pb.interpolate_points(rows[: len(q)], indices, weights / weights.sum(1, True))

    return {
        "pointops.farthest_point_sampling": (
            partial(pointops.farthest_point_sampling, x, ends, query_ends),
            sample,
        ),
        "pointops.knn_query": (partial(pointops.knn_query, K, x, ends, q, query_ends), knn),
        "pointops.grouping": (
            partial(pointops.grouping, near32, rows, x, q, True),
            partial(pb.group_points, x, q, near, rows),
        ),
        "pointops.interpolation": (
            partial(pointops.interpolation, q, x, rows[: len(q)], query_ends, ends),
            blend,
        ),
        "pointops_cuda.furthestsampling": (
            partial(
                pointops_cuda.furthestsampling_cuda,
                BATCH,
                SIZE,
                x,
                ends,
                query_ends,
                None,
                near32[:, 0].clone(),
            ),
            sample,
        ),
        "pointops_cuda.knnquery": (
            partial(pointops_cuda.knnquery_cuda, len(q), K, x, q, ends, query_ends, *outs),
            knn,
        ),
        "simple_knn.distCUDA2": (partial(distCUDA2, x), partial(pb.knn, x, x, 4)),
        "torch_cluster.fps": (partial(torch_cluster.fps, x, batch, PICKS / SIZE, False), sample),
        "torch_cluster.knn": (partial(torch_cluster.knn, x, q, K, batch, query_batch), knn),
        "torch_cluster.radius": (
            partial(torch_cluster.radius, x, q, 0.4, batch, query_batch, K),
            partial(pb.ball_query, x, q, 0.4, K, **flat),
        ),
        "torch_scatter.scatter_mean": (
            partial(torch_scatter.scatter_mean, rows, groups, 0, None, size),
            partial(pb.scatter_points, rows, groups, size, reduce="mean"),
        ),
        "torch_scatter.scatter_max": (
            partial(torch_scatter.scatter_max, rows, groups, 0, None, size),
            partial(pb.scatter_points, rows, groups, size, reduce="max", return_indices=True),
        ),
        "torch_scatter.segment_csr": (
            partial(torch_scatter.segment_csr, rows, runs, reduce="max"),
            partial(pb.reduce_segments, rows, runs, reduce="max"),
        ),
        "torch_scatter.scatter_softmax": (
            partial(torch_scatter.scatter_softmax, rows, groups, 0, size),
            partial(pb.scatter_softmax, rows, groups, size),
        ),
    }


def _sparse(x, rows):
    cells = pb.voxelize(x - x.amin((0, 1)), 0.2).cells
    grid, features = (cells[:, 1:].amax(0) + 1).tolist(), rows.flatten(0, 1)[: len(cells)]
    weight = torch.rand(CHANNELS, 3, 3, 3, CHANNELS, device=x.device)

    def convolve():
        own = pb.nn.Coordinates(cells, batch_size=BATCH, shape=grid, wait=cells.is_cpu)
        return pb.nn.functional.conv(
            pb.nn.SparseTensor(features, own), weight, target=own, padding=1
        )

    shape = (BATCH, CHANNELS, *grid)
    return {
        "flex_gemm.sparse_submanifold_conv3d": (
            lambda: flex_gemm.sparse_submanifold_conv3d(features, cells, shape, weight)[0],
            convolve,
        )
    }


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.drop_ins", description=__doc__)
    parser.add_argument("device", choices=["gpu", "cpu"])
    name = parser.parse_args().device
    device = devices.by_name(name)
    print(
        "| Call | Drop-in, ms | Operator, ms | Within 20% or 0.02 ms |\n| --- | --- | --- | --- |"
    )
    for call, sides in calls("cuda" if name == "gpu" else "cpu").items():
        for side in sides * (20 if name == "gpu" else 1):  # until both have a plan
            side()
        ours, native = device.medians_ms(sides, 0.05)
        within = "Yes" if ours <= max(1.2 * native, native + 0.02) else "No"
        print(f"| `{call}` | {figure(ours)} | {figure(native)} | {within} |", flush=True)


if __name__ == "__main__":
    main()
