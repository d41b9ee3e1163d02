"""spconv's containers, and its small modules."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pointbox.nn.fusion import is_norm, is_relu

from .conv import SparseConvolution
from .fusion import is_conv, run_residual
from .layer import SparseModule
from .tensor import SparseConvTensor, sparse_add


class SparseSequential(SparseModule):
    """Applies modules in turn: sparse ones to the tensor, and others to its features.

    A convolution, a batch norm and a ReLU that follow each other are fused, and so is a toolbox's
    residual block, unless one of them is subclassed, patched or hooked.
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
        modules: list[Any] = [*self._modules.values(), None, None]
        at = 0
        while at < len(modules) - 2:
            module, norm, activation = modules[at : at + 3]
            if is_norm(norm) and is_conv(module):
                relu = is_relu(activation)
                input = module.convolve(input, norm, relu)
                at += 3 if relu else 2
            else:
                input = self._apply_one(module, input)
                at += 1
        return input

    def _apply_one(self, module: nn.Module, x: Any) -> Any:
        if not isinstance(x, SparseConvTensor):
            return module(x)
        if not is_spconv_module(module):
            return x.replace_feature(module(x.features))
        fused = None if torch.compiler.is_compiling() else run_residual(module, x)
        return module(x) if fused is None else fused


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


def assign_name_for_sparse_modules(module: nn.Module) -> None:
    for name, child in module.named_modules():
        if isinstance(child, SparseModule):
            child._sparse_unique_name = name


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
