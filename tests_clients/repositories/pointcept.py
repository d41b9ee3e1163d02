"""Pointcept, the main toolbox of segmentation: its Point Transformers, and its own trainer."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from ..models.checks import DEVICE, train
from ..models.repositories import model
from ..models.scenes import room

EMPTY = ["h5py", "peft", "torchvision", "transformers", "wandb"]
SETUP = {"empty": EMPTY, "replace": ["spconv"]}
SHORT_RUN = """
_base_ = ["semseg-pt-v3m1-0-base.py"]
batch_size, num_worker, epoch, eval_epoch, seed, enable_wandb = 2, 1, 2, 2, 0, False
model = dict(backbone=dict(enable_flash=False))
scheduler = dict(pct_start=0.75)
data = dict(test=dict(test_cfg=dict(aug_transform=[[]])))
hooks = [
    dict(type="CheckpointLoader"),
    dict(type="IterationTimer"),
    dict(type="InformationWriter"),
    dict(type="SemSegEvaluator"),
    dict(type="CheckpointSaver", save_freq=1),
]
"""


def step(config, **changes):
    """A training step of a ScanNet config's model, on two rooms."""
    import torch
    from pointcept.models import build_model
    from pointcept.utils.config import Config

    import pointbox

    settings = Config.fromfile(f"configs/scannet/{config}.py").model
    settings.backbone.update(changes)
    points, _ = room(3000)
    points = np.tile(points, 2)[:, : max(settings.backbone.in_channels, 3)]
    cells, _, voxel = pointbox.voxelize(points, 0.02, offsets=[0, 1800, 3000])
    points = pointbox.scatter_points(points, voxel, len(cells), reduce="mean")
    batch = {
        "coord": points[:, :3].copy(),
        "grid_coord": cells[:, 1:] - cells[:, 1:].min(0),
        "feat": points,
        "offset": np.bincount(cells[:, 0]).cumsum(),
        "segment": np.int64(points[:, 2] * 6).clip(0, 18),
    }
    batch = {name: torch.tensor(values, device=DEVICE) for name, values in batch.items()}
    network = build_model(settings).to(DEVICE)
    train(network, lambda: network(batch)["loss"], first=network.backbone)


@model("Pointcept", "Point Transformer v1", needs="pointops", **SETUP)
def first():
    step("semseg-pt-v1-0-base")


@model(
    "Pointcept",
    "Point Transformer v2",
    needs="pointops, torch_scatter, pyg-lib",
    tested=True,
    **SETUP,
)
def second():
    step("semseg-pt-v2m2-0-base")


@model("Pointcept", "Point Transformer v3", needs="spconv, torch_scatter", **SETUP)
def third():
    step("semseg-pt-v3m1-0-base", enable_flash=False)


@model("Pointcept", "SpUNet", needs="spconv", **SETUP)
def sparse_unet():
    step("semseg-spunet-v1m1-0-base")


def write_rooms(split, count):
    """Parts of one room, in the form that the repository prepares from ScanNet."""
    for at, points in enumerate(np.split(room(1000 * count)[0], count)):
        folder = Path(f"data/scannet/{split}/scene{at:04}_00")
        folder.mkdir(parents=True)
        np.save(folder / "coord.npy", points[:, :3])
        np.save(folder / "color.npy", points[:, 3:] * 255)
        np.save(folder / "normal.npy", np.tile([0.0, 0, 1], (len(points), 1)))
        np.save(folder / "segment20.npy", np.int64(points[:, 2] * 2).clip(0, 19))


def run(tool, *options):
    """One of the repository's programs, and what it printed."""
    command = [sys.executable, f"tools/{tool}.py", "--config-file", "configs/scannet/short.py"]
    command += ["--options", "save_path=exp/short", *options]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(done.stdout[-3000:])
    assert done.returncode == 0, f"tools/{tool}.py ended with status {done.returncode}"
    return done.stdout


@model(
    "Pointcept",
    "Its own programs train, resume and test v3",
    needs="spconv, torch_scatter",
    **SETUP,
)
def trainer():
    import torch

    write_rooms("train", 4)
    write_rooms("val", 1)
    Path("configs/scannet/short.py").write_text(SHORT_RUN, "utf-8")
    assert "Train: [2/2][2/2]" in run("train")
    resumed = run("train", "resume=True", "weight=exp/short/model/epoch_1.pth")
    assert "Train: [2/2][2/2]" in resumed
    assert "Train: [1/2]" not in resumed
    saved = [
        torch.load(f"exp/short/model/{name}.pth", weights_only=False)["state_dict"]
        for name in ("epoch_1", "model_last")
    ]
    assert all(weights.isfinite().all() for weights in saved[1].values())
    assert not torch.equal(*(weights["seg_head.weight"] for weights in saved))
    assert "Val result: mIoU" in run("test", "weight=exp/short/model/model_last.pth")
    assert np.load("exp/short/result/scene0000_00_pred.npy").shape == (1000,)


@model("Pointcept", "MinkUNet", needs="MinkowskiEngine", **SETUP)
def minkunet():
    step("semseg-minkunet34c-0-base")


@model(
    "Pointcept", "SPVCNN", needs="torchsparse 1.4", empty=EMPTY, replace=["spconv", "torchsparse1"]
)
def spvcnn():
    step("../semantic_kitti/semseg-spvcnn-v1m1-0-base")
