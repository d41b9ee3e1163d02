"""Compiles every Triton kernel for a GPU that need not be present: cross_compile.py TARGET...

It makes ordinary calls on CPU tensors, and compiles each kernel in place of launching it. It
prints a line for each. Triton's interpreter must be off, so the tests run it as a process.
"""

import sys
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

import pointbox
from pointbox._runtime.gpu.jit import Kernel

TARGETS = {
    "sm_80": GPUTarget("cuda", 80, 32),
    "sm_90": GPUTarget("cuda", 90, 32),
    "gfx942": GPUTarget("hip", "gfx942", 64),
}


def compile_for(target, kernel, arguments, options):
    signature, constants = {}, {}
    for parameter, value in zip(kernel.jit.params, arguments, strict=True):
        if parameter.is_constexpr or value is None:
            signature[parameter.name], constants[parameter.name] = "constexpr", value
        else:
            signature[parameter.name] = parameter.annotation_type or mangle_type(value)
    return triton.compile(ASTSource(kernel.jit, signature, constants), target, options)


def make_calls(dtype, lengths):
    points, boxes = torch.zeros(1, 5000, 3, dtype=dtype), torch.ones(1, 50, 7, dtype=dtype)
    scores = boxes[..., 0]
    labels, start = (None, 0) if lengths is None else (scores.long(), lengths)
    pointbox.furthest_point_sample(points[:, :1000], 10, lengths=lengths, start=start)
    pointbox.furthest_point_sample(points, 5000, lengths=lengths, start=start)
    pointbox.roipoint_pool3d(points, points, boxes, lengths=lengths, canonical=labels is not None)
    pointbox.points_in_boxes(points, boxes)
    pointbox.points_in_boxes_all(points, boxes)
    pointbox.boxes_iou3d(boxes, boxes)
    pointbox.boxes_overlap_bev(boxes, boxes, aligned=True)
    for aligned in (True, False):
        leaf = boxes.clone().requires_grad_()
        pointbox.boxes_iou3d(leaf, boxes, aligned=aligned).sum().backward()
    pointbox.nms3d_padded(boxes, scores, 0.5, 10, labels=labels, lengths=lengths)
    for cloud in (points, points.repeat(1, 4, 1)):
        indices, _ = pointbox.ball_query(cloud, points, 1.0, 32, lengths=lengths)
        _, weights = pointbox.knn(cloud, points, 32, query_lengths=lengths)
    features = points.repeat(1, 1, 8)
    leaf = features.clone().requires_grad_()
    pointbox.gather_points(leaf, indices).sum().backward()
    pointbox.interpolate_points(leaf, indices, weights).sum().backward()
    with mock.patch("pointbox._ops.feature_sampling.gpu.processors", return_value=64):
        pointbox.furthest_feature_sample(features, 10, lengths=lengths, start=start)
    pointbox.furthest_point_sample_with_dist(boxes[:, :7], 5, start=start)


def main(names, float64):
    for name in names:
        target = TARGETS[name]

        def launch(kernel, programs, *arguments, name=name, target=target, **options):
            assert compile_for(target, kernel, arguments, options).kernel
            print(name, kernel.jit.fn.__module__, kernel.jit.fn.__name__, flush=True)

        with (
            mock.patch.object(Kernel, "__call__", launch),
            mock.patch("pointbox._frameworks.torch.backend_of", return_value="gpu"),
            mock.patch("torch.version.hip", "6" if target.backend == "hip" else None),
        ):
            make_calls(torch.float32, None)
            if float64:
                make_calls(torch.float64, torch.tensor([40]))


if __name__ == "__main__":
    main([name for name in sys.argv[1:] if name in TARGETS], "--float64" in sys.argv)
