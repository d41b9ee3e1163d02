"""FCGF's features for registration."""

from ..models import scenes
from ..models.checks import DEVICE, train
from ..models.repositories import model


@model("FCGF", "ResUNetBN2C", needs="MinkowskiEngine")
def features():
    import codecs

    import MinkowskiEngine as ME
    import torch

    codecs.register({"future_fstrings": codecs.lookup("utf-8")}.get)  # f-strings for Python 2
    from model import load_model

    network = load_model("ResUNetBN2C")(1, 32, normalize_feature=True, conv1_kernel_size=5)
    network.to(DEVICE)
    points = scenes.room(6000)[0][:, :3]
    cells, _ = ME.utils.sparse_quantize(points / 0.1, return_index=True)
    pair = [cells, cells + 3]  # so each row has its match in the other cloud
    cells, ones = ME.utils.sparse_collate(pair, [torch.ones(len(cells), 1)] * 2)

    def loss():
        first, second = network(ME.SparseTensor(ones, cells, device=DEVICE)).decomposed_features
        assert torch.allclose(first.norm(dim=1), first.new_ones(1))
        return (first - second).square().sum(1).mean()

    train(network, loss)
