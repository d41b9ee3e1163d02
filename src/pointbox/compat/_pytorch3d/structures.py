"""As much of ``pytorch3d.structures`` as the Chamfer distance needs."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

_Batch = Tensor | Sequence[Tensor]


class Pointclouds:
    """Clouds with optional normals and features, each a list of ``(P, D)`` or a batch."""

    def __init__(
        self, points: _Batch, normals: _Batch | None = None, features: _Batch | None = None
    ) -> None:
        self._points, self._normals, self._features = points, normals, features
        self.device = points[0].device if len(points) else torch.device("cpu")

    def __len__(self) -> int:
        return len(self._points)

    def num_points_per_cloud(self) -> Tensor:
        return torch.tensor([*map(len, self._points)], dtype=torch.int64, device=self.device)

    def points_list(self) -> list[Tensor]:
        return [*self._points]

    def points_packed(self) -> Tensor:
        return torch.cat(self.points_list())

    def points_padded(self) -> Tensor:
        return _padded(self._points)

    def normals_padded(self) -> Tensor | None:
        return None if self._normals is None else _padded(self._normals)

    def features_padded(self) -> Tensor | None:
        return None if self._features is None else _padded(self._features)


def _padded(batch: _Batch) -> Tensor:
    return batch if isinstance(batch, Tensor) else pad_sequence([*batch], batch_first=True)
