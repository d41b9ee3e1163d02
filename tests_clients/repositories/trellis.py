"""TRELLIS's sparse blocks, which wrap spconv's tensor and copy its private attributes."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

from ..models.checks import DEVICE, train
from ..models.repositories import model


@model(
    "TRELLIS",
    "Sparse blocks",
    needs="spconv",
    empty=["flash_attn"],
    replace=["spconv"],
    tested=True,
)
def sparse_blocks():
    import torch

    package = ModuleSpec("trellis", None, is_package=True)  # its `__init__` imports the renderers
    package.submodule_search_locations = ["trellis"]
    sys.modules["trellis"] = module_from_spec(package)
    from trellis.models.structured_latent_flow import SparseResBlock3d
    from trellis.modules import sparse

    blocks = [
        SparseResBlock3d(8, 4, 16, downsample=True),
        SparseResBlock3d(16, 4, 8, upsample=True),
    ]
    stem = sparse.SparseConv3d(8, 8, 3, indice_key="res_16")
    network = torch.nn.ModuleList([stem, *blocks]).to(DEVICE)
    cells = (torch.rand(2, 16, 16, 16) < 0.2).nonzero().int().to(DEVICE)
    features, times = torch.randn(len(cells), 8).to(DEVICE), torch.randn(2, 4).to(DEVICE)

    def loss():
        x = stem(stem(sparse.SparseTensor(features, cells)))
        for block in blocks:
            x = block(x, times)
        assert torch.equal(x.coords, cells)
        return x.feats.square().mean()

    train(network, loss)
