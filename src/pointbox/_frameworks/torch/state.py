"""Whether PyTorch is tracing or transforming the current call, which it has no public way to ask.

A PyTorch that lacks one of the private names is taken to be always doing both. Every call then goes
through the dispatcher, which is slower and as right.
"""

import torch
from torch.autograd import forward_ad

from ..._core import versions

versions.require(torch)

is_dynamo_compiling = torch.compiler.is_dynamo_compiling
is_batched = versions.private(torch, "_C._functorch.is_batchedtensor")
is_legacy_batched = versions.private(torch, "_C._functorch.is_legacy_batchedtensor")
without_autocast = versions.private(torch, "_C._DisableAutocast")

PLAIN_TENSORS = frozenset({torch.Tensor, torch.nn.Parameter})
PLAIN_OPTIONS = frozenset({type(None), int, float, bool, str, tuple})

_has_transforms, _has_dispatch_modes, _has_function_modes, _has_tracer = (
    getattr(torch._C, name, lambda: True)
    for name in (
        "_are_functorch_transforms_active",
        "_len_torch_dispatch_stack",
        "_is_torch_function_mode_enabled",
        "_is_tracing",
    )
)


def is_transformed() -> bool:
    """Whether ``torch.func`` or forward-mode differentiation is at work."""
    return _has_transforms() or getattr(forward_ad, "_current_level", 0) >= 0


def is_readable(tensor: torch.Tensor) -> bool:
    """Whether reading a tensor's values neither waits for a device nor escapes a trace."""
    if is_dynamo_compiling() or not tensor.is_cpu or type(tensor) not in PLAIN_TENSORS:
        return False
    return not (_has_dispatch_modes() or _has_tracer() or is_transformed())


def is_traced() -> bool:
    """Whether a mode or ``torch.jit.trace`` must see every operator."""
    return _has_dispatch_modes() or _has_function_modes() or _has_tracer()


def is_direct() -> bool:
    """Whether nothing compiles, traces or transforms a call, which may go straight to a kernel."""
    return not (is_dynamo_compiling() or is_traced() or is_transformed())
