"""What a layer leaves under its ``indice_key``, with the fields that spconv's own records have."""

from typing import Any

import torch
from torch import Tensor

from pointbox import nn
from pointbox.nn.geometry import Kernel


class IndiceData:
    """A kernel map between two sets of cells. Its tensors are copies, made when they are read."""

    voxel_num = in_voxel_num = out_voxel_num = None

    def __init__(
        self,
        kernel_map: nn.KernelMap,
        kernel: Kernel,
        source: nn.Coordinates,
        target: nn.Coordinates,
        shapes: tuple[list[int], list[int]],
        transposed: bool,
        algo: Any,
    ) -> None:
        self.kernel_map, self.kernel, self.source, self.target = kernel_map, kernel, source, target
        self.spatial_shape, self.out_spatial_shape = shapes
        self.is_subm, self.transposed, self.algo = target is source, transposed, algo

    def inverse_map(self) -> nn.KernelMap:
        return self.target.link(self.kernel, self.source, not self.transposed)

    ksize = property(lambda self: [*self.kernel.size])
    stride = property(lambda self: [*self.kernel.stride])
    padding = property(lambda self: [*self.kernel.padding])
    dilation = property(lambda self: [*self.kernel.dilation])
    indices = property(lambda self: self.source.cells.clone())
    out_indices = property(lambda self: self.target.cells.clone())
    pair_fwd = property(lambda self: self.kernel_map.table.clone())
    pair_bwd = property(lambda self: self.kernel_map.reversed_table())

    @property
    def indice_pair_num(self) -> Tensor:
        """``(K,)``: each tap's number of pairs."""
        return (self.kernel_map.table >= 0).sum(1, dtype=torch.int32)

    @property
    def indice_pairs(self) -> Tensor:
        """``(2, K, N)``: each tap's input rows and output rows, packed to the front, then -1."""
        readers = self.kernel_map.reversed_table()
        inputs = (readers < 0).to(torch.uint8).argsort(dim=1, stable=True)
        outputs = readers.gather(1, inputs)
        return torch.stack([inputs.int().masked_fill(outputs < 0, -1), outputs])
