"""spconv's containers, and its small modules."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._shared import checks
from .conv import SparseConvolution
from .fusion import fusable, run_residual
from .layer import SparseModule
from .tensor import SparseConvTensor, sparse_add


class SparseSequential(SparseModule):
    """Applies modules in turn: sparse ones to the tensor, and others to its features.

    Where no gradient is needed, a convolution, an evaluated batch norm and a ReLU that follow each
    other run as one kernel, unless one of them has a hook. A plain residual block runs as two.
    """

    def __init__(self, *modules: Any, **named: nn.Module) -> None:
        super().__init__()
        if len(modules) == 1 and isinstance(modules[0], OrderedDict):
            named, modules = {**modules[0], **named}, ()
        for module in modules:
            self.add(module)
        for name, module in named.items():
            self.add(module, name)

    def add(self, module: nn.Module, name: str | None = None) -> None:
        name = str(len(self)) if name is None else name
        if name in self._modules:
            raise KeyError(f"This SparseSequential already has a module named {name!r}.")
        self.add_module(name, module)

    def __getitem__(self, index: int) -> Any:
        return [*self._modules.values()][index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __len__(self) -> int:
        return len(self._modules)

    def forward(self, input: Any) -> Any:
        modules: list[Any] = [*self._modules.values()]
        at = 0
        while at < len(modules):
            module, fused = modules[at], fusable(modules[at : at + 3], input)
            if fused:
                input = module.convolve(input, modules[at + 1], relu=fused == 3)
            elif (out := run_residual(module, input)) is not None:
                input = out
            elif is_spconv_module(module) or not isinstance(input, SparseConvTensor):
                input = module(input)
            elif not checks.known(input.indices.shape[0] == 0):
                input = input.replace_feature(module(input.features))
            at += fused or 1
        return input


class _OnFeatures(nn.Module):
    """Before a PyTorch module among a class's bases, this lets it take sparse tensors too."""

    def forward(self, input: Any) -> Any:
        if isinstance(input, SparseConvTensor):
            return input.replace_feature(super().forward(input.features))
        return super().forward(input)


class SparseBatchNorm(_OnFeatures, nn.BatchNorm1d):
    pass


class SparseSyncBatchNorm(_OnFeatures, nn.SyncBatchNorm):
    pass


class SparseReLU(_OnFeatures, nn.ReLU):
    pass


class SparseIdentity(nn.Identity):
    pass


class Identity(nn.Identity):
    pass


def is_spconv_module(module: nn.Module) -> bool:
    """Whether a module takes the whole sparse tensor."""
    return isinstance(module, (SparseModule, _OnFeatures))


def is_sparse_conv(module: nn.Module) -> bool:
    return isinstance(module, SparseConvolution)


class ToDense(SparseModule):
    def forward(self, x: SparseConvTensor) -> Tensor:
        return x.dense()


class RemoveGrid(SparseModule):
    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        x.grid = None
        return x


class ConcatTable(SparseSequential):
    """Gives a list of what each of its modules makes of the input."""

    def add(self, module: nn.Module, name: str | None = None) -> "ConcatTable":  # type: ignore[override]
        super().add(module, name)
        return self

    def forward(self, input: Any) -> list[Any]:
        return [module(input) for module in self]


class JoinTable(SparseModule):
    """Joins the channels of tensors that have the same cells."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return input[0].replace_feature(torch.cat([each.features for each in input], 1))


class AddTable(SparseModule):
    """Sums tensors that have the same cells."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return sum(input[1:], input[0])


class AddTableMisaligned(SparseModule):
    """Sums tensors over the union of their cells."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return sparse_add(*input)
