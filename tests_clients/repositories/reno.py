"""RENO, with its published weights. With the taps in the wrong order they cost 4.971 bits."""

import os
from pathlib import Path

from benchmarks import data

from ..models.checks import DEVICE
from ..models.repositories import model


@model(
    "RENO",
    "Published weights, which code a KITTI scan in 3.437 bits a point",
    needs="torchsparse 2.1",
    replace=["torchsparse2"],
    tested=True,
)
def compression():
    import torch
    from network import Network
    from torchsparse import SparseTensor
    from torchsparse.nn import functional

    config = functional.conv_config.get_default_conv_config()
    config.kmap_mode = "hashmap"
    functional.conv_config.set_global_conv_config(config)
    network = Network(channels=32, kernel_size=3)
    weights = Path(os.environ["POINTBOX_DATA"], "weights", "reno_kitti.pt")
    network.load_state_dict(torch.load(weights, "cpu"))

    millimetres = torch.tensor(data.recorded("kitti")[:, :3] / 0.001 + 131072)
    cells = torch.nn.functional.pad((millimetres / 64).round().int(), (1, 0))
    x = SparseTensor(coords=cells, feats=torch.ones(len(cells), 1)).to(DEVICE)
    with torch.no_grad():
        bits = network.to(DEVICE).eval()(x).item()
    print(f"It costs {bits:.4f} bits a point")
    assert abs(bits - 3.437) < 0.002, f"It costs {bits:.4f} bits a point"
