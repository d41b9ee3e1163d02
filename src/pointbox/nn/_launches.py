"""The GPU launches of a layer that `_prepared` has recognised, forward and back."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._frameworks.torch.adapter import run
from .._frameworks.torch.state import is_legacy_batched
from .._ops.batch_norm.gpu import Normalization
from .._ops.batch_norm.spec import normalize_rows
from .._ops.sparse_conv.gpu import tables
from .._ops.sparse_conv.gpu.convolution import (
    NO_VECTORS,
    Convolution,
    Vectors,
    convolution_of,
    is_taps_first,
    kind_of,
    precision_of,
)
from .._ops.sparse_conv.gpu.correlation import correlation_of
from .._ops.sparse_conv.spec import NO_NORM, convolve_rows
from .._runtime.gpu.jit import packed
from .._runtime.gpu.memory import new_tensor
from ._linking import reversed_table
from .maps import Forms, KernelMap

_LAYERS_A_MAP = 4  # a guess at how many more will use a submanifold map


class Inference:
    """One kernel with no gradient, which also applies an evaluated norm, a residual and a ReLU.

    A layer with no kernel map has one tap, and keeps its cells.
    """

    def __init__(
        self,
        features: Tensor,
        weight: Tensor,
        kernel_map: KernelMap | None,
        groups: int,
        vectors: Vectors,
        relu: bool,
    ) -> None:
        kind = kind_of(features, weight, groups, False, vectors, relu)
        self.kind = kind._replace(mapped=kernel_map is not None)
        self.convolution, self.is_float32 = convolution_of(self.kind), kind.dtype == torch.float32
        self.channels, self.dtype, self.device = weight.shape[0], kind.dtype, kind.device
        self.reads_memory = kind.layout != "other"
        """Whether the weight may be given in the shape that it is stored in, to save a view."""

    def is_current(self) -> bool:
        """Whether PyTorch's TF32 setting is still what it was."""
        return precision_of(self.dtype, self.device) == self.kind.precision

    def new_rows(self, rows: int, channels: int) -> Tensor:
        return new_tensor((rows, channels), (channels, 1), self.dtype, self.device)

    def run(
        self,
        rows: int,
        features: Tensor,
        weight: Tensor,
        kernel_map: KernelMap | None,
        vectors: Vectors,
        residual: Tensor | None,
        norm: Any,
    ) -> Tensor:
        convolution, out = self.convolution, self.new_rows(rows, self.channels)
        table, ordered = _table(kernel_map, convolution, rows, 1)
        epsilon = 0.0 if norm is None else float(norm.eps)
        convolution.run(out, rows, features, weight, table, ordered, 0, vectors, residual, epsilon)
        return out


class Training(Inference):
    """The convolution, then perhaps a norm in training with its residual and ReLU, as one node."""

    def __init__(
        self,
        features: Tensor,
        weight: Tensor,
        kernel_map: KernelMap | None,
        groups: int,
        vectors: Vectors,
        relu: bool,
    ) -> None:
        super().__init__(features, weight, kernel_map, groups, (vectors[0], *NO_VECTORS[1:]), False)
        self.reads_memory = False
        self._backs: dict[tuple[int, ...], Convolution] = {}
        taps_first = is_taps_first(weight) and not weight.is_contiguous()
        self.correlation = correlation_of(self.kind, weight.dtype, taps_first)
        self.normalization, self.relu = Normalization(self.channels, self.device), relu
        self.wide = torch.promote_types(self.dtype, torch.float32)
        # A gradient that lies as its parameter does is not copied again.
        dense = weight if taps_first else torch.empty(weight.shape, device="meta")
        self.gradient = (tuple(weight.shape), dense.stride(), weight.dtype, self.device)

    def convolution_back(self, features: Tensor, weight: Tensor) -> Convolution:
        """By the weight's strides, which a hook on saved tensors may change."""
        if (found := self._backs.get(strides := weight.stride())) is None:
            kind = kind_of(features, weight, self.kind.groups, True)
            kind = kind._replace(mapped=self.kind.mapped, precision=self.kind.precision)
            found = self._backs[strides] = convolution_of(kind)
        return found

    def new_like(self, vector: Tensor | None) -> Tensor | None:
        if vector is None:
            return None
        return new_tensor((self.channels,), (1,), vector.dtype, self.device)

    def run(
        self,
        rows: int,
        features: Tensor,
        weight: Tensor,
        kernel_map: KernelMap | None,
        vectors: Vectors,
        residual: Tensor | None,
        norm: Any,
    ) -> Tensor:
        bias, _, _, gain, shift = vectors
        call = (self, rows, kernel_map, norm)
        return _record(features, weight, bias, gain, shift, residual, call)


def _table(
    kernel_map: KernelMap | None, convolution: Convolution, rows: int, passes: int
) -> tuple[Tensor | None, int]:
    """The table, and whether it is ordered: it is once the saving covers the time to order it."""
    if kernel_map is None:
        return None, 0
    table, forms = kernel_map.table, kernel_map.forms
    if saving := convolution.saved_by_order(rows):
        if forms.ordered is None:
            expected = saving * (passes * _LAYERS_A_MAP if kernel_map.input_cells is None else 1)
            if forms.forgone + expected >= tables.time_to_order(rows) and forms.can_keep(table):
                forms.ordered = tables.order_rows(table, kernel_map.kernel_size)
            forms.forgone += passes * saving
        if forms.ordered is not None:
            return forms.ordered, 1
    return table.contiguous(), 0


