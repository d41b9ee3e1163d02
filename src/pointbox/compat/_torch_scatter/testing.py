"""``torch_scatter.testing``, which the library's own tests import."""

from typing import Any

import torch

__all__ = ["devices", "dtypes", "grad_dtypes", "reductions", "tensor"]

reductions = ["sum", "add", "mean", "min", "max"]
grad_dtypes = [torch.float32, torch.float64]
dtypes = [torch.float16, torch.bfloat16, *grad_dtypes, torch.int32, torch.int64]
devices = [torch.device(name) for name in ["cpu", *["cuda:0"] * torch.cuda.is_available()]]


def tensor(values: Any, dtype: torch.dtype, device: torch.device) -> torch.Tensor | None:
    """Fractions are truncated for an integer type."""
    return None if values is None else torch.as_tensor(values, device=device).to(dtype)
