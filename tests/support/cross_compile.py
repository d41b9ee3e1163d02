"""Compiles the Triton kernels for a GPU that need not be present.

    python tests/support/cross_compile.py sm_90 [--float64] [--only sampling]

It makes ordinary calls on CPU tensors, and compiles each kernel in place of launching it. It
prints a line of JSON for each. Triton's interpreter must be off, so the tests run it as a process.

To add an operator, write a function under `@calls` that reaches each of its kernels. No kernel
runs, so results hold junk: avoid calls that read a length back.
"""

import argparse
import json
import re
import subprocess
import tempfile
from itertools import product
from typing import NamedTuple
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

import pointbox
from pointbox import nn
from pointbox._runtime.gpu.jit import Kernel
from pointbox.compat import mmcv as drop_ins
from pointbox.compat._pointnet2_ops import ops as pointnet2_ops
from pointbox.compat._pointops import ops as pointops
from pointbox.compat._pytorch3d import ops as pytorch3d
from pointbox.compat._shared.copies import offsets_from_batch

CARDS = {  # the architecture, and the bytes of shared memory that a program may have
    "sm_70": (70, 98_304),
    "sm_75": (75, 65_536),
    "sm_80": (80, 166_912),
    "sm_86": (86, 101_376),
    "sm_89": (89, 101_376),
    "sm_90": (90, 232_448),
    "sm_120": (120, 101_376),
    "gfx942": (0, 65_536),
}
TARGETS = {
    name: GPUTarget("cuda", number, 32) if number else GPUTarget("hip", name, 64)
    for name, (number, _) in CARDS.items()
}
CALLS = {}


class Given(NamedTuple):
    """Inputs for a batch of one. They come in float32 with no `lengths`, and in float64 with."""

    points: torch.Tensor
    boxes: torch.Tensor
    lengths: torch.Tensor | None
    start: torch.Tensor | int


def calls(function):
    CALLS[function.__name__] = function
    return function


@calls
def sampling(given):
    options = {"lengths": given.lengths, "start": given.start}
    pointbox.furthest_point_sample(given.points[:, :1000], 10, **options)
    pointbox.furthest_point_sample(given.points, 5000, **options)


def largest_tiles(given):
    """Not among `CALLS`, since it reaches no further kernel. These need the most registers."""
    pointbox.furthest_point_sample(given.points.repeat(1, 200, 1).double(), 5000)


@calls
def pooling(given):
    options = {"lengths": given.lengths, "canonical": given.lengths is not None}
    pointbox.roipoint_pool3d(given.points, given.points, given.boxes, **options)
    with mock.patch.multiple("pointbox._ops.pooling.gpu", _MANY_BOXES=0, _MANY_PAIRS=0):
        pointbox.roipoint_pool3d(given.points, None, given.boxes, **options)


@calls
def membership(given):
    pointbox.points_in_boxes(given.points, given.boxes.repeat(1, 30, 1), lengths=given.lengths)
    pointbox.points_in_boxes_all(given.points, given.boxes, lengths=given.lengths)


@calls
def overlap(given):
    pointbox.boxes_iou3d(given.boxes, given.boxes)
    pointbox.boxes_overlap_bev(given.boxes, given.boxes, aligned=True)
    for aligned in (True, False):
        leaf = given.boxes.clone().requires_grad_()
        pointbox.boxes_iou3d(leaf, given.boxes, aligned=aligned).sum().backward()


@calls
def suppression(given):
    scores = given.boxes[..., 0]
    labels = None if given.lengths is None else scores.long()
    pointbox.nms3d_padded(given.boxes, scores, 0.5, 10, labels=labels, lengths=given.lengths)


@calls
def fusion(given):
    boxes = given.boxes[0]
    labels = None if given.lengths is None else boxes[:, 0].long()
    with mock.patch("pointbox._frameworks.torch.adapter.length", return_value=9):
        pointbox.fuse_boxes(boxes, boxes[:, 0], 0.5, labels=labels)
        with mock.patch("pointbox._ops.fusion.gpu._MOST_SEARCHED", 0):
            pointbox.fuse_boxes(boxes.repeat(40, 2), boxes[:, 0].repeat(40), 0.5)


