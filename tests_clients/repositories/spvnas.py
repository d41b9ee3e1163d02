"""SPVNAS, and the SPVCNN that it searches from. They are written for torchsparse 2.1."""

from benchmarks import data

from ..models import scenes
from ..models.checks import DEVICE, train
from ..models.repositories import model

OPTIONS = {"needs": "torchsparse 2.1, torch_scatter", "replace": ["torchsparse2"]}


@model("spvnas", "SPVNAS, on a sampled architecture", **OPTIONS, tested=True)
def searched():
    import random

    from core.models.semantic_kitti import SPVNAS

    random.seed(0)
    network = SPVNAS(19, macro_depth_constraint=1)
    network.random_sample()
    segment(network)


@model("spvnas", "SPVCNN", **OPTIONS)
def fixed():
    from core.models.semantic_kitti import SPVCNN

    segment(SPVCNN(num_classes=19, cr=0.5, pres=0.05, vres=0.05))


def segment(network):
    import torch
    from torchsparse import SparseTensor
    from torchsparse.utils.collate import sparse_collate_fn
    from torchsparse.utils.quantize import sparse_quantize

    def sample(points):
        places = (points[:, :3] / 0.05).round()
        cells, rows = sparse_quantize(places - places.min(0), return_index=True)
        return {"lidar": SparseTensor(points[rows], cells)}

    scan = scenes.thin(data.recorded("front"), 2000)
    x = sparse_collate_fn([sample(scan), sample(data.turned(scan, 0.4))])["lidar"].to(DEVICE)
    labels = (x.F[:, 2] < -1.4).long()
    train(network.to(DEVICE), lambda: torch.nn.functional.cross_entropy(network(x), labels))
