"""Runs one of mmdetection3d's configs."""

import numpy as np
import torch
from mmdet3d.registry import MODELS
from mmdet3d.structures import Det3DDataSample, PointData
from mmengine import Config, init_default_scope
from mmengine.optim import build_optim_wrapper

import pointbox
from benchmarks.detectors import make_batch, seed

from . import scenes
from .checks import DEVICE, check_boxes, check_losses, checked_step, entries

ENCODERS = ("voxel_encoder", "middle_encoder", "backbone")


def check(file):
    init_default_scope("mmdet3d")
    config = Config.fromfile(file)
    limits = cut_down(config.model)
    seed()
    model = MODELS.build(config.model).to(DEVICE)
    for layer in model.modules():
        if type(layer).__name__ == "SubMConv3d":
            check_source(layer, config.model.type)

    to_predict, to_train = batches(config, limits)
    model.eval()
    with torch.no_grad():
        (found,) = model.test_step(to_predict)
    points = to_predict["inputs"]["points"][0]
    if "decode_head" in config.model:
        assert len(found.pred_pts_seg.pts_semantic_mask) == len(points)
        assert found.pts_seg_logits.pts_seg_logits.isfinite().all()
    else:
        found = found.pred_instances_3d
        boxes = found.bboxes_3d.tensor.cpu()
        check_boxes(boxes, found.scores_3d, found.labels_3d)
        if limits is None:
            gaps = torch.cdist(boxes[:, :3], points[:, :3]).amin(1)
            assert gaps.max() < 5, "Its boxes are far from the points"

    config.optim_wrapper.pop("loss_scale", None)  # mmengine has mixed precision only on a GPU
    wrapper = build_optim_wrapper(model, {**config.optim_wrapper, "type": "OptimWrapper"})
    parts = [part for name, part in model.named_children() if name.removeprefix("pts_") in ENCODERS]
    model.train()
    with checked_step(model, wrapper.optimizer, parts):
        check_losses(*model.train_step(to_train, wrapper).values())


def check_source(layer, kind):
    """Cylinder3D takes mmcv's layers even where spconv imports."""
    from mmdet3d.models.layers.spconv import IS_SPCONV2_AVAILABLE

    source = "pointbox" if IS_SPCONV2_AVAILABLE and kind != "Cylinder3D" else "mmcv"
    assert type(layer).__module__.startswith(source)


def cut_down(model):
    """Changes the config as the table's page says. Gives what `shrink` gives."""
    for part, key in entries(model):
        if key in ("score_thr", "score_threshold") and part[key]:
            part[key] = 0  # it is untrained
    return shrink(model)


def shrink(model):
    """Fewer proposals and a shorter range. Gives that range, if the model has one."""
    for stage in (model.get("train_cfg") or {}, model.get("test_cfg") or {}):
        for part, key in entries(stage):
            if key in ("nms_post", "num"):
                part[key] = scenes.PROPOSALS
    layer = model.get("data_preprocessor", {}).get("voxel_layer")
    if not layer or "decode_head" in model:
        return None
    limits, (across, along) = scenes.shrink(layer.point_cloud_range, layer.voxel_size)
    for part, key in entries(model):
        value = part[key]
        if key in ("point_cloud_range", "pc_range"):
            part[key] = limits[: len(value)]
        elif key == "ranges":
            part[key] = [[*limits[:2], old[2], *limits[3:5], old[5]] for old in value]
        elif key in ("sparse_shape", "output_shape"):
            part[key] = [*value[:-2], along, across]
        elif key == "grid_size" and isinstance(value, list):
            part[key] = [across, along, value[2]]
    return limits


def batches(config, limits):
    """One to predict on and one to train on, with the columns that the config's loader gives."""
    source = config.train_dataloader.dataset
    while "pipeline" not in source:
        source = source.get("dataset") or source.datasets[0]
    load = source.pipeline[0]
    *_, last = (step for step in source.pipeline if step.type.startswith("LoadPoints"))
    kept = last.get("use_dim", 4)
    columns = kept if isinstance(kept, int) else len(kept)
    if load.coord_type == "DEPTH" and "decode_head" in config.model:
        return column_of_room(config.model, columns)

    def batch():
        if load.coord_type == "DEPTH":
            made = room(columns, load.get("shift_height"), len(source.metainfo.classes))
            if config.model.get("bbox_head", {}).get("num_reg_outs") == 6:
                drop_headings(made["data_samples"][0].gt_instances_3d)
        else:
            made = street(config.model, limits, columns, len(source.metainfo.classes))
        return with_image(made) if "img_backbone" in config.model else made

    return batch(), batch()


def street(model, limits, columns, classes):
    if limits:
        points, boxes = scenes.street(limits, columns)
    else:
        count = 4000 if "decode_head" in model else 16384
        points, boxes = scenes.street([0, -40, -3, 70, 40, 3], columns, count)
    moving = any(key == "code_size" and part[key] == 9 for part, key in entries(model))
    batch = make_batch(points[None], np.pad(boxes, [(0, 0), (0, 2 * moving)]), 0)
    (sample,) = batch["data_samples"]
    sample.gt_instances_3d.labels_3d = torch.arange(len(boxes)) % classes
    if "decode_head" in model:
        sample.gt_pts_seg.pts_semantic_mask = torch.tensor(points[:, 2] < -1.4).long()
    return batch


def room(columns, with_height, classes):
    points, boxes = scenes.room(8192)
    heights = points[:, 2:3] - np.percentile(points[:, 2], 1)
    points = np.hstack([points[:, :columns], heights]) if with_height else points[:, :columns]
    batch = make_batch(points[None], boxes, 2, "depth")
    owner = torch.tensor(pointbox.points_in_boxes(points, boxes))
    batch["data_samples"][0].gt_pts_seg = PointData(
        pts_instance_mask=owner + 1, pts_semantic_mask=torch.where(owner < 0, classes, 2)
    )
    return batch


def drop_headings(labels):
    """As in ScanNet and S3DIS. FCAF3D's loss for them takes no other boxes."""
    labels.bboxes_3d = type(labels.bboxes_3d)(labels.bboxes_3d.tensor[:, :6], 6, with_yaw=False)


def column_of_room(model, columns):
    """The labels are made up: bands of height."""
    model.test_cfg.num_points = 1024
    points = torch.tensor(scenes.room(None)[0][:, :columns])
    points = points[((points[:, :2] - points[0, :2]).abs() < 0.45).all(1)]
    points[:, :3] -= points[:, :3].amin(0)
    labels = PointData(pts_semantic_mask=(4 * points[:, 2]).long().clamp(max=12))
    block = torch.cat([points, points[:, :3] / points[:, :3].amax(0)], 1)
    block = block[:, : model.backbone.in_channels]
    return (
        {"inputs": {"points": [points]}, "data_samples": [Det3DDataSample()]},
        {"inputs": {"points": [block]}, "data_samples": [Det3DDataSample(gt_pts_seg=labels)]},
    )


def with_image(batch):
    size = (128, 192)
    image, lens, pose = scenes.camera(*size)
    projection = lens @ pose.T
    batch["inputs"]["img"] = [torch.tensor(image)]
    batch["data_samples"][0].set_metainfo(
        {"lidar2img": projection, "depth2img": projection[:3, :3], "scale_factor": (1.0, 1.0)}
        | {"img_shape": size, "ori_shape": size, "flip": False}
    )
    return batch
