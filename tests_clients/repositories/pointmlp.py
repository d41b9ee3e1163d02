"""PointMLP, a classifier of shapes."""

from ..models.checks import DEVICE, train
from ..models.repositories import model
from ..models.scenes import shapes


@model("pointMLP-pytorch", "PointMLP", needs="pointnet2_ops", paths=["classification_ModelNet40"])
def classifier():
    import torch
    from helper import cal_loss
    from models import pointMLP

    network = pointMLP().to(DEVICE)
    points, classes = torch.tensor(shapes(2, 1024)).to(DEVICE), torch.tensor([3, 7]).to(DEVICE)
    train(network, lambda: cal_loss(network(points.mT), classes))
