"""openpoints, the library under PointNeXt."""

from ..models.checks import DEVICE, train
from ..models.repositories import model
from ..models.scenes import room

EMPTY = ["fast_pytorch_kmeans", "h5py", "multimethod", "shortuuid", "torchvision", "wandb"]
NORM = {"norm": "bn"}
POINTNEXT_S = {
    "NAME": "BaseSeg",
    "encoder_args": {
        "NAME": "PointNextEncoder",
        "blocks": [1, 1, 1, 1, 1],
        "strides": [1, 4, 4, 4, 4],
        "sa_layers": 2,
        "sa_use_res": True,
        "in_channels": 3,
        "group_args": {"NAME": "ballquery", "normalize_dp": True},
        "conv_args": {"order": "conv-norm-act"},
        "norm_args": NORM,
    },
    "decoder_args": {"NAME": "PointNextDecoder"},
    "cls_args": {"NAME": "SegHead", "num_classes": 13, "in_channels": None, "norm_args": NORM},
}


@model("openpoints", "PointNeXt-S", needs="pointnet2_batch_cuda", paths=[".."], empty=EMPTY)
def pointnext():
    import torch
    from easydict import EasyDict
    from openpoints.models import build_model_from_cfg

    network = build_model_from_cfg(EasyDict(POINTNEXT_S)).to(DEVICE)
    points = torch.tensor(room(8192)[0], device=DEVICE).view(2, -1, 6)
    data = {"pos": points[..., :3].contiguous(), "x": points[..., 3:].mT.contiguous()}
    classes = (points[..., 2] * 4).long().clamp(0, 12)
    train(network, lambda: torch.nn.functional.cross_entropy(network(data), classes))


@model("openpoints", "Point Transformer", needs="pointops_cuda", paths=[".."], empty=EMPTY)
def point_transformer():
    import torch
    from openpoints.models.backbone.pointtransformer import PTSeg

    network = PTSeg("PointTransformerBlock", [2, 3, 4, 6, 3]).to(DEVICE)
    points = torch.tensor(room(5000)[0], device=DEVICE)
    ends = torch.tensor([3000, 5000], dtype=torch.int32, device=DEVICE)
    classes = (points[:, 2] * 4).long().clamp(0, 12)
    data = {"pos": points[:, :3].contiguous(), "x": points, "o": ends}
    train(network, lambda: torch.nn.functional.cross_entropy(network(data), classes))
