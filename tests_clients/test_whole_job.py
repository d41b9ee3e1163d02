"""Each toolbox's own tools prepare data, train with loader workers, resume, test and score."""

import os
import re
from subprocess import PIPE, STDOUT

import pytest
import torch

import pointbox.compat
from tests_clients import tiny_kitti
from tests_clients.models import toolboxes

RANGE = [0.0, -9.6, -3.0, 19.2, 9.6, 1.0]
SCORES = r"3d +AP: *[\d.]+, [\d.]+, [\d.]+"


def run(toolbox, *program, until=None):
    """What a program prints, up to its end or to the words at which it is stopped."""
    log = ""
    with toolbox.start(*program, stdout=PIPE, stderr=STDOUT) as process:
        for line in process.stdout:
            log += line
            if until and until in line:
                process.terminate()
                return log
    assert (process.returncode, until) == (0, None), log[-4000:]
    return log


def test_openpcdet_with_voxel_rcnn(scans, tmp_path):
    toolbox = toolboxes.openpcdet(tmp_path)
    root = toolbox.home.parent
    tiny_kitti.write(root / "data" / "kitti", scans)
    prepare = ["create_kitti_infos", "cfgs/dataset_configs/kitti_dataset.yaml"]
    assert "Database Car: 13" in run(toolbox, "-m", "pcdet.datasets.kitti.kitti_dataset", *prepare)

    config = [
        "--cfg_file",
        "cfgs/kitti_models/voxel_rcnn_car.yaml",
        "--workers=2",
        "--batch_size=2",
    ]
    changes = ["--set", "DATA_CONFIG.POINT_CLOUD_RANGE", RANGE]
    changes += ["MODEL.ROI_HEAD.TARGET_CONFIG.ROI_PER_IMAGE", 16]
    changes += ["OPTIMIZATION.PCT_START", 0.5]  # its warm-up must last a step
    changes += ["MODEL.POST_PROCESSING.SCORE_THRESH", 0.0]
    # train.py goes on to score, as test.py does, and then sleeps for half a minute.
    train = ["train.py", *config, "--wo_gpu_stat"]
    run(toolbox, *train, "--epochs=1", *changes, until="End training")
    log = run(toolbox, *train, "--epochs=2", *changes, until="End training")
    assert "Loading optimizer parameters" in log
    assert set(re.findall(r"Train: +(\d)/2", log)) == {"2"}  # a failure to load starts it over

    (checkpoint,) = root.glob("output/**/checkpoint_epoch_2.pth")
    log = run(toolbox, "test.py", *config, "--ckpt", checkpoint, *changes)
    assert re.search(r"loaded (\d+)/\1\)", log)
    assert re.search(r"Average predicted number of objects\(1 samples\): [1-9]", log)
    assert re.search(SCORES, log)


SECOND = """
_base_ = ["{folder}/second/second_hv_secfpn_8xb6-80e_kitti-3d-car.py"]
model = dict(
    data_preprocessor=dict(voxel_layer=dict(point_cloud_range={range})),
    middle_encoder=dict(sparse_shape=[41, 384, 384]),
    bbox_head=dict(anchor_generator=dict(ranges=[[0, -9.6, -1.78, 19.2, 9.6, -1.78]])),
    test_cfg=dict(score_thr=0),
)
# These two would have each worker compile mmdetection3d's own Numba code, for most of a minute.
steps = [s for s in _base_.train_pipeline if s.type not in ("ObjectNoise", "ObjectSample")]
train_dataloader = dict(
    batch_size=2, num_workers=2, dataset=dict(times=1, dataset=dict(pipeline=steps))
)
default_hooks = dict(checkpoint=dict(interval=1), logger=dict(interval=1))
val_cfg = val_dataloader = val_evaluator = None
work_dir = "work"
"""


def test_mmdetection3d_with_second(scans, tmp_path):
    toolbox = toolboxes.mmdetection3d(tmp_path, spconv=False)
    tools = toolbox.folder.with_name("tools")
    tiny_kitti.write(tmp_path / "data" / "kitti", scans)
    prepare = ["--root-path=data/kitti", "--out-dir=data/kitti", "--with-plane"]
    assert "load 13 Car" in run(toolbox, tools / "create_data.py", "kitti", *prepare)

    (tmp_path / "second.py").write_text(SECOND.format(folder=toolbox.folder, range=RANGE))
    train = [tools / "train.py", "second.py", "--cfg-options"]
    run(toolbox, *train, "train_cfg.max_epochs=1")
    log = run(toolbox, *train, "train_cfg.max_epochs=2", "--resume")
    assert "resumed epoch: 1, iter: 2" in log
    assert re.findall(r"Epoch\(train\) +\[(\d)\].* loss: \d", log) == ["2", "2"]

    log = run(toolbox, tools / "test.py", "second.py", "work/epoch_2.pth")
    assert "do not match" not in log
    assert re.search(SCORES.replace("AP", "AP40"), log)


@pytest.mark.filterwarnings("ignore")
def test_a_checkpoint_still_cannot_run_code(tmp_path):
    from mmengine.config import ConfigDict
    from mmengine.logging import HistoryBuffer

    pointbox.compat.activate("mmcv")
    from mmdet3d.apis import init_model  # noqa: F401
    from mmengine.runner import CheckpointLoader

    class Call:
        def __init__(self, function, *arguments):
            self.__reduce__ = lambda: (function, arguments)

        def __reduce_ex__(self, protocol):
            return self.__reduce__()

    def load(value):
        torch.save({"value": value}, tmp_path / "saved.pth")
        return CheckpointLoader.load_checkpoint(str(tmp_path / "saved.pth"))["value"]

    assert load(HistoryBuffer([1.0, 3.0], [1, 1])).statistics("mean") == 2
    assert load(ConfigDict(labels={40: 8})).labels == {40: 8}  # as segmenters save their classes
    with pytest.raises(Exception, match="Weights only load failed"):
        load(Call(os.getcwd))
    for owner, name in (HistoryBuffer.mean, "__globals__"), (HistoryBuffer, "__init__"):
        with pytest.raises(ValueError, match=f"asks for `{name}`"):
            load(Call(getattr, owner, name))
