"""The geometry of spconv's convolutions and pools, and the keys by which layers share it."""

import enum
import math
from typing import Any

import torch
from torch import Tensor, nn

from ..._ops.kernel_maps.spec import KernelMap, build_map, per_axis
from ..._ops.kernel_maps.window import Window, centred, regular_shape, transposed_shape
from .._shared import checks
from .tensor import IndiceData, SparseConvTensor


class ConvAlgo(enum.Enum):
    """spconv's choice of kernels. pointbox has one kind."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2


class SparseModule(nn.Module):
    """A module to which `SparseSequential` passes the whole sparse tensor."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name


class WindowLayer(SparseModule):
    """A layer that slides a window over the grid.

    Attributes:
        max_cells: If set, a layer that makes new cells gives exactly this many rows, and never
            waits for the GPU. See `fix_capacities`.
    """

    transposed = inverse = False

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
        name: str | None,
    ) -> None:
        super().__init__(name)
        if not 1 <= ndim <= 3:
            raise NotImplementedError(
                f"pointbox's sparse layers have up to three axes, not {ndim}."
            )
        self.ndim, self.subm, self.indice_key = ndim, subm, indice_key
        self.kernel_size = [*per_axis("kernel_size", kernel_size, ndim, 1)]
        self.stride = [*per_axis("stride", stride, ndim, 1)]
        self.padding = [*per_axis("padding", padding, ndim, 0)]
        self.dilation = [*per_axis("dilation", dilation, ndim, 1)]
        self.output_padding = [0] * ndim
        self.algo = ConvAlgo.MaskImplicitGemm if algo is None else algo
        self.max_cells: int | None = None

    def extra_repr(self) -> str:
        names = ("kernel_size", "stride", "padding", "dilation", "indice_key")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

    def _features_of(self, x: SparseConvTensor) -> Tensor:
        if not isinstance(x, SparseConvTensor):
            got = type(x).__name__
            raise TypeError(f"{type(self).__name__} takes a SparseConvTensor, got {got}.")
        return x.features

    def _rules(self, x: SparseConvTensor) -> IndiceData:
        """The kernel map that this layer applies to `x`, checked against it."""
        if len(x.spatial_shape) != self.ndim:
            raise ValueError(
                f"{type(self).__name__} needs a `spatial_shape` of {self.ndim} sizes, got "
                f"{x.spatial_shape}."
            )
        rules = x.indice_dict.get(self.indice_key)
        if rules is None and not self.inverse:
            rules = self._new_rules(x)
            rows = x.indices.shape[0]
            if torch.compiler.is_compiling() and (not self.subm or torch.onnx.is_in_onnx_export()):
                _assume_several(rules.kernel_map.cells.shape[0])
        else:
            rules = self._check_key(x, rules)
            rows = rules.kernel_map.table.shape[1]
        features = x.features
        if checks.known(features.shape[0] != rows):
            source = (
                "`indices` has"
                if self.indice_key not in x.indice_dict
                else f"the kernel map under the `indice_key` {self.indice_key!r} has"
            )
            raise ValueError(f"`features` has {x.features.shape[0]} rows, but {source} {rows}.")
        if features.device != rules.kernel_map.table.device:
            raise ValueError(
                f"`indices` must be on {x.features.device} like `features`, got {x.indices.device}."
            )
        return rules

    def _new_rules(self, x: SparseConvTensor) -> IndiceData:
        """Like layers in a row share one submanifold map, with or without a key."""
        window, cells, latest = self._window(x), x.indices, x._latest
        if self.subm:
            version = _version_of(cells)
            like = latest and (latest.version, latest.window) == (version, window)
            if latest and like and latest.kernel_map.cells is cells:
                return latest
            return IndiceData(build_map(cells, window, "submanifold"), window, version)
        found = build_map(
            cells, window, "transposed" if self.transposed else "regular", self.max_cells
        )
        if self.training:  # let go of the room that the cells did not fill
            found = KernelMap(found.cells.clone(), *found[1:])
        return IndiceData(found, window)

    def _window(self, x: SparseConvTensor) -> Window:
        batch_size, shape = checks.integer("batch_size", x.batch_size, 1), tuple(x.spatial_shape)
        kernel_size, dilation = tuple(self.kernel_size), tuple(self.dilation)
        if self.subm:
            return centred(batch_size, shape, kernel_size, dilation)
        steps = (kernel_size, tuple(self.stride), tuple(self.padding))
        if self.transposed:  # spconv leaves the dilation out of the shape, and so crops the result
            new_shape = transposed_shape(
                shape, *steps, (1,) * self.ndim, tuple(self.output_padding)
            )
        else:
            new_shape = regular_shape(shape, *steps, dilation)
        return Window(batch_size, shape, new_shape, *steps, dilation)

    def _check_key(self, x: SparseConvTensor, rules: IndiceData | None) -> IndiceData:
        if rules is None:
            problem = f"is not among the input's keys, {[*x.indice_dict]}"
        elif not self.subm and not self.inverse:
            problem = "is in use. Only submanifold and inverse layers may share a key"
        elif self.subm != (rules.kernel_map.input_cells is None):
            problem = f"is that of a {'regular' if self.subm else 'submanifold'} layer"
        elif tuple(self.kernel_size) != rules.window.kernel_size:
            problem = f"is for a kernel of {rules.window.kernel_size}, not {self.kernel_size}"
        elif self.subm and tuple(self.dilation) != rules.window.dilation:
            problem = f"is for a dilation of {rules.window.dilation}, not {self.dilation}"
        elif tuple(x.spatial_shape) != rules.window.new_shape:
            problem = f"is for a grid of {rules.window.new_shape}, not {x.spatial_shape}"
        else:
            return rules
        raise ValueError(f"{type(self).__name__}'s `indice_key` {self.indice_key!r} {problem}.")

    def _output(self, x: SparseConvTensor, rules: IndiceData, features: Tensor) -> SparseConvTensor:
        overflow = None if self.inverse else rules.kernel_map.overflow
        out = x.replace_feature(features)
        if overflow is not None:
            out.overflow = overflow if x.overflow is None else overflow | x.overflow
        if self.inverse:
            out.indices, out.spatial_shape = rules.kernel_map.input_cells, [*rules.window.shape]  # type: ignore[assignment]
        elif not self.subm:
            out.indices, out.spatial_shape = rules.kernel_map.cells, [*rules.window.new_shape]
        out.indice_dict, out._latest = {**x.indice_dict}, None if rules.version is None else rules
        if self.indice_key is not None:
            out.indice_dict[self.indice_key] = rules
        return out


