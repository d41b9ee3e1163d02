"""smart-tree, with its published weights. It gives spconv a grid that is one cell short."""

import os
from pathlib import Path

from ..models.checks import DEVICE, train
from ..models.repositories import model

RADIUS, VOXEL = 0.06, 0.01


@model(
    "smart-tree",
    "Published weights, which find a tube's radius of 0.06 m within 4 mm",
    needs="spconv",
    replace=["spconv"],
    tested=True,
)
def tube():
    import torch
    from smart_tree.model.model import Smart_Tree
    from smart_tree.model.model_blocks import SparseFC
    from smart_tree.model.sparse import sparse_from_batch

    import pointbox

    saved = torch.load(Path(os.environ["POINTBOX_DATA"], "weights", "smart_tree.pt"), "cpu")
    heads = {"radius": [8, 8, 4, 1], "direction": [8, 8, 4, 3], "class": [8, 8, 4, 2]}
    network = Smart_Tree(3, [8, 16, 32, 64], *heads.values())
    for name, planes in heads.items():  # as the repository had them when it trained these weights
        setattr(network, f"{name}_head", SparseFC(planes, torch.nn.BatchNorm1d, torch.nn.ReLU))
    network.load_state_dict(saved)

    angle, height = torch.rand(2, 40_000) * torch.tensor([[2 * torch.pi], [1]])
    points = torch.stack([RADIUS * angle.cos(), height, RADIUS * angle.sin()], 1)
    bounds = (-RADIUS, 0, -RADIUS, 1, 1, 1)
    voxels, cells, _ = pointbox.hard_voxelize(points[None], VOXEL, bounds, 1, 10**5)
    points, cells = voxels[:, 0], cells[:, [0, 3, 2, 1]]
    batch = sparse_from_batch(points, cells, DEVICE)
    with torch.no_grad():
        found = network.to(DEVICE).eval()(batch)
    inward = torch.nn.functional.normalize(points * torch.tensor([-1, 0, -1]))
    radius = found["radius"].exp().mean().item()
    cosine = (found["direction"].cpu() * inward).sum(1).mean().item()
    print(f"The radius is {radius:.4f}, and the cosine {cosine:.3f}")
    assert abs(radius - 0.064) < 0.002, f"The radius is {radius:.4f}"
    assert cosine > 0.97, f"The cosine is {cosine:.3f}"

    fresh = Smart_Tree(3, [8, 16, 32, 64], *heads.values()).to(DEVICE)
    train(fresh, lambda: (fresh(batch)["radius"].exp() - RADIUS).abs().mean())
