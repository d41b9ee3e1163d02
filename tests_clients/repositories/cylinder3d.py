"""Cylinder3D's own repository, which is written for spconv 1."""

from pathlib import Path

from benchmarks import data

from ..models.checks import DEVICE, train
from ..models.repositories import model


@model(
    "Cylinder3D", "Segmentation", needs="spconv 1, torch_scatter", replace=["spconv"], tested=True
)
def segmentation():
    import torch
    import yaml
    from builder import model_builder

    config = yaml.safe_load(Path("config/semantickitti.yaml").read_text("utf-8"))["model_params"]
    config["output_shape"] = shape = [96, 64, 32]
    network = model_builder.build(config).to(DEVICE)
    points = torch.tensor(data.recorded("kitti")[::40]).to(DEVICE)
    polar = torch.stack(
        [points[:, :2].norm(dim=1), points[:, 1].atan2(points[:, 0]), points[:, 2]], 1
    )
    low, high = polar.new_tensor([0, -torch.pi, -4]), polar.new_tensor([50, torch.pi, 2])
    places = ((polar - low) / (high - low)).clamp(0, 0.999) * polar.new_tensor(shape)
    features = torch.cat([places.frac() - 0.5, polar, points[:, [0, 1, 3]]], 1)
    labels = torch.randint(20, (1, *shape), device=DEVICE)

    def loss():
        return torch.nn.functional.cross_entropy(network([features], [places.long()], 1), labels)

    train(network, loss, first=network.cylinder_3d_spconv_seg)
