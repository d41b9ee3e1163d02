"""A whole lidar detector in PyTorch and pointbox: train it, score it, draw it and export it.

    pip install ".[torch,plot,onnx]"
    python examples/detector.py

The streets are simulated, so its scores say nothing about real scans. Training needs only PyTorch
and pointbox. The picture needs the `plot` extra, and the export the `onnx` extra.
"""

import argparse
import math
from importlib.util import find_spec
from pathlib import Path

import torch
from torch.nn import functional
from tqdm import tqdm

import pointbox
from pointbox import nn
from pointbox.io import Boxes
from pointbox.simulation import CLASSES, street_scene  # stands in for your data

VOXEL, BOUNDS, GRID = 0.2, (-32, -16, -2, 32, 16, 1.2), (320, 160, 16)
STRIDE = 4  # of the head's cells, which are seen from above


def block(conv):
    return nn.ConvBlock(conv, nn.BatchNorm(conv.out_channels), nn.ReLU())


class Detector(torch.nn.Module):
    """Each occupied cell of a coarse bird's-eye grid predicts a class and a box."""

    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(
            block(nn.SubmanifoldConv(4, 16, 3, bias=False)),
            block(nn.Conv(16, 32, 2, stride=2, bias=False)),
            block(nn.SubmanifoldConv(32, 32, 3, bias=False)),
            block(nn.Conv(32, 64, (2, 2, 8), stride=(2, 2, 8), bias=False)),
            *(block(nn.SubmanifoldConv(64, 64, (3, 3, 1), bias=False)) for _ in range(5)),
        )
        self.head = torch.nn.Linear(64, len(CLASSES) + 8)

    def propose(self, points):
        """The centre, the class logits and the box of each cell, from one ``(N, 4)`` scan."""
        voxels, cells, counts = pointbox.hard_voxelize(points[None], VOXEL, BOUNDS, 5, 40_000)
        means = voxels.sum(1)[:, :3] / counts[:, None]
        within = (means - means.new_tensor(BOUNDS[:3])) / VOXEL - cells[:, 1:] - 0.5
        features = torch.cat([within, means[:, 2:]], 1)
        coordinates = nn.Coordinates(cells, batch_size=1, shape=GRID)
        x = self.backbone(nn.SparseTensor(features, coordinates))

        centres = (x.cells[:, 1:3] + 0.5) * VOXEL * STRIDE + means.new_tensor(BOUNDS[:2])
        centres = functional.pad(centres, (0, 1), value=-1.0)
        logits, shift, size, turn = self.head(x.features).split([len(CLASSES), 3, 3, 2], 1)
        yaw = torch.atan2(turn[:, :1], turn[:, 1:]) / 2  # a box turned by pi is the same box
        return centres, logits - 4, torch.cat([centres + shift, size.exp(), yaw], 1), turn

    def forward(self, points):
        """Boxes, scores and classes."""
        _, logits, boxes, _ = self.propose(points)
        scores, classes = logits.sigmoid().max(1)
        keep = pointbox.nms3d(boxes, scores, 0.05, score_threshold=0.2)
        return boxes[keep], scores[keep], classes[keep]

    def loss(self, points, labels, classes):
        centres, logits, boxes, turn = self.propose(points)
        owner = pointbox.points_in_boxes(centres, labels, margin=0.3)
        inside = owner >= 0
        wanted = torch.zeros_like(logits)
        wanted[inside, classes[owner[inside]]] = 1
        errors = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        focal = ((logits.sigmoid() - wanted) ** 2 * errors).sum() / inside.sum().clamp(min=1)
        if not inside.any():  # a frame with no objects
            return 2 * focal

        boxes, turn, labels = boxes[inside], turn[inside], labels[owner[inside]]
        iou = pointbox.boxes_iou3d(boxes, labels, aligned=True, variant="diou")
        heading = torch.stack([(2 * labels[:, 6]).sin(), (2 * labels[:, 6]).cos()], 1)
        distance = (boxes - labels)[:, :6].abs().mean() + (turn - heading).abs().mean()
        return 2 * focal + (1 - iou).mean() + distance


def street(seed, device):
    """A scan, and the boxes and classes of the objects within the bounds."""
    points, boxes, classes = (torch.tensor(array, device=device) for array in street_scene(seed))
    seen = (boxes[:, :2].abs() < boxes.new_tensor(BOUNDS[3:5])).all(1)
    return points, boxes[seen], classes[seen]


def moved(points, boxes, classes):
    """A street turned about the sensor, a little or by about half a turn."""
    angle = 0.2 * torch.randn(()).item() + math.pi * torch.randint(2, ()).item()
    cos, sin = math.cos(angle), math.sin(angle)
    points, boxes = points.clone(), boxes.clone()
    for array in (points, boxes):
        array[:, :2] = array[:, :2] @ array.new_tensor([[cos, sin], [-sin, cos]])
    boxes[:, 6] += angle
    return points, boxes, classes


def train(model, streets, steps):
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=steps)
    for step in (progress := tqdm(range(steps), "Training")):
        loss = model.loss(*moved(*streets[step % len(streets)]))
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 5)
        optimiser.step()
        schedule.step()
        progress.set_postfix(loss=f"{loss.item():.2f}", refresh=False)
    model.eval().requires_grad_(False)


def named(boxes, classes, scores=None):
    scores = None if scores is None else scores.cpu()
    return Boxes(boxes.cpu(), scores=scores, labels=[CLASSES[each] for each in classes.tolist()])


def detect(model, points):
    boxes, scores, classes = model(points)
    return named(boxes, classes, scores)


def export(model, points, path):
    """The file takes a scan of any size, and runs in ONNX Runtime without pointbox."""
    torch.onnx.export(
        model.cpu(),
        (points.cpu(),),
        path,
        output_names=["boxes", "scores", "classes"],
        dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
        custom_translation_table=pointbox.onnx.translations(),
        dynamo=True,
        external_data=False,
        verbose=False,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument(
        "--streets", type=int, default=60, help="to train on; a third more score it"
    )
    parser.add_argument("--output", type=Path, default=Path("detector"), help="a folder")
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)

    seeds = tqdm(range(options.streets + max(options.streets // 3, 1)), "Simulating")
    streets = [street(seed, device) for seed in seeds]
    model, unseen = Detector().to(device), streets[options.streets :]
    train(model, streets[: options.streets], options.steps)

    found = [detect(model, points) for points, *_ in unseen]
    scores = pointbox.metrics.average_precision(found, [named(*each[1:]) for each in unseen])
    print(f"On {len(unseen)} unseen simulated streets, by a 3D IoU of 0.5:\n{scores}")

    options.output.mkdir(parents=True, exist_ok=True)
    points, picture, file = (
        unseen[0][0],
        *(options.output / f"detector.{e}" for e in ("png", "onnx")),
    )
    if find_spec("matplotlib"):
        near = (points[:, :2].abs() < points.new_tensor(BOUNDS[3:5])).all(1)
        sure = found[0][found[0].scores > 0.5]
        pointbox.plot.show(points[near], sure, path=picture, title="Detections, simulated street")
        print(f"Wrote {picture}")
    else:
        print("Install the `plot` extra to draw the detections.")
    if find_spec("onnxscript"):
        export(model, points, file)
        print(f"Wrote {file}")
    else:
        print("Install the `onnx` extra to export the detector.")


if __name__ == "__main__":
    main()