@calls
def variants(given):
    for aligned, variant in ((True, "giou"), (False, "diou")):
        leaf = given.boxes.clone().requires_grad_()
        measure = pointbox.boxes_iou3d if given.lengths is None else pointbox.boxes_iou_bev
        measure(leaf, given.boxes, aligned=aligned, variant=variant).sum().backward()


@calls
def suppression_rules(given):
    scores = given.boxes[..., 0]
    options = {"labels": scores.long(), "lengths": given.lengths, "score_threshold": 0.1}
    pointbox.nms3d_padded(given.boxes, scores, (0.5, 0.2), 10, **options)
    pointbox.circle_nms_padded(
        given.boxes, scores, 2 if given.lengths is None else [2], 10, **options
    )


@calls
def neighbours(given):
    for cloud in (given.points, given.points.repeat(1, 4, 1)):
        pointbox.ball_query(cloud, given.points, 1.0, 32, lengths=given.lengths)
        pointbox.knn(cloud, given.points, 32, query_lengths=given.lengths)
    pointbox.ball_query(cloud, given.points, 1.0, 300, lengths=given.lengths)


@calls
def flat_batches(given):
    if given.lengths is not None:  # one float type shows that the flat branches compile
        return
    (points,), edges = given.points.repeat(1, 4, 1), [0, 20000]
    pointbox.furthest_point_sample(points, [9] * 40, offsets=[*range(0, 20001, 500)])
    pointbox.knn(points, points, 3, offsets=edges, query_offsets=edges)
    pointbox.ball_query(points, points, 1.0, 300, offsets=edges, query_offsets=edges)
    many = points.repeat(4, 1)
    pointbox.ball_query(points[:4000], many, 1.0, 16, offsets=[0, 4000], query_offsets=[0, 80000])


@calls
def pairs(given):
    flat = {} if given.lengths is None else {"offsets": [0, 5000], "query_offsets": [0, 5000]}
    with mock.patch("pointbox._frameworks.torch.adapter.length", return_value=9):
        pointbox.radius_pairs(given.points[0], given.points[0], 1.0, **flat)


@calls
def feature_neighbours(given):
    pointbox.feature_knn(
        given.boxes, given.boxes, 20, lengths=given.lengths, norm=2 if given.lengths is None else 1
    )
    pointbox.feature_ball_query(given.boxes, given.boxes, 1.0, 20, lengths=given.lengths)


@calls
def cylinders(given):
    rotations = given.points[..., None].expand(-1, -1, 3, 3)
    pointbox.cylinder_query(
        given.points, given.points, rotations, 1, (0, 1), 9, lengths=given.lengths
    )


@calls
def distances(given):
    leaf, norm = given.boxes.clone().requires_grad_(), 2 if given.lengths is None else 1
    options = {"norm": norm, "query_lengths": given.lengths}
    pointbox.gather_distances(leaf, given.boxes, given.boxes.long(), **options).sum().backward()


@calls
def chamfer(given):
    leaf = given.boxes.clone().requires_grad_()
    pointbox.chamfer_distance(leaf, given.boxes, lengths=given.lengths).sum().backward()


@calls
def grouping(given):
    indices, features = given.points.long().repeat(1, 1, 8), given.points.repeat(1, 1, 8)
    pointbox.group_points(given.points, given.points, indices, features.mT.contiguous().mT)
    sizes = torch.tensor([5000], dtype=torch.int32)
    k = 16 if given.lengths is None else 24
    drop_ins.grouping_operation(features[0].repeat(1, 4), indices[0, :, :k].int(), sizes, sizes)


@calls
def gathering(given):
    leaf, weights = given.points.repeat(1, 1, 8).requires_grad_(), given.points
    pointbox.gather_points(leaf, weights.long()).sum().backward()
    pointbox.interpolate_points(leaf, weights.long(), weights).sum().backward()


@calls
def copies(given):
    with mock.patch("pointbox.compat._shared.copies.RECORDER"):
        drop_ins.furthest_point_sample(given.points[:, :1000], 10)
        pointnet2_ops.furthest_point_sample(given.points[:, :1000], 10)
        cloud = given.points[0], torch.tensor([5000])
        pointops.knn_query(32, *cloud)
        pointops.nearest(*cloud, *cloud, 32, None, True)
        offsets_from_batch(cloud[0][:, 0].long(), 9)
        pytorch3d.ball_query(given.points, given.points, K=32)


