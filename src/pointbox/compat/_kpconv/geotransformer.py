"""``geotransformer.ext``: the same two functions on CPU tensors, with int64 for int32."""

import torch
from torch import Tensor

from .extension import batch_query, subsample_batch

__all__ = ["grid_subsampling", "radius_neighbors"]


def grid_subsampling(points: Tensor, lengths: Tensor, voxel_size: float) -> list[Tensor]:
    means, sizes = subsample_batch(points.detach().numpy(), lengths.numpy(), sampleDl=voxel_size)
    return [torch.from_numpy(means), torch.from_numpy(sizes).long()]


def radius_neighbors(
    q_points: Tensor, s_points: Tensor, q_lengths: Tensor, s_lengths: Tensor, radius: float
) -> Tensor:
    arrays = (each.detach().numpy() for each in (q_points, s_points, q_lengths, s_lengths))
    return torch.from_numpy(batch_query(*arrays, radius=radius)).long()
