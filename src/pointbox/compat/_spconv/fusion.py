"""The toolboxes' residual blocks that run as two kernels, known by their source.

A block qualifies only if its ``forward``, and the helper that it calls, are to the letter those
that were read when their fingerprint was recorded. Any other block runs as written.
"""

import hashlib
import inspect
from functools import lru_cache
from typing import Any

from torch import nn

from pointbox.nn.fusion import is_norm, is_relu, is_watched

from .conv import SparseConvolution
from .tensor import SparseConvTensor

_FORWARD = SparseConvolution.forward

# Each computes relu(norm(conv2(relu(norm(conv1(x))))) + downsample(x)). The names are the norms'.
_BLOCKS = {
    "7d44a3d1c4145a44": ("bn1", "bn2"),  # OpenPCDet: VoxelResBackBone8x, PillarNet and VoxelNeXt
    "d554aad61d1d6e8a": ("bn1", "bn2"),  # OpenPCDet: focal convolution
    "b7db4463171ad09d": ("bn1", "bn2"),  # OpenPCDet: UNetV2
    "01a1d6af9a7570d3": ("norm1", "norm2"),  # mmdetection3d: SparseBasicBlock
}


def is_conv(module: Any) -> bool:
    """Whether calling a module is no more than its `convolve`."""
    kind = type(module)
    plain = getattr(kind, "forward", None) is _FORWARD and kind.__call__ is nn.Module.__call__
    return plain and not is_watched(module)


def run_residual(block: Any, x: Any) -> SparseConvTensor | None:
    """``block(x)``, fused, or None if the block is unknown or something would notice."""
    forward = type(block).forward
    norms = _norms_of(forward, getattr(forward, "__globals__", {}).get("replace_feature"))
    if norms is None or not isinstance(x, SparseConvTensor) or block.downsample is not None:
        return None
    first, second, relu = block.conv1, block.conv2, block.relu
    first_norm, second_norm = getattr(block, norms[0]), getattr(block, norms[1])
    if is_watched(block) or type(block).__call__ is not nn.Module.__call__ or not is_relu(relu):
        return None
    if not (is_conv(first) and is_conv(second) and is_norm(first_norm) and is_norm(second_norm)):
        return None
    if not (first.subm and second.subm) or x.features.shape[1] != second.out_channels:
        return None
    hidden = first.convolve(x, first_norm, relu=True)
    return second.convolve(hidden, second_norm, relu=True, skip=x.features)  # type: ignore[no-any-return]


@lru_cache(256)
def _norms_of(forward: Any, helper: Any) -> tuple[str, str] | None:
    return _BLOCKS.get(fingerprint(forward) if helper is None else fingerprint(forward, helper))


def fingerprint(*functions: Any) -> str:
    """Of the functions' own code, whatever they claim to wrap."""
    try:
        source = "".join(inspect.getsource(each.__code__) for each in functions)
    except (AttributeError, OSError):
        return ""
    return hashlib.sha256(source.encode()).hexdigest()[:16]
