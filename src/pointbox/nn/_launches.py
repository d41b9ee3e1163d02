"""The GPU launches of a layer that `_prepared` has recognised, forward and back."""

from typing import Any

import torch
from torch import Tensor

from .._frameworks.torch.adapter import run
from .._frameworks.torch.state import is_legacy_batched
from .._ops.batch_norm import gpu as batch_norm
from .._ops.batch_norm.spec import normalize_rows
from .._ops.kernel_maps.spec import reverse_table
from .._ops.sparse_conv.gpu import tables
from .._ops.sparse_conv.gpu.convolution import (
    NO_VECTORS,
    Convolution,
    Vectors,
    convolution_of,
    kind_of,
    precision_of,
)
from .._ops.sparse_conv.gpu.correlation import correlation_of
from .._ops.sparse_conv.spec import NO_NORM, convolve_rows
from .maps import Forms, KernelMap

_LAYERS_A_MAP = 4  # a guess at how many more will use a submanifold map


class Inference:
    """One kernel with no gradient, which also applies an evaluated norm, a residual and a ReLU."""

    def __init__(
        self, features: Tensor, weight: Tensor, groups: int, vectors: Vectors, relu: bool
    ) -> None:
        self.kind = kind_of(features, weight, groups, False, vectors, relu)
        self.convolve = convolution_of(self.kind)

    def is_current(self) -> bool:
        """Whether PyTorch's TF32 setting is still what it was."""
        kind = self.kind
        return kind.dtype.itemsize != 4 or precision_of(kind.dtype, kind.device) == kind.precision

    def __call__(
        self,
        features: Tensor,
        weight: Tensor,
        kernel_map: KernelMap,
        vectors: Vectors,
        residual: Tensor | None,
        norm: Any,
    ) -> Tensor:
        table, epsilon = kernel_map.table, 0.0 if norm is None else float(norm.eps)
        out = features.new_empty((table.shape[1], weight.shape[0]))
        ordered = _ordered(kernel_map, self.convolve, 1)
        self.convolve(out, features, weight, table, ordered, False, vectors, residual, epsilon)
        return out


class Training(Inference):
    """The convolution, then perhaps a norm in training with its residual and ReLU, as one node."""

    def __init__(
        self, features: Tensor, weight: Tensor, groups: int, vectors: Vectors, relu: bool
    ) -> None:
        super().__init__(features, weight, groups, (vectors[0], *NO_VECTORS[1:]), False)
        self.convolve_back = convolution_of(kind_of(features, weight, groups, True))
        self.correlate, self.relu = correlation_of(self.kind, weight.dtype), relu

    def __call__(
        self,
        features: Tensor,
        weight: Tensor,
        kernel_map: KernelMap,
        vectors: Vectors,
        residual: Tensor | None,
        norm: Any,
    ) -> Tensor:
        bias, _, _, gain, shift = vectors
        return _record(features, weight, bias, gain, shift, residual, self, kernel_map, norm)  # type: ignore[no-any-return]


def _ordered(kernel_map: KernelMap, convolve: Convolution, passes: int) -> Tensor | None:
    """The ordered table, once what it has been and will be worth covers the time to make it."""
    table, forms = kernel_map.table, kernel_map.forms
    if not (saving := passes * convolve.saved_by_order(rows := table.shape[1])):
        return None
    if forms.ordered is None:
        expected = saving * (_LAYERS_A_MAP if kernel_map.input_cells is None else 1 / passes)
        if forms.forgone + expected >= tables.time_to_order(rows) and forms.can_keep(table):
            forms.ordered = tables.order_rows(table, kernel_map.kernel_size)
        forms.forgone += saving
    return forms.ordered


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
        layer: Training,
        kernel_map: KernelMap,
        norm: Any,
    ) -> Tensor:
        table, cast = kernel_map.table, weight.to(features.dtype)
        out = features.new_empty((table.shape[1], weight.shape[0]))
        ordered, vectors = _ordered(kernel_map, layer.convolve, 2), (bias, *NO_VECTORS[1:])
        layer.convolve(out, features, cast, table, ordered, False, vectors, None, 0.0)
        hidden = cells = statistics = None
        if norm is not None:
            hidden, out, ctx.epsilon = out, torch.empty_like(out), float(norm.eps)
            cells, buffers = kernel_map.cells if kernel_map.padded else None, norm._buffers
            wide = torch.promote_types(out.dtype, torch.float32)
            statistics = out.new_empty((4, out.shape[1]), dtype=wide)
            running = (
                buffers["running_mean"],
                buffers["running_var"],
                buffers["num_batches_tracked"],
            )
            terms = (gain, shift, residual, cells, ctx.epsilon, layer.relu)
            batch_norm.normalize_rows(hidden, *terms, out, statistics, running, norm.momentum)
        inputs = (features, weight, bias, gain, shift, residual)
        ctx.save_for_backward(*inputs, table, cells, cast, hidden, statistics)
        ctx.layer, ctx.forms, ctx.mirrored = layer, kernel_map.forms, kernel_map.input_cells is None
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled() or type(upstream) is not Tensor or is_legacy_batched(upstream):
            return *_through_operators(ctx, upstream), None, None, None
        features, weight, bias, gain, shift, residual, table, cells, cast, hidden, statistics = (
            ctx.saved_tensors
        )
        layer, wanted = ctx.layer, ctx.needs_input_grad
        # Unlike the saved tensors, an attribute would live as long as the loss does.
        forms, ctx.forms = ctx.forms or Forms(table), None
        of_features = of_weight = of_bias = of_gain = of_shift = of_residual = None
        if hidden is not None:
            above, upstream = upstream, torch.empty_like(hidden)
            of_gain, of_shift, of_residual = (
                None if each is None else each.new_empty(each.shape)
                for each in (gain, shift, residual)
            )
            terms = (gain, shift, residual, cells, statistics, layer.relu)
            results = (upstream, of_gain, of_shift, of_residual)
            batch_norm.normalize_rows_backward(above, hidden, *terms, *results)
        if wanted[1]:
            of_weight = weight.new_empty(weight.shape)
            layer.correlate(of_weight, upstream, features, _pairs(table, forms))
        if bias is not None and wanted[2]:
            of_bias = upstream.sum(0, dtype=torch.promote_types(upstream.dtype, bias.dtype))
        if wanted[0]:
            convolve, ordered = layer.convolve_back, None
            if not ctx.mirrored:
                (table,) = run(reverse_table, table, features)
            elif convolve.saved_by_order(table.shape[1]):
                ordered = forms.ordered
            of_features = features.new_empty(features.shape)
            convolve(
                of_features, upstream, cast, table, ordered, ctx.mirrored, NO_VECTORS, None, 0.0
            )
        return of_features, of_weight, of_bias, of_gain, of_shift, of_residual, None, None, None


# `Function.apply` first spends microseconds on the transforms that `_prepared` has ruled out.
_record: Any = super(torch.autograd.Function, _Layer).apply


def _through_operators(ctx: Any, upstream: Tensor) -> list[Tensor | None]:
    """The same gradients, for a backward pass that is itself batched, traced or differentiated."""
    *given, table, cells, _, hidden, _ = ctx.saved_tensors
    creates_graph = torch.is_grad_enabled()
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
