"""The geometry of spconv's convolutions and pools, and the keys by which layers share it."""

import enum
import math
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pointbox.nn.geometry import Kernel
from pointbox.nn.state import memoized

from .._shared import checks
from .rules import IndiceData
from .tensor import SparseConvTensor, coordinates_of, placed

_MOST_HASHED_TAPS = 32  # spconv gives larger kernels to its sorting algorithm
_VOXEL_COUNT = "max_num_voxels_during_training"


class ConvAlgo(enum.Enum):
    """spconv's choice of kernels. pointbox has one kind."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2


class SparseModule(torch.nn.Module):
    """A module to which `SparseSequential` passes the whole sparse tensor."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name, self._sparse_unique_name = name, ""


def get_conv_output_size(
    input_size: Sequence[int],
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> list[int]:
    axes = zip(input_size, kernel_size, stride, padding, dilation, strict=True)
    return [1 if k == -1 else (n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes]


def get_deconv_output_size(
    input_size: Sequence[int],
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    output_padding: Sequence[int],
) -> list[int]:
    """spconv leaves the dilation out of this shape, and so crops the result."""
    axes = zip(input_size, kernel_size, stride, padding, output_padding, strict=True)
    return [(n - 1) * s - 2 * p + k + more for n, k, s, p, more in axes]


class WindowLayer(SparseModule):
    """A layer that slides a window over the grid.

    Attributes:
        max_cells: If set, in evaluation the layer never waits for the GPU, and one that makes new
            cells gives exactly this many rows. See `fix_capacities`.
        mixes: Whether new cells come in a well-mixed order, as from spconv's hash table, unless
            ``spconv.constants.SPCONV_USE_DIRECT_TABLE`` is off. Otherwise they are sorted.
    """

    transposed = inverse = False
    mixes = False  # a model that was saved without this attribute was trained on sorted rows
    max_num_voxels_during_training: Tensor | None

    def __init__(
        self,
        ndim: int,
        kernel_size: Any,
        stride: Any,
        padding: Any,
        dilation: Any,
        subm: bool,
        indice_key: Any,
        algo: ConvAlgo | None,
        record_voxel_count: bool,
        name: str | None,
    ) -> None:
        super().__init__(name)
        if not 1 <= ndim <= 4:
            raise ValueError(f"`ndim` must be from 1 to 4, got {ndim}.")
        self.ndim, self.subm, self.indice_key = ndim, subm, indice_key
        kernel = Kernel.of(ndim, kernel_size, stride, padding, dilation)
        self.kernel_size, self.stride, self.padding, self.dilation = map(list, kernel)
        self.output_padding = [0] * ndim
        self.algo = ConvAlgo.MaskImplicitGemm if algo is None else algo
        self.mixes = self.algo != ConvAlgo.Native and math.prod(kernel.size) <= _MOST_HASHED_TAPS
        self.max_cells: int | None = None
        self.record_voxel_count = record_voxel_count and not subm
        count = torch.zeros(1, dtype=torch.int32) if self.record_voxel_count else None
        self.register_buffer(_VOXEL_COUNT, count)

    def extra_repr(self) -> str:
        names = ("kernel_size", "stride", "padding", "dilation", "indice_key")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        if (count := self.max_num_voxels_during_training) is not None:
            state_dict.setdefault(prefix + _VOXEL_COUNT, torch.zeros_like(count))
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _features_of(self, x: SparseConvTensor) -> Tensor:
        if not isinstance(x, SparseConvTensor):
            got = type(x).__name__
            raise TypeError(f"{type(self).__name__} takes a SparseConvTensor, got {got}.")
        return x._features

    def _rules(self, x: SparseConvTensor) -> IndiceData:
        """The kernel map that this layer applies to `x`, checked against it."""
        if len(x.spatial_shape) != self.ndim:
            raise ValueError(
                f"{type(self).__name__} needs a `spatial_shape` of {self.ndim} sizes, got "
                f"{x.spatial_shape}."
            )
        rules = x.indice_dict.get(self.indice_key)
        known = rules is not None or self.inverse
        rules = self._check_key(x, rules) if known else self._new_rules(x)
        rows = (rules.target if self.inverse else rules.source).cells.shape[0]
        if checks.known(x._features.shape[0] != rows):
            source = (
                f"the kernel map under the `indice_key` {self.indice_key!r}"
                if known
                else "`indices`"
            )
            raise ValueError(
                f"`features` has {x._features.shape[0]} rows, but {source} has {rows}."
            )
        return rules

    def _kernel(self) -> Kernel:
        if self.subm:
            return _centred(tuple(self.kernel_size), tuple(self.dilation))
        size, stride = tuple(self.kernel_size), tuple(self.stride)
        return Kernel(size, stride, tuple(self.padding), tuple(self.dilation))

    def _new_rules(self, x: SparseConvTensor) -> IndiceData:
        max_cells, kernel = None if self.training else self.max_cells, self._kernel()
        source = target = coordinates_of(x, wait=max_cells is None)
        new_shape = shape = [*map(int, x.spatial_shape)]
        if not self.subm:
            more = tuple(self.output_padding) if self.transposed else None
            new_shape, grown = (
                [*_new_shape(tuple(shape), kernel, more)],
                _new_shape(source.shape, kernel, more),
            )
            mixed = self.mixes and _uses_hash_table()
            target = source.reach(kernel, self.transposed, grown, max_cells, mixed)
        if torch.compiler.is_compiling() and (not self.subm or torch.onnx.is_in_onnx_export()):
            _assume_several(target.cells.shape[0])
        kernel_map = source.link(kernel, target, self.transposed)
        shapes = (shape, new_shape)
        return IndiceData(kernel_map, kernel, source, target, shapes, self.transposed, self.algo)

    def _check_key(self, x: SparseConvTensor, rules: IndiceData | None) -> IndiceData:
        if rules is None:
            problem = f"is not among the input's keys, {[*x.indice_dict]}"
        elif not self.subm and not self.inverse:
            problem = "is in use. Only submanifold and inverse layers may share a key"
        elif self.subm != rules.is_subm:
            problem = f"is that of a {'regular' if self.subm else 'submanifold'} layer"
        elif tuple(self.kernel_size) != rules.kernel.size:
            problem = f"is for a kernel of {rules.kernel.size}, not {self.kernel_size}"
        elif self.subm and tuple(self.dilation) != rules.kernel.dilation:
            problem = f"is for a dilation of {rules.kernel.dilation}, not {self.dilation}"
        elif [*x.spatial_shape] != rules.out_spatial_shape:
            problem = f"is for a grid of {tuple(rules.out_spatial_shape)}, not {x.spatial_shape}"
        else:
            return rules
        raise ValueError(f"{type(self).__name__}'s `indice_key` {self.indice_key!r} {problem}.")

    def _output(self, x: SparseConvTensor, rules: IndiceData, features: Tensor) -> SparseConvTensor:
        out, key = x.replace_feature(features), self.indice_key
        known = key in x.indice_dict
        if self.inverse:
            out.spatial_shape = [*rules.spatial_shape]
            placed(out, rules.source)
        elif not (known and self.subm):  # under a known key, spconv passes `indices` on as they are
            out.spatial_shape = [*rules.out_spatial_shape]
            placed(out, rules.target)
        out.indice_dict = (
            {**x.indice_dict} if known or key is None else {**x.indice_dict, key: rules}
        )
        if (count := self._buffers[_VOXEL_COUNT]) is not None:
            count.clamp_(min=features.shape[0])
        return out


@memoized
def _centred(size: tuple[int, ...], dilation: tuple[int, ...]) -> Kernel:
    return Kernel.of(len(size), size, 1, "same", dilation)


@memoized
def _new_shape(
    shape: Any, kernel: Kernel, output_padding: tuple[int, ...] | None
) -> tuple[int, ...]:
    if output_padding is None:
        return tuple(get_conv_output_size(shape, *kernel))
    return tuple(get_deconv_output_size(shape, *kernel, output_padding))


def _uses_hash_table() -> bool:
    """With this setting off, as OpenPCDet has it, spconv sorts its new cells."""
    return getattr(sys.modules.get("spconv.constants"), "SPCONV_USE_DIRECT_TABLE", True)


def _assume_several(rows: int) -> None:
    """PyTorch cannot trace a batch norm on what may turn out to be no row or one."""
    if not checks.known(rows <= 1):
        torch._check(rows > 1)  # type: ignore[no-untyped-call]
