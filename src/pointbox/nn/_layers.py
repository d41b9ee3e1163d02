"""What convolutions and pools have in common: their target, and what follows them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._frameworks.torch import execution
from .._ops.kernel_maps.window import MAX_AXES, Sizes
from ._rows import conv_features
from .coordinates import Coordinates
from .fusion import is_norm, is_relu
from .geometry import Kernel, dense_shape
from .state import is_compiling, is_readable, memoized
from .tensor import SparseTensor

Step = Callable[[Any], Any] | None
"""A module or function that `apply` takes."""
_ONE_TAP = tuple([(1,) * axes for axes in range(1, MAX_AXES + 1)])


def input_of(layer: object, x: Any, ndim: int | None = None) -> Coordinates:
    """The coordinates of a layer's input, checked."""
    if isinstance(x, SparseTensor) and (ndim is None or x.coordinates.ndim == ndim):
        return x.coordinates
    name = f"`{layer}`" if isinstance(layer, str) else type(layer).__name__
    if not isinstance(x, SparseTensor):
        raise TypeError(f"{name} takes a SparseTensor, got {type(x).__name__}.")
    raise ValueError(
        f"{name} has {ndim} axes, got cells with {x.coordinates.ndim} after the batch index. "
        f"Set the layer's `ndim`."
    )


def target_of(
    source: Coordinates, target: Any, kernel: Kernel, transposed: bool, max_cells: int | None = None
) -> Coordinates:
    """The output's cells: the `target`, checked, or else all that the kernel reaches."""
    if target is None:
        more, shape = (0,) * source.ndim if transposed else None, source.shape
        new_shape = None if shape is None else dense_shape(shape, kernel, more)
        return source.reach(kernel, transposed, new_shape, max_cells, False)
    given = source.matching(target)
    fine, coarse = (given.shape, source.shape) if transposed else (source.shape, given.shape)
    if fine is not None and coarse is not None and coarse not in _coarse_shapes(fine, kernel):
        raise ValueError(
            f"`target` has a grid of {given.shape}, which a kernel of size {kernel.size}, stride "
            f"{kernel.stride} and padding {kernel.padding} does not link with the input's grid of "
            f"{source.shape}."
        )
    return given


@memoized
def _coarse_shapes(shape: Sizes, kernel: Kernel) -> tuple[Sizes, Sizes]:
    """That of a dense layer, and that of floored cells."""
    floored = [-(-size // step) for size, step in zip(shape, kernel.stride, strict=True)]
    return dense_shape(shape, kernel), tuple(floored)


def convolve(
    x: SparseTensor,
    target: Coordinates,
    kernel: Kernel,
    transposed: bool,
    weight: Tensor,
    bias: Tensor | None,
    groups: int,
    norm: Step = None,
    residual: SparseTensor | None = None,
    activation: Step = None,
) -> SparseTensor:
    """`functional.conv`, for a checked kernel and target."""
    source = x.coordinates
    kernel_map = None
    if not (kernel.size in _ONE_TAP and target is source and _is_pointwise(source, kernel, groups)):
        kernel_map = source.link(kernel, target, transposed)
    if norm is not None and not is_norm(norm):
        features = conv_features(x.features, weight, bias, kernel_map, groups)
        return finish(on(target, features, source), norm, residual, activation)
    added = None if residual is None else features_at(target, residual, "residual")
    relu = activation is not None and is_relu(activation)
    features = conv_features(x.features, weight, bias, kernel_map, groups, norm, added, relu)
    result = on(target, features, source)
    return result if relu else apply(activation, result)


def _is_pointwise(cells: Coordinates, kernel: Kernel, groups: int) -> bool:
    """Whether each row reads itself alone, on a GPU, where making that map would cost a launch."""
    if groups > 1 or cells.padded or cells.overflow is not None:
        return False
    return not is_compiling() and kernel.is_centred() and execution.backend_of(cells.cells) == "gpu"


def on(target: Coordinates, features: Tensor, source: Coordinates) -> SparseTensor:
    """A layer's result, which needs no checks. It carries the source's overflow on."""
    result = object.__new__(SparseTensor)
    result.features = features
    result.coordinates = target if source.overflow is None else target.after(source)
    return result


def finish(
    x: SparseTensor, norm: Step, residual: SparseTensor | None, activation: Step
) -> SparseTensor:
    """What follows a convolution, one step at a time."""
    x = apply(norm, x)
    if residual is not None:
        x = x.with_features(x.features + features_at(x.coordinates, residual, "residual"))
    return apply(activation, x)  # type: ignore[no-any-return]


def apply(step: Step, x: Any) -> Any:
    """PyTorch's own modules and plain functions get the features, and other modules the tensor."""
    if step is None:
        return x
    if isinstance(x, SparseTensor) and _takes_features(step):
        return x.with_features(step(x.features))
    return step(x)


def _takes_features(step: Any) -> bool:
    if type(step) is torch.nn.Sequential:
        return all(_takes_features(child) for child in step)
    if not isinstance(step, torch.nn.Module):
        return True
    return (type(step).forward.__module__ or "").startswith("torch.nn.")  # None under `exec`


def features_at(coordinates: Coordinates, x: Any, name: str) -> Tensor:
    """The features of a tensor that must have these cells, in this order."""
    if not isinstance(x, SparseTensor):
        raise TypeError(f"`{name}` must be a SparseTensor, got {type(x).__name__}.")
    if x.coordinates is not coordinates and not has_cells(x, coordinates):
        raise ValueError(
            f"`{name}` has {len(x.coordinates)} cells, which are not the {len(coordinates)} that "
            f"it is combined with. Give the layer that makes one the other as its `target`."
        )
    return x.features


def has_cells(x: SparseTensor, coordinates: Coordinates) -> bool:
    """Whether a tensor has these cells, in this order. Only other coordinates cost a wait."""
    ours, theirs = coordinates.cells, x.coordinates.cells
    if ours is theirs:
        return True
    return is_readable(ours) and ours.device == theirs.device and torch.equal(ours, theirs)