def spoiled(values: Tensor, overflow: Tensor | None) -> Tensor:
    """The values, or NaN after an overflow."""
    return values if overflow is None else values.masked_fill(overflow, math.nan)


def _version_of(cells: Tensor) -> int | None:
    if torch.compiler.is_compiling() or torch.is_inference_mode_enabled() or cells.is_inference():
        return None
    return cells._version


def _assume_several(rows: int) -> None:
    """PyTorch cannot trace a batch norm on what may turn out to be no row or one."""
    if not checks.known(rows <= 1):
        torch._check(rows > 1)  # type: ignore[no-untyped-call]


def fix_capacities(model: nn.Module, *inputs: Any, margin: float = 1.5) -> None:
    """Give a model's sparse layers fixed numbers of rows, so that it never waits for the GPU.

    It can then be captured as a CUDA graph. Padded rows would count in a batch norm's statistics,
    so this is for evaluation. Setting a layer's ``max_cells`` to None undoes it.

    Args:
        model: It is called once, as ``model(*inputs)``.
        inputs: A large example.
        margin: Each layer's ``max_cells`` becomes this many times the cells that it made.
    """
    margin = checks.number("margin", margin, 1, 1000)
    layers = [each for each in model.modules() if isinstance(each, WindowLayer)]
    most: dict[WindowLayer, int] = {}

    def note(layer: WindowLayer, _: Any, output: SparseConvTensor) -> None:
        most[layer] = max(most.get(layer, 1), len(output.indices))

    hooks = [each.register_forward_hook(note) for each in layers if not (each.subm or each.inverse)]
    for layer in layers:
        layer.max_cells = None
    try:
        model(*inputs)
    finally:
        for hook in hooks:
            hook.remove()
    for layer, cells in most.items():
        layer.max_cells = math.ceil(cells * margin)
