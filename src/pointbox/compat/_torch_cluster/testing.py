"""``torch_cluster.testing``, which the library's own tests import."""

from typing import Any

import torch

__all__ = ["devices", "dtypes", "floating_dtypes", "grad_dtypes", "tensor"]

grad_dtypes = [torch.float16, torch.float32, torch.float64]
floating_dtypes = [*grad_dtypes, torch.bfloat16]
dtypes = [*floating_dtypes, torch.int32, torch.int64]
devices = [torch.device(name) for name in ["cpu", *["cuda:0"] * torch.cuda.is_available()]]


def tensor(values: Any, dtype: torch.dtype, device: torch.device) -> torch.Tensor | None:
    return None if values is None else torch.as_tensor(values, dtype=dtype, device=device)
