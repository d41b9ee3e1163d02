"""4DMOS, which convolves over space and time."""

from benchmarks import data

from ..models import scenes
from ..models.checks import DEVICE, train
from ..models.repositories import model


@model("4DMOS", "Moving objects, in four axes", needs="MinkowskiEngine", paths=["src"], tested=True)
def moving_objects():
    import sys
    from types import SimpleNamespace

    import torch

    sys.modules["pytorch_lightning"] = SimpleNamespace(LightningModule=torch.nn.Module)
    from mos4d.mos4d import MOS4DNet

    network = MOS4DNet(0.1).to(DEVICE)
    scan = torch.tensor(scenes.thin(data.recorded("front"), 2000)[:, :3])
    pad = torch.nn.functional.pad
    points = torch.cat([pad(scan + 0.05 * time, (0, 1), value=time) for time in (-2, -1, 0)])
    points = pad(points, (1, 0)).to(DEVICE)
    moving = (points[:, 3] > -1).long()

    train(network, lambda: torch.nn.functional.cross_entropy(network(points)[:, 1:], moving))
    with torch.no_grad():
        assert network.eval().predict(points[:, 1:]).isfinite().all()