@calls
def feature_sampling(given):
    features = given.points.repeat(1, 1, 8)
    with mock.patch("pointbox._ops.feature_sampling.gpu.processors", return_value=64):
        pointbox.furthest_feature_sample(features, 10, lengths=given.lengths, start=given.start)
    pointbox.furthest_point_sample_with_dist(given.boxes[:, :7], 5, start=given.start)


@calls
def voxels(given):
    bounds, flat = (0, 0, 0, 4, 4, 4), {} if given.lengths is None else {"offsets": [0, 20000]}
    pointbox.hard_voxelize_padded(given.points[0].repeat(4, 1), 1, bounds, 5, 9, **flat)
    pointbox.voxelize_padded(given.points, 1, bounds, 9, lengths=given.lengths)
    with mock.patch("pointbox._frameworks.torch.adapter.length", return_value=0):
        pointbox.voxelize(given.points, 1, bounds, order="sorted", lengths=given.lengths)


@calls
def reductions(given):
    leaf, reduce = given.points.clone().requires_grad_(), "max" if given.lengths is None else "mean"
    pointbox.scatter_points(leaf, given.points[..., 0].long(), 9, reduce=reduce).sum().backward()
    pointbox.reduce_segments(given.points[0], [0, 9, 5000], reduce=reduce)
    pointbox.scatter_softmax(given.points, given.points[..., 0].long(), 9)
    options = {"reduce": reduce, "lengths": given.lengths}
    pointbox.roiaware_pool3d(given.points, leaf, given.boxes, 2, **options).sum().backward()


@calls
def majority(given):
    pointbox.majority_labels(given.points[..., 0].long(), given.points[..., 1].long(), 9)


@calls
def sparse(given):
    cells, exact = torch.zeros(9, 4, dtype=torch.int32), given.points.dtype == torch.float64
    shape = (5000 if exact else 50,) * 3  # the larger takes several levels
    halved = pointbox.kernel_map(cells, shape, 3, stride=2, max_cells=9)
    with mock.patch.object(torch.Tensor, "tolist", return_value=[[[0]] * 4] * 2):
        coordinates = nn.Coordinates(cells)
    coordinates.cells = cells
    x = nn.SparseTensor(given.points.new_zeros(9, 128, requires_grad=True), coordinates)
    with mock.patch("pointbox._runtime.gpu.mailbox.Mailbox.receive", return_value=9):
        x.coordinates.downsample(2, 2)
    x.coordinates.kernel_map(2, x.coordinates.generate(2, 2, max_cells=9, mixed=True), stride=2)
    pointbox.sparse_max_pool(x.features, halved).sum().backward()
    block = nn.ConvBlock(nn.SubmanifoldConv(128, 128, 3), nn.BatchNorm(128), nn.ReLU())
    depthwise = nn.SubmanifoldConv(128, 128, 3, groups=128)
    with (
        mock.patch("pointbox._ops.sparse_conv.gpu.tables.time_to_order", return_value=0),
        mock.patch("pointbox._ops.sparse_conv.gpu.convolution._LONG_TILE", 0),
    ):
        depthwise.to(x.features)(block.to(x.features)(x, x)).features.sum().backward()
    if not exact:
        nn.SubmanifoldConv(128, 96, 3).half()(x.to(torch.float16)).features.sum().backward()
        nn.SubmanifoldConv(128, 16, 1)(x).features.sum().backward()
        with torch.no_grad():
            block.eval().half()(x.to(torch.float16))


def widest_tiles(given, widths=(256,), every=False):
    """Not among `CALLS`. The forward pass and the weight's gradient, with and without a table."""
    from pointbox._ops.sparse_conv.gpu import convolution, correlation

    table = torch.zeros(27, 9, dtype=torch.int32)
    for dtype, width, taps in product((torch.float16, torch.float32), widths, (27, 1)):
        rows, weight = (
            torch.zeros(9, width, dtype=dtype),
            torch.zeros(width, taps, width, dtype=dtype),
        )
        vectors, given = (None, *[rows[0]] * 4), table if taps > 1 else None
        for backward in (False, True) if every else (False,):
            kind = convolution.kind_of(rows, weight, 1, backward, vectors, True)._replace(
                mapped=taps > 1
            )
            convolution.Convolution(kind).run(
                rows, len(rows), rows, weight, given, 0, 0, vectors, rows, 0.1
            )
        correlation.Correlation(kind, dtype, False).run(weight, rows, rows, given)


