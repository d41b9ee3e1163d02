"""3DShape2VecSet, whose autoencoder turns a shape into a set of latent vectors."""

from ..models.checks import DEVICE, train
from ..models.repositories import model
from ..models.scenes import shapes


@model("3DShape2VecSet", "Autoencoder", needs="torch_cluster", empty=["torchvision"])
def autoencoder():
    import torch
    from models_ae import kl_d512_m512_l8

    network = kl_d512_m512_l8().to(DEVICE)
    surface, queries = torch.tensor(shapes(1, 2048)).to(DEVICE), torch.rand(1, 256, 3).to(DEVICE)
    inside = (queries.norm(dim=2) < 0.8).float()

    def loss():
        out = network(surface, queries)
        return torch.nn.BCEWithLogitsLoss()(out["logits"], inside) + 1e-3 * out["kl"].mean()

    train(network, loss, first=network.point_embed)
