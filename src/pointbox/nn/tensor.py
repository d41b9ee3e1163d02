"""Features on a set of cells."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._core import checks
from .._ops.scatter.spec import scatter_points
from .._ops.voxels.spec import grid_shape, voxelize
from .capacities import spoil
from .coordinates import Coordinates


@dataclass(eq=False, repr=False)  # DistributedDataParallel looks for tensors in a dataclass
class SparseTensor:
    """A row of features for each occupied cell of a batch of grids.

    Args:
        features: ``(N, C)``.
        coordinates: Their N cells. Tensors that share coordinates share their kernel maps.

    Examples:
        >>> x = SparseTensor(torch.ones(2, 1), Coordinates([[0, 0], [0, 2]], shape=(4,)))
        >>> x.dense().tolist()
        [[[1.0, 0.0, 1.0, 0.0]]]
    """

    features: Tensor
    coordinates: Coordinates

    def __post_init__(self) -> None:
        features, coordinates = self.features, self.coordinates
        if not isinstance(coordinates, Coordinates):
            raise TypeError(
                f"`coordinates` must be Coordinates, got {type(coordinates).__name__}. Wrap the "
                f"cells in `Coordinates(cells)`."
            )
        if not isinstance(features, Tensor):
            raise TypeError(f"`features` must be a tensor, got {type(features).__name__}.")
        cells = coordinates.cells
        if features.ndim != 2 or checks.known(features.shape[0] != cells.shape[0]):
            raise ValueError(
                f"`features` must have shape ({cells.shape[0]}, C), a row for each cell, got "
                f"{tuple(features.shape)}."
            )
        if features.device != cells.device:
            raise ValueError(
                f"`features` must be on {cells.device} like the cells, got {features.device}."
            )

    @classmethod
    def from_points(
        cls,
        points: Tensor,
        features: Tensor,
        voxel_size: float | Sequence[float],
        *,
        bounds: Sequence[float] | None = None,
        offsets: Any = None,
        reduce: str = "mean",
    ) -> tuple["SparseTensor", Tensor]:
        """Pool points' features in their voxels, as `pointbox.voxelize` finds them.

        Args:
            points: ``(N, 3)`` or ``(B, N, 3)``. Further columns are ignored.
            features: ``(N, C)`` or ``(B, N, C)``. Gradients reach them.
            voxel_size: One number, or one each for x, y and z.
            bounds: The three lows, then the three highs. They give the coordinates a ``shape``.
            offsets: ``(B + 1,)``. Cloud b is ``points[offsets[b] : offsets[b + 1]]``.
            reduce: ``"mean"``, ``"sum"``, ``"max"`` or ``"min"``.

        Returns:
            The tensor, with sorted cells, and each point's row in it. That is -1 for a point out of
            bounds or not finite, to which ``pointbox.gather_points(x.features, rows)`` gives zeros.
        """
        points, features = torch.as_tensor(points), torch.as_tensor(features)
        if points.ndim not in (2, 3) or features.shape[:-1] != points.shape[:-1]:
            raise ValueError(
                f"`points` must have shape (N, 3) or (B, N, 3), and `features` a row for each, got "
                f"{tuple(points.shape)} and {tuple(features.shape)}."
            )
        clouds = points[None] if points.ndim == 2 and offsets is None else points
        cells, _, rows = voxelize(clouds, voxel_size, bounds, order="sorted", offsets=offsets)
        coordinates = Coordinates(
            cells,
            batch_size=clouds.shape[0] if offsets is None else len(offsets) - 1,
            shape=None if bounds is None else grid_shape(voxel_size, bounds),
        )
        coordinates.distinct, coordinates.padded = True, False
        flat = features.flatten(0, -2)
        pooled = scatter_points(flat, rows.flatten(), cells.shape[0], reduce=reduce)
        return cls(pooled, coordinates), rows.view(points.shape[:-1])

    @property
    def cells(self) -> Tensor:
        """``(N, 1 + D)`` int32: the batch index, then the coordinates."""
        return self.coordinates.cells

    @property
    def overflow(self) -> Tensor | None:
        """None, or with fixed capacities a boolean tensor: whether cells were left out."""
        return self.coordinates.overflow

    def __repr__(self) -> str:
        return f"SparseTensor({self.features.shape[1]} channels, {self.coordinates})"

    def with_features(self, features: Tensor) -> "SparseTensor":
        """Other features on the same cells."""
        return SparseTensor(features, self.coordinates)

    def to(self, *arguments: Any, **options: Any) -> "SparseTensor":
        """As ``torch.Tensor.to``. The cells follow the features to their device."""
        features = self.features.to(*arguments, **options)
        return SparseTensor(features, self.coordinates.to(features.device))

    def dense(self, *, channels_first: bool = True) -> Tensor:
        """``(B, C, *shape)``, with zeros in the empty cells. A repeated cell has its first row.

        The coordinates need a ``shape``. `Coordinates.on_grid` gives them one.
        """
        coordinates, cells = self.coordinates, self.cells.long()
        if coordinates.shape is None:
            raise ValueError(
                "`dense` needs coordinates with a `shape`. Give them one, or give `from_points` "
                "its `bounds`."
            )
        grid, keys = (coordinates.batch_size, *coordinates.shape), cells[:, 0]
        for axis, size in enumerate(coordinates.shape, 1):
            keys = torch.add(cells[:, axis], keys, alpha=size)
        if not coordinates.distinct:  # the others go to a spare row
            first = coordinates.find(self.cells) == torch.arange(
                cells.shape[0], device=cells.device
            )
            keys = torch.where(first, keys, math.prod(grid))
        elif coordinates.padded:
            keys = torch.where(cells[:, 0] >= 0, keys, math.prod(grid))
        rows = self.features.new_zeros(math.prod(grid) + 1, self.features.shape[1])
        values = rows.index_put_((keys,), self.features)[:-1].view(*grid, self.features.shape[1])
        values = spoil(values, self.overflow)
        return values.movedim(-1, 1).contiguous() if channels_first else values