def all_tiles(given):
    """Run this for each target after a change to the tables of tiles."""
    widest_tiles(given, (16, 32, 64, 96, 128, 256), every=True)


def compile_for(target, kernel, arguments, options):
    signature, constants = {}, {}
    for parameter, value in zip(kernel.jit.params, arguments, strict=True):
        if parameter.is_constexpr or value is None:
            signature[parameter.name], constants[parameter.name] = "constexpr", value
        else:
            signature[parameter.name] = parameter.annotation_type or mangle_type(value)
    options = {"enable_fp_fusion": True, **options}
    aligned = {
        (parameter.num,): [["tt.divisibility", 16]]
        for parameter in kernel.jit.params
        if signature[parameter.name].startswith("*")
        and not parameter.do_not_specialize_on_alignment
    }
    return triton.compile(ASTSource(kernel.jit, signature, constants, aligned), target, options)


def report(kernel, compiled, options, shared_memory):
    """Counts the loads that ask to bypass the cache, and the instructions that do."""
    assembly = compiled.asm.get("ptx") or compiled.asm["amdgcn"]
    return {
        "kernel": f"{kernel.jit.fn.__module__} {kernel.jit.fn.__name__}",
        "polls": len(re.findall(r"tt\.load .*(isVolatile = true|\bcv\b)", compiled.asm["ttir"])),
        "uncached": len(re.findall(r"ld\.volatile|_load_\w+ .* sc0 sc1", assembly)),
        "cooperative": options.get("launch_cooperative_grid", False),
        "resident": resident_programs(compiled, assembly),
        "fits": compiled.metadata.shared <= shared_memory,
        "spilled": spilled_bytes(compiled) if "sparse_conv" in kernel.jit.fn.__module__ else None,
    }


def spilled_bytes(compiled):
    """Of a thread's stack on an NVIDIA GPU."""
    if "cubin" not in compiled.asm:
        return None
    with tempfile.NamedTemporaryFile() as binary:
        binary.write(compiled.asm["cubin"])
        binary.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", binary.name]
        return int(re.search(r"STACK:(\d+)", subprocess.check_output(command, text=True))[1])


def resident_programs(compiled, assembly):
    """How many programs the four SIMDs and the 64 KB of an AMD compute unit hold at once."""
    if occupancy := re.search(r"; Occupancy: (\d+)", assembly):
        by_memory = 2**16 // max(compiled.metadata.shared, 1)
        return min(4 * int(occupancy[1]) // compiled.metadata.num_warps, by_memory)
    return None


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--float64", action="store_true")
    choices = [*CALLS, "largest_tiles", "widest_tiles", "all_tiles"]
    parser.add_argument("--only", choices=choices, nargs="+", default=CALLS)
    chosen = parser.parse_args()
    target = TARGETS[chosen.target]

    def launch(kernel, programs, *arguments, **options):
        compiled = compile_for(target, kernel, arguments, options)
        print(json.dumps(report(kernel, compiled, options, CARDS[chosen.target][1])), flush=True)

    points, boxes, lengths = torch.zeros(1, 5000, 3), torch.ones(1, 50, 7), torch.tensor([40])
    given = Given(points, boxes, None, 0)
    if chosen.float64:
        given = Given(points.double(), boxes.double(), lengths, lengths)
    with (
        # First, since the kernels' modules read it as they are imported.
        mock.patch("torch.version.hip", "6" if target.backend == "hip" else None),
        mock.patch.object(Kernel, "__call__", launch),
        mock.patch("pointbox._frameworks.torch.execution.backend_of", return_value="gpu"),
        mock.patch("pointbox._ops.sparse_conv.gpu.tiles.card") as card,
    ):
        from pointbox._ops.sparse_conv.gpu.tiles import Card

        card.return_value = Card(*CARDS[chosen.target])
        for name in chosen.only:
            globals()[name](given)


if __name__ == "__main__":
    main()
