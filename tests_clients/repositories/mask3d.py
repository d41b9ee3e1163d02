"""Mask3D's backbone."""

from ..models import scenes
from ..models.checks import DEVICE, train
from ..models.repositories import model


@model("Mask3D", "Res16UNet34C, its backbone", needs="MinkowskiEngine", empty=["hydra"])
def backbone():
    from types import SimpleNamespace

    import MinkowskiEngine as ME
    import torch
    from models.res16unet import Res16UNet34C

    config = SimpleNamespace(bn_momentum=0.02, conv1_kernel_size=5, dilations=[1, 1, 1, 1])
    network = Res16UNet34C(3, 20, config, out_fpn=True).to(DEVICE)
    cells, colours = map(torch.tensor, scenes.room_cells(0.1))

    def loss():
        out, levels = network(ME.SparseTensor(coordinates=cells, features=colours, device=DEVICE))
        assert [level.tensor_stride[0] for level in levels] == [16, 8, 4, 2, 1]
        assert torch.equal(out.C.cpu(), cells)
        return sum(features.square().mean() for features in out.decomposed_features)

    train(network, loss)
