"""Runs one of OpenPCDet's configs, from its `tools` folder."""

from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from easydict import EasyDict
from pcdet.config import cfg_from_yaml_file
from pcdet.datasets import DatasetTemplate
from pcdet.models import build_network, load_data_to_gpu

from benchmarks.detectors import seed

from . import scenes
from .checks import check_boxes, check_losses, checked_step, entries

IMAGE = (64, 192)
ATTEND = torch.nn.MultiheadAttention.forward


def attend(layer, query, key, value, mask):
    return ATTEND(layer, query, key, value, mask.bool())


HELP = {
    # Words of an error in OpenPCDet's own code: the patch that gets past it, and the remark.
    "no attribute 'int'": (
        patch.object(np, "int", int, create=True),
        "Its code uses `np.int`, so it needs NumPy before 1.24, or `np.int = int`",
    ),
    "types of key_padding_mask": (
        patch.object(torch.nn.MultiheadAttention, "forward", attend),
        "Its code gives attention a mask of integers, which must be made `bool`",
    ),
}


def check(file):
    """Gives a remark if the config needs help that has nothing to do with its operators."""
    try:
        return run(file)
    except (AssertionError, AttributeError) as error:
        for words, (remedy, remark) in HELP.items():
            if words in str(error):
                with remedy:
                    run(file)
                return remark
        raise


def run(file):
    config = cfg_from_yaml_file(file, EasyDict())
    cut_down(config)
    seed()
    testing, training = (
        DatasetTemplate(config.DATA_CONFIG, config.CLASS_NAMES, mode, Path()) for mode in (0, 1)
    )
    model = build_network(config.MODEL, len(config.CLASS_NAMES), training).cuda()
    with torch.no_grad():
        (found,), _ = model.eval()(batch(config, testing))
    check_boxes(found["pred_boxes"], found["pred_scores"], found["pred_labels"])

    flips = [step for step in config.DATA_CONFIG.DATA_PROCESSOR if step.pop("DOUBLE_FLIP", False)]
    optimiser = torch.optim.SGD(model.parameters(), config.OPTIMIZATION.LR)
    with checked_step(model.train(), optimiser, [model]):
        loss = model(batch(config, training))[0]["loss"].mean()
        check_losses(loss)
        loss.backward()
        optimiser.step()
    return "It is meant for testing, and trains only with `DOUBLE_FLIP` off" if flips else None


def cut_down(config):
    """Changes the config as the table's page says."""
    source, model = config.DATA_CONFIG, config.MODEL
    source.DATA_AUGMENTOR.AUG_CONFIG_LIST = []
    source.DATA_PROCESSOR = [s for s in source.DATA_PROCESSOR if not s.NAME.startswith("image_")]
    sizes = [step.VOXEL_SIZE for step in source.DATA_PROCESSOR if "VOXEL_SIZE" in step]
    if sizes:
        source.POINT_CLOUD_RANGE, cells = scenes.shrink(source.POINT_CLOUD_RANGE, sizes[0])
    for part, key in entries(config):
        if key == "SCORE_THRESH":
            part[key] = [0.0] * len(part[key]) if isinstance(part[key], list) else 0.0  # untrained
        elif key == "NUM_KEYPOINTS":
            part[key] = 512
        elif key == "NUM_POINTS":
            part[key] = {"train": 16384, "test": 16384}
        elif key == "sparse_shape" or key == "INPUT_SHAPE":
            part[key] = [*cells, part[key][2]]
    for part, key in entries(model):
        if key in ("NMS_POST_MAXSIZE", "ROI_PER_IMAGE") and "ROI_HEAD" in model:
            part[key] = [scenes.PROPOSALS] * 3 if isinstance(part[key], list) else scenes.PROPOSALS
    if view := model.get("VTRANSFORM"):
        view.IMAGE_SIZE, view.FEATURE_SIZE = IMAGE, [side // 8 for side in IMAGE]
        view.XBOUND[:2] = view.YBOUND[:2] = source.POINT_CLOUD_RANGE[::3]
        model.IMAGE_BACKBONE.INIT_CFG = None  # it names a checkpoint


def batch(config, dataset):
    source, names = config.DATA_CONFIG, np.array(config.CLASS_NAMES)
    columns = source.POINT_FEATURE_ENCODING.src_feature_list
    count = 6000 if dataset.voxel_size is not None else 16384
    points, boxes = scenes.street(source.POINT_CLOUD_RANGE, len(columns), count)
    labels = np.arange(len(boxes)) % len(names)
    moving = np.pad(boxes, [(0, 0), (0, 2)])
    with_speed = source.get("PRED_VELOCITY") or source.get("TRAIN_WITH_SPEED")
    frame = {"points": points, "gt_boxes": moving if with_speed else boxes, "sample_idx": 0}
    frame = dataset.prepare_data(frame | {"gt_names": names[labels]})
    if config.MODEL.NAME == "MPPNet":
        frame |= proposals(moving, labels, 1 - source.SEQUENCE_CONFIG.SAMPLE_OFFSET[0])
    if config.MODEL.NAME == "MPPNetE2E":
        frame["poses"] = np.tile(np.eye(4), (16, 1))
    if "VTRANSFORM" in config.MODEL:
        frame |= cameras()
    made = dataset.collate_batch([frame])
    load_data_to_gpu(made)
    return made


def proposals(boxes, labels, frames):
    """MPPNet refines a first stage's boxes in several frames. Here they are the labels, moved."""
    values = {"boxes": boxes + 0.05, "scores": np.full(len(boxes), 0.5), "labels": labels + 1}
    return {f"roi_{name}": np.stack([value] * frames) for name, value in values.items()}


def cameras():
    """BEVFusion wants six."""
    image, lens, pose = scenes.camera(*IMAGE)
    matrices = {"camera_intrinsics": lens, "camera2lidar": pose, "lidar2image": lens @ pose.T}
    matrices["img_aug_matrix"] = np.eye(4)
    frame = {name: np.stack([matrix] * 6) for name, matrix in matrices.items()}
    return frame | {"camera_imgs": [torch.tensor(image) / 255] * 6}
