"""KPConv, and GeoTransformer, which registers clouds with a backbone of its layers."""

from pathlib import Path

import numpy as np

from pointbox.io import write_points

from ..models.checks import DEVICE, train
from ..models.repositories import model
from ..models.scenes import room, shapes

EXPERIMENT = "experiments/geotransformer.3dmatch.stage4.gse.k3.max.oacl.stage2.sinkhorn"


def write_kernel_points(folder):
    """The repositories ship this file, and take minutes to optimise one where it is missing."""
    folder.mkdir(exist_ok=True)
    write_points(folder / "k_015_center_3D.ply", np.pad(shapes(1, 14)[0] * 0.66, [(1, 0), (0, 0)]))


def corner(count):
    """The points of the room that are nearest to one of its corners."""
    points, _ = room(40_000)
    return points[np.square(points[:, :3]).sum(1).argsort()[:count]]


@model("KPConv-PyTorch", "KP-FCNN, deformable", needs="KPConv's two extensions", tested=True)
def segmentation():
    from datasets.common import PointCloudDataset, grid_subsampling
    from datasets.S3DIS import S3DISCustomBatch
    from models.architectures import KPFCNN
    from train_S3DIS import S3DISConfig

    write_kernel_points(Path("kernels/dispositions"))
    scan, rooms = corner(1500), PointCloudDataset("rooms")
    rooms.config = S3DISConfig()
    classes = np.int32(scan[:, 2] * 4).clip(0, 12)
    points, colours, classes = grid_subsampling(scan[:, :3], scan[:, 3:], classes, 0.03)
    features = np.c_[np.ones(len(points), "f"), colours, points[:, 2]]
    sizes = np.int32([600, len(points) - 600])
    inputs = rooms.segmentation_inputs(points, features, np.int64(classes[:, 0]), sizes)
    batch = S3DISCustomBatch([inputs + [sizes] * 5]).to(DEVICE)  # the last five are for testing
    network = KPFCNN(rooms.config, np.arange(13), []).to(DEVICE)
    train(network, lambda: network.loss(network(batch, rooms.config), batch.labels))


@model(
    "GeoTransformer",
    "3DMatch",
    needs="geotransformer.ext",
    paths=[EXPERIMENT, "."],
    empty=["coloredlogs", "ipdb"],
)
def registration():
    from config import make_cfg
    from geotransformer.utils.data import registration_collate_fn_stack_mode
    from geotransformer.utils.torch import to_cuda
    from loss import OverallLoss
    from model import create_model

    write_kernel_points(Path("../../geotransformer/modules/kpconv/dispositions"))
    config, points, moved = make_cfg(), corner(2000)[:, :3], np.eye(4, dtype="f")
    moved[:3, 3] = 0.3
    pair = {
        "ref_points": points[:1500],
        "src_points": points[500:] - moved[:3, 3],
        "transform": moved,
    }
    pair |= dict.fromkeys(["ref_feats", "src_feats"], np.ones((1500, 1), "f"))
    grid = config.backbone.init_voxel_size, config.backbone.init_radius
    batch = to_cuda(registration_collate_fn_stack_mode([pair], 4, *grid, [38, 36, 36, 38]))
    network, criterion = create_model(config).to(DEVICE), OverallLoss(config)
    train(network, lambda: criterion(network(batch), batch)["loss"], first=network.transformer)
