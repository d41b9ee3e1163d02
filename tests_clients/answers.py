"""Do weights that were trained on the drop-ins find the same boxes on the compiled packages?

    pointbox run --compat mmcv --compat spconv -m tests_clients.answers train SECOND second.pt
    python -m tests_clients.answers compare SECOND second.pt

`train` fits one of mmdetection3d's detectors to three scans, and saves its weights with the boxes
that they find there and in an unseen scan. `compare` runs those weights again. Each uses whatever
mmcv and spconv its own process has, so the other direction can be checked too.
"""

import argparse
import sys

import torch
from tqdm import trange

import pointbox
from benchmarks import data
from benchmarks.detectors import Detector, make_batch, shipped
from pointbox.io import Boxes

from .models.checks import DEVICE
from .models.mmdetection3d import shrink

ANGLES = [0, 0.1, -0.1, 0.05]  # of KITTI's front scan with its six cars; the last is not trained on


def prepare(model, small):
    """The detector, and a batch and its labels for each angle."""
    config = shipped(model)
    limits = config.model.data_preprocessor.voxel_layer.point_cloud_range
    limits = shrink(config.model) if small else limits
    car, frames = config.class_names.index("Car"), []
    for angle in ANGLES:
        points, cars = (
            rows[((rows[:, :3] > limits[:3]) & (rows[:, :3] < limits[3:])).all(1)]
            for rows in (
                data.turned(data.recorded("front"), angle),
                data.turned(data.cars(), angle),
            )
        )
        frames.append((make_batch(points[None], cars, car), cars))
    return Detector(config, DEVICE), *zip(*frames, strict=True)


def detect(detector, batches):
    """For each batch, rows of a box about its centre and a score."""
    found = (detector.predict(batch)[0] for batch in batches)
    return [
        torch.column_stack(
            [f.bboxes_3d.gravity_center, f.bboxes_3d.tensor[:, 3:], f.scores_3d]
        ).cpu()
        for f in found
    ]


def precision(found, labels):
    scored = [Boxes(rows[:, :7], scores=rows[:, 7]) for rows in found]
    return pointbox.metrics.average_precision(scored, [*map(Boxes, labels)], threshold=0.7).mean


def train(options):
    detector, batches, labels = prepare(options.model, options.small)
    for layer in detector.model.modules():
        if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
            layer.momentum = 0.1  # the config's statistics would take thousands of steps to settle
    optimiser = detector.optimiser.optimizer
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.002, total_steps=options.steps)
    for step in (progress := trange(options.steps)):
        losses = detector.train(batches[step % (len(batches) - 1)])
        schedule.step()
        progress.set_postfix(loss=f"{losses['loss'].item():.2f}", refresh=False)
    found = detect(detector, batches)
    saved = {"weights": detector.model.state_dict(), "found": found, "small": options.small}
    torch.save(saved, options.file)
    print(f"AP at a 3D IoU of 0.7 on the training scans: {precision(found[:-1], labels[:-1]):.3f}")


def compare(options):
    saved = torch.load(options.file, "cpu")
    if DEVICE == "cpu":
        torch.set_num_threads(1)  # spconv's CPU build gives wrong results on more
    detector, batches, labels = prepare(options.model, saved["small"])
    detector.model.load_state_dict(saved["weights"])
    found = detect(detector, batches)
    for name in ("mmcv._ext", "spconv"):
        print(f"{name}: {getattr(sys.modules[name], '__file__', None) or 'a drop-in'}")
    print(f"AP: {precision(saved['found'], labels):.3f} saved, {precision(found, labels):.3f} here")
    for angle, before, now in zip(ANGLES, saved["found"], found, strict=True):
        print(f"Turned by {angle}: {len(before)} boxes saved, {len(now)} here", end="")
        if len(before) and len(now):
            gaps = (before - now[torch.cdist(before[:, :3], now[:, :3]).argmin(1)]).abs().amax(0)
            metres, radians, score = (part.max() for part in gaps.split([6, 1, 1]))
            print(f", within {metres:.1e} m, {radians:.1e} rad and {score:.1e} of score", end="")
        print()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("action", choices=["train", "compare"])
    parser.add_argument("model", choices=["SECOND", "PV-RCNN"])
    parser.add_argument("file")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--small", action="store_true", help="a range of 19.2 m and few proposals")
    options = parser.parse_args()
    # TF32 would add differences that are cuDNN's own.
    torch.backends.cudnn.allow_tf32 = False
    (train if options.action == "train" else compare)(options)
