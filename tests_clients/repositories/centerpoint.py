"""CenterPoint's own repository, with its copy of OpenPCDet's NMS."""

import collections
from collections.abc import Iterable

import numpy as np

from ..models import scenes
from ..models.checks import DEVICE, check_boxes, train
from ..models.repositories import model

CONFIG = "configs/nusc/voxelnet/nusc_centerpoint_voxelnet_0075voxel_fix_bn_z.py"


def example(config):
    """One sweep, through the steps of the config's pipeline that follow loading and augmenting."""
    from det3d.datasets.pipelines import Compose
    from det3d.torchie.parallel import collate_kitti
    from det3d.torchie.trainer.trainer import example_to_device

    grid = config.train_pipeline[3].cfg
    grid.range, _ = scenes.shrink(grid.range, grid.voxel_size)
    config.test_cfg.pc_range = grid.range[:2]
    points, boxes = scenes.street(grid.range, 5)
    labels = {
        "gt_boxes": np.insert(boxes, [6, 6], 0, 1),  # with velocities
        "gt_names": np.full(len(boxes), "car"),
        "gt_classes": np.ones(len(boxes), np.int32),
    }
    # In training, voxelising also filters the boxes, in code that only an old Numba compiles.
    sweep = {"type": "NuScenesDataset", "mode": "val", "metadata": {}}
    sweep["lidar"] = {"points": points, "annotations": labels}
    sweep, _ = Compose(config.train_pipeline[3:4])(sweep, None)
    sweep, _ = Compose(config.train_pipeline[4:])(sweep | {"mode": "train"}, None)
    return example_to_device(collate_kitti([sweep]), DEVICE)


@model(
    "CenterPoint",
    "VoxelNet",
    needs="iou3d_nms_cuda, spconv",
    empty=["torchvision"],
    replace=["spconv"],
    tested=True,
)
def detector():
    import torch
    from det3d.models import build_detector
    from det3d.torchie import Config

    import pointbox

    collections.Iterable = Iterable
    config = Config.fromfile(CONFIG)
    batch = example(config)
    config.test_cfg.score_threshold = 0.0
    network = build_detector(config.model, config.train_cfg, config.test_cfg).to(DEVICE)
    with torch.no_grad():
        (found,) = network.eval()(batch, return_loss=False)
    check_boxes(found["box3d_lidar"], found["scores"], found["label_preds"])
    cars = found["box3d_lidar"][found["label_preds"] == 0][:, [0, 1, 2, 3, 4, 5, 8]]
    cars[:, 6] *= -1  # its angles turn clockwise
    overlaps = pointbox.boxes_iou_bev(cars, cars).triu(1)
    assert 0 < overlaps.max() <= config.test_cfg.nms.nms_iou_threshold + 1e-4
    train(network, lambda: sum(network(batch)["loss"]), first=network.backbone)
    return "Its data pipeline needs Python 3.9 and an old Numba. The model needs no help"
