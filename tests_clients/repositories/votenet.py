"""VoteNet, which detects furniture in rooms."""

from pathlib import Path

import numpy as np

import pointbox

from ..models.checks import DEVICE, train
from ..models.repositories import model
from ..models.scenes import room


def write_sunrgbd(folder):
    """One room in the form that the repository prepares from SUN RGB-D."""
    points, boxes = room(8000)
    box = pointbox.points_in_boxes(points, boxes)
    votes = np.tile(boxes[box, :3] - points[:, :3], 3)
    folder.mkdir()
    np.savez(folder / "000001_pc.npz", pc=points)
    np.savez(folder / "000001_votes.npz", point_votes=np.c_[box >= 0, votes])
    np.save(
        folder / "000001_bbox.npy", np.c_[boxes * [1, 1, 1, 0.5, 0.5, 0.5, 1], np.arange(16) % 10]
    )


@model(
    "votenet",
    "VoteNet",
    needs="pointnet2._ext",
    paths=[".", "models", "sunrgbd"],
    empty=["plyfile"],
)
def detector():
    import torch
    from loss_helper import get_loss
    from sunrgbd_detection_dataset import DC, SunrgbdDetectionVotesDataset
    from votenet import VoteNet

    write_sunrgbd(Path("sunrgbd/sunrgbd_pc_bbox_votes_50k_v2_train"))
    rooms = SunrgbdDetectionVotesDataset(num_points=5000, use_height=True)
    batch = torch.utils.data.default_collate([rooms[0], rooms[0]])
    batch = {name: values.to(DEVICE) for name, values in batch.items()}
    sizes = DC.num_class, DC.num_heading_bin, DC.num_size_cluster, DC.mean_size_arr
    network = VoteNet(*sizes, input_feature_dim=1).to(DEVICE)
    train(network, lambda: get_loss(network(batch) | batch, DC)[0])
