"""TRELLIS.2, which generates shapes: the sparse blocks of its autoencoder, and its sampling."""

import numpy as np

import pointbox

from ..models.checks import DEVICE, train
from ..models.repositories import model
from ..models.scenes import shapes

EMPTY = ["cumesh", "flash_attn", "nvdiffrast", "o_voxel", "torchvision", "transformers", "utils3d"]
LEVELS = {"latent_channels": 8, "block_type": ["SparseConvNeXtBlock3d"] * 3, "block_args": [{}] * 3}


@model(
    "TRELLIS.2",
    "Sparse autoencoder, with narrow layers",
    needs="flex_gemm",
    empty=EMPTY,
    tested=True,
)
def autoencoder():
    import torch
    from trellis2.models.sc_vaes.sparse_unet_vae import SparseUnetVaeDecoder, SparseUnetVaeEncoder
    from trellis2.modules.sparse import SparseTensor
    from trellis2.representations import MeshWithVoxel

    widths, depths = [16, 32, 64], [1, 2, 1]
    encoder = SparseUnetVaeEncoder(
        6, widths, num_blocks=depths, down_block_type=["SparseResBlockS2C3d"] * 2, **LEVELS
    )
    decoder = SparseUnetVaeDecoder(
        6, widths[::-1], num_blocks=depths, up_block_type=["SparseResBlockC2S3d"] * 2, **LEVELS
    )
    network = torch.nn.Sequential(encoder, decoder).to(DEVICE)
    for weights in network.parameters():  # each block's last layer starts at zero
        weights.data += 0.01 * torch.randn_like(weights)
    cells = pointbox.voxelize(shapes(2, 3000), 1 / 16, np.repeat([-1, 1], 3)).cells
    cells = torch.tensor(cells, device=DEVICE)
    x = SparseTensor(torch.rand(len(cells), 6, device=DEVICE), cells)

    def loss():
        rebuilt, wanted, divided = network(x)
        pairs = zip(divided, wanted, strict=True)
        divisions = sum(torch.nn.BCEWithLogitsLoss()(a.feats, b.float()) for a, b in pairs)
        return rebuilt.feats.square().mean() + divisions

    train(network, loss, first=encoder.blocks)
    first = x[0]
    centres, grid = first.coords[:, 1:] + 0.5, torch.Size([1, 6, 32, 32, 32])
    mesh = MeshWithVoxel(centres, cells[:0], [0, 0, 0], 1.0, first.coords[:, 1:], first.feats, grid)
    torch.testing.assert_close(mesh.query_vertex_attrs(), first.feats)
