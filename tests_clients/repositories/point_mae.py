"""Point-MAE, which pre-trains by rebuilding masked patches."""

from ..models.checks import DEVICE, train
from ..models.repositories import model
from ..models.scenes import shapes


@model(
    "Point-MAE",
    "Pre-training",
    needs="pointnet2_ops, knn_cuda, chamfer",
    empty=["torchvision"],
    tested=True,
)
def pretraining():
    import torch
    from models import build_model_from_cfg
    from utils.config import cfg_from_yaml_file

    network = build_model_from_cfg(cfg_from_yaml_file("cfgs/pretrain.yaml").model).to(DEVICE)
    points = torch.tensor(shapes(2, 1024), device=DEVICE)
    train(network, lambda: network(points), first=network.MAE_encoder.encoder)
