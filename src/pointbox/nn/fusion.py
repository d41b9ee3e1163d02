"""Which modules may be replaced by a kernel that does their work, with nothing to tell.

Only modules of exactly known types qualify. One that is subclassed, patched or hooked is called.
"""

import sys
from collections.abc import Mapping
from typing import Any

import torch
from torch.nn.modules import module as base

from .norm import BatchNorm, ReLU, SyncBatchNorm


def own_forwards(*classes: type[torch.nn.Module]) -> dict[type, Any]:
    """Each class's ``forward``, unless something has already put another in its place."""
    return {
        kind: kind.forward
        for kind in classes
        if getattr(kind.forward, "__globals__", None) is vars(sys.modules[kind.forward.__module__])
        and kind.forward.__module__.startswith(("torch.nn.", "pointbox."))
    }


def is_plain(module: Any, forwards: Mapping[type, Any]) -> bool:
    """Whether calling a module does no more than the ``forward`` that `own_forwards` found."""
    kind = type(module)
    return kind in forwards and forwards[kind] is kind.forward and not is_watched(module)


def is_watched(module: torch.nn.Module) -> bool:
    """Whether a module has a hook, or a ``forward`` of its own."""
    own = module.__dict__  # a module's attributes are slow
    return bool(
        own["_forward_hooks"]
        or own["_forward_pre_hooks"]
        or own["_backward_hooks"]
        or own["_backward_pre_hooks"]
        or "forward" in own
        or base._global_forward_hooks
        or base._global_forward_pre_hooks
        or base._global_backward_hooks
        or base._global_backward_pre_hooks
    )


_NORMS = own_forwards(BatchNorm, torch.nn.BatchNorm1d)
_SYNCHRONIZED = own_forwards(SyncBatchNorm, torch.nn.SyncBatchNorm)
_RELUS = own_forwards(ReLU, torch.nn.ReLU)


def is_norm(module: Any) -> bool:
    """Whether `functional.conv_features` can stand in for this batch norm."""
    return is_plain(module, _NORMS) or (is_plain(module, _SYNCHRONIZED) and not module.training)


def is_relu(module: Any) -> bool:
    """Whether `functional.conv_features` can stand in for this activation."""
    return is_plain(module, _RELUS)