def _pairs(table: Tensor, forms: Forms) -> Tensor:
    if forms.pairs is not None:
        return forms.pairs
    pairs = tables.list_pairs(table)
    if forms.can_keep(table):
        forms.pairs = pairs
    return pairs


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        gain: Tensor | None,
        shift: Tensor | None,
        residual: Tensor | None,
        call: tuple[Training, int, KernelMap | None, Any],
    ) -> Tensor:
        layer, rows, kernel_map, norm = call
        cast = weight if weight.dtype is layer.dtype else weight.to(layer.dtype)
        out, vectors = layer.new_rows(rows, layer.channels), (bias, None, None, None, None)
        table, ordered = _table(kernel_map, layer.convolution, rows, 2)
        layer.convolution.run(out, rows, features, cast, table, ordered, 0, vectors, None, 0.0)
        ctx.layer, ctx.forms, ctx.mirrored = layer, None, True
        hidden = cells = statistics = None
        if kernel_map is not None:
            ctx.forms, ctx.mirrored = kernel_map.forms, kernel_map.input_cells is None
            table, cells = kernel_map.table, kernel_map.cells if kernel_map.padded else None
        if norm is not None:
            hidden, out = out, layer.new_rows(rows, layer.channels)
            ctx.epsilon, buffers = float(norm.eps), norm._buffers
            shape = (4, layer.channels)
            statistics = new_tensor(shape, (layer.channels, 1), layer.wide, layer.device)
            running = (
                buffers["running_mean"],
                buffers["running_var"],
                buffers["num_batches_tracked"],
            )
            terms = (gain, shift, residual, cells, ctx.epsilon, layer.relu)
            layer.normalization.forward(hidden, *terms, out, statistics, running, norm.momentum)
        inputs = (features, weight, bias, gain, shift, residual)
        ctx.save_for_backward(*inputs, table, cells, cast, hidden, statistics)
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled() or type(upstream) is not Tensor or is_legacy_batched(upstream):
            return *_through_operators(ctx, upstream), None
        features, _, bias, gain, shift, residual, table, cells, cast, hidden, statistics = (
            ctx.saved_tensors
        )
        layer, wanted = ctx.layer, ctx.needs_input_grad
        # Unlike the saved tensors, an attribute would live as long as the loss does.
        forms, ctx.forms = ctx.forms or Forms(features), None
        of_features = of_weight = of_bias = of_gain = of_shift = of_residual = None
        if hidden is not None:
            above, upstream = upstream, layer.new_rows(*hidden.shape)
            of_gain, of_shift = layer.new_like(gain), layer.new_like(shift)
            of_residual = None if residual is None else layer.new_rows(*hidden.shape)
            terms = (gain, shift, residual, cells, statistics, layer.relu)
            layer.normalization.backward(
                above, hidden, *terms, upstream, of_gain, of_shift, of_residual
            )
        if wanted[1]:
            of_weight = new_tensor(*layer.gradient)
            pairs = None if table is None else _pairs(table, forms)
            layer.correlation.run(of_weight, upstream, features, pairs)
        if bias is not None and wanted[2]:
            of_bias = upstream.sum(0, dtype=torch.promote_types(upstream.dtype, bias.dtype))
        if wanted[0]:
            convolution, ordered = layer.convolution_back(features, cast), 0
            rows, channels = features.shape
            if not ctx.mirrored:
                table = reversed_table(table, features)
            elif forms.ordered is not None and convolution.saved_by_order(rows):
                table, ordered = forms.ordered, 1
            of_features, flags = layer.new_rows(rows, channels), (ordered, int(ctx.mirrored))
            operands = (upstream, cast, packed(table))
            convolution.run(of_features, rows, *operands, *flags, NO_VECTORS, None, 0.0)
        return of_features, of_weight, of_bias, of_gain, of_shift, of_residual, None


# `Function.apply` first spends microseconds on the transforms that `_prepared` has ruled out.
_record: Callable[..., Tensor] = super(torch.autograd.Function, _Layer).apply


def _through_operators(ctx: Any, upstream: Tensor) -> list[Tensor | None]:
    """The same gradients, for a backward pass that is itself batched, traced or differentiated."""
    *given, table, cells, _, hidden, _ = ctx.saved_tensors
    creates_graph = torch.is_grad_enabled()
    if table is None:
        table = torch.arange(len(given[0]), dtype=torch.int32, device=given[0].device)[None]
    with torch.enable_grad():
        # Views, since the features and the residual may be one tensor, or depend on each other.
        inputs = [None if each is None else each.view_as(each) for each in given]
        features, weight, bias, *terms = inputs
        (out,) = run(convolve_rows, features, weight, table, bias, ctx.mirrored, *NO_NORM)
        if hidden is not None:
            out = run(normalize_rows, out, *terms, cells, ctx.epsilon, ctx.layer.relu)[0]
    wanted = ctx.needs_input_grad[: len(inputs)]
    leaves = [each for each, needed in zip(inputs, wanted, strict=True) if needed]
    found = iter(torch.autograd.grad(out, leaves, upstream, create_graph=creates_graph))  # type: ignore[arg-type]
    return [next(found) if needed else None for needed in wanted]
