"""A sparse U-Net that gives every lidar point a class: train it, score it and draw it.

    pip install ".[torch,plot]"
    python examples/segmenter.py

The streets are simulated, so its scores say nothing about real scans.
"""

import argparse
import math
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import torch
from tqdm import tqdm

import pointbox
from pointbox import nn
from pointbox.simulation import CLASSES, street_scene  # stands in for your data

NAMES = [*CLASSES, "ground", "other"]
VOXEL, RANGE, GROUND = 0.2, 30, -1.55  # metres


def block(conv):
    return nn.ConvBlock(conv, nn.BatchNorm(conv.out_channels), nn.ReLU())


def residual(channels):
    first, second = (nn.SubmanifoldConv(channels, channels, 3, bias=False) for _ in range(2))
    return nn.ResidualBlock(block(first), block(second))


class Level(torch.nn.Module):
    """Halves the grid, runs the coarser levels, and comes back to its input's cells."""

    def __init__(self, fine, coarse, inner):
        super().__init__()
        self.down = nn.Sequential(
            block(nn.Conv(fine, coarse, 2, stride=2, bias=False)), residual(coarse)
        )
        self.inner = inner
        self.up = block(nn.ConvTranspose(coarse, fine, 2, stride=2, bias=False))
        self.merge = block(nn.SubmanifoldConv(2 * fine, fine, 3, bias=False))

    def forward(self, x):
        back = self.up(self.inner(self.down(x)), target=x)
        return self.merge(nn.functional.cat(back, x))


class Segmenter(torch.nn.Module):
    def __init__(self, widths=(16, 32, 48, 64)):
        super().__init__()
        levels = torch.nn.Identity()
        for fine, coarse in reversed([*pairwise(widths)]):
            levels = Level(fine, coarse, levels)
        stem = block(nn.SubmanifoldConv(2, widths[0], 3, bias=False))
        self.layers = nn.Sequential(stem, levels, torch.nn.Linear(widths[0], len(NAMES)))

    def forward(self, points):
        """Each point's class logits, from one ``(N, 3)`` scan."""
        features = torch.stack([points[:, 2], torch.ones_like(points[:, 2])], 1)
        x, rows = nn.SparseTensor.from_points(points, features, VOXEL)
        return pointbox.gather_points(self.layers(x).features, rows)


def street(seed, device):
    """The points near the sensor, and their classes."""
    points, boxes, classes = (torch.tensor(array, device=device) for array in street_scene(seed))
    points = points[points[:, :2].norm(dim=1) < RANGE, :3]
    owner = pointbox.points_in_boxes(points, boxes)
    background = torch.where(points[:, 2] < GROUND, NAMES.index("ground"), NAMES.index("other"))
    return points, torch.where(owner >= 0, classes[owner], background)


def turned(points):
    """A scan turned about the sensor, a little or by about half a turn."""
    angle = 0.2 * torch.randn(()).item() + math.pi * torch.randint(2, ()).item()
    cos, sin = math.cos(angle), math.sin(angle)
    return points @ points.new_tensor([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])


def train(model, streets, steps):
    counts = torch.cat([labels for _, labels in streets]).bincount(minlength=len(NAMES))
    weights = (counts + 1.0).rsqrt()  # so that rare classes count
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=steps)
    for step in (progress := tqdm(range(steps), "Training")):
        points, labels = streets[step % len(streets)]
        loss = torch.nn.functional.cross_entropy(model(turned(points)), labels, weights)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        progress.set_postfix(loss=f"{loss.item():.2f}", refresh=False)
    model.eval().requires_grad_(False)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument(
        "--streets", type=int, default=30, help="to train on; a third more score it"
    )
    parser.add_argument("--output", type=Path, default=Path("segmenter.png"), help="the picture")
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)

    seeds = tqdm(range(options.streets + max(options.streets // 3, 1)), "Simulating")
    streets = [street(seed, device) for seed in seeds]
    model, unseen = Segmenter().to(device), streets[options.streets :]
    train(model, streets[: options.streets], options.steps)

    found = [model(points).argmax(1) for points, _ in unseen]
    scores = pointbox.metrics.segmentation(found, [labels for _, labels in unseen], names=NAMES)
    print(f"On {len(unseen)} unseen simulated streets:\n{scores}")

    if find_spec("matplotlib"):
        title = "Predicted classes, simulated street"
        pointbox.plot.show(
            unseen[0][0], colour=found[0], names=NAMES, path=options.output, title=title
        )
        print(f"Wrote {options.output}")
    else:
        print("Install the `plot` extra to draw the classes.")


if __name__ == "__main__":
    main()
