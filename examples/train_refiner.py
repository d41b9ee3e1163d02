"""Train a small network to refine box proposals on simulated lidar scans.

    python examples/train_refiner.py
    torchrun --standalone --nproc-per-node 2 examples/train_refiner.py

DataLoader workers sample each scan and match proposals to labels. The network pools the points of
each proposal and moves the box, and the loss is 1 - IoU. Each process takes a GPU if there is one.
"""

import argparse
import os
from functools import cache

import torch
from torch import Tensor, distributed, nn
from torch.utils.data import DataLoader, Dataset, DistributedSampler

import pointbox
from pointbox.simulation import scatter_proposals, street_scene  # stands in for your data


@cache
def load_scan(number: int) -> tuple[Tensor, Tensor]:
    """A scan's 8,192 best-spread points near the road users, and their labelled boxes."""
    scene = street_scene(number)
    points, labelled = torch.from_numpy(scene.points), torch.from_numpy(scene.boxes)
    surroundings = labelled + torch.tensor([0, 0, 0, 3, 3, 3, 0])
    points = points[pointbox.points_in_boxes(points, surroundings) >= 0]
    return points[pointbox.furthest_point_sample(points, 8192)], labelled


class Proposals(Dataset[tuple[Tensor, Tensor, Tensor]]):
    """Points, 64 fresh proposals, and the labelled box that each overlaps most."""

    def __init__(self, scans: int, size: int) -> None:
        self.scans, self.size = scans, size

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor, Tensor]:
        points, labelled = load_scan(index % self.scans)
        seed = int(torch.randint(2**31, ()))
        proposals = torch.from_numpy(scatter_proposals(labelled.numpy(), 64, seed)[0])
        return points, proposals, labelled[pointbox.boxes_iou3d(proposals, labelled).argmax(1)]


class Refiner(nn.Module):
    """A PointNet on each proposal's points, seen in the proposal's own frame."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(7, width), nn.ReLU(), nn.Linear(width, width))
        self.head = nn.Sequential(
            nn.BatchNorm1d(width + 3), nn.Linear(width + 3, width), nn.ReLU(), nn.Linear(width, 7)
        )

    def forward(self, points: Tensor, proposals: Tensor) -> Tensor:
        centre, size, yaw = proposals.split([3, 3, 1], -1)
        pooled, _ = pointbox.roipoint_pool3d(
            points, points[..., 3:], proposals, 64, margin=0.3, canonical=True
        )
        relative = 2 * pooled[..., :3] / size[:, :, None]
        code = self.encode(torch.cat([pooled, relative], -1)).amax(2)
        change = 0.1 * self.head(torch.cat([code, size], -1).flatten(0, 1)).view_as(proposals)
        shift, growth, turn = change.split([3, 3, 1], -1)
        along, across, up = (shift * size).split(1, -1)
        cos, sin = yaw.cos(), yaw.sin()
        shift = torch.cat([along * cos - across * sin, along * sin + across * cos, up], -1)
        return torch.cat([centre + shift, size * growth.exp(), yaw + turn], -1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--steps", type=int, default=50, help="in an epoch")
    parser.add_argument("--scans", type=int, default=8)
    parser.add_argument("--workers", type=int, default=2, help="of each process's DataLoader")
    parser.add_argument("--start-method", choices=["fork", "forkserver", "spawn"])
    parser.add_argument("--cpu", action="store_true", help="leave the GPUs alone")
    options = parser.parse_args()

    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    device = torch.device("cpu")
    if torch.cuda.is_available() and not options.cpu:
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    torch.manual_seed(rank)
    model: nn.Module = Refiner().to(device)
    if ranks > 1:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
        model = nn.parallel.DistributedDataParallel(model)

    data = Proposals(options.scans, size=2 * options.steps * ranks)
    sampler = DistributedSampler(data, ranks, rank)
    loader = DataLoader(
        data,
        batch_size=2,
        sampler=sampler,
        num_workers=options.workers,
        persistent_workers=options.workers > 0,
        multiprocessing_context=options.start_method,
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs * len(loader))

    for epoch in range(options.epochs):
        sampler.set_epoch(epoch)
        totals = torch.zeros(2, device=device)
        for batch in loader:
            points, proposals, targets = (tensor.to(device) for tensor in batch)
            loss = 1 - pointbox.boxes_iou3d(model(points, proposals), targets, aligned=True).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            unrefined = 1 - pointbox.boxes_iou3d(proposals, targets, aligned=True).mean()
            totals += torch.stack([loss.detach(), unrefined])
        if ranks > 1:
            distributed.all_reduce(totals)
        if rank == 0:
            after, before = (totals / (ranks * len(loader))).tolist()
            print(f"epoch {epoch + 1}  loss {after:.3f}  (unrefined {before:.3f})", flush=True)
    if ranks > 1:
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
