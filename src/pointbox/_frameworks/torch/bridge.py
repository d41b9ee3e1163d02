"""How other frameworks' GPU arrays reach the kernels: as PyTorch tensors on the same memory."""

from contextlib import AbstractContextManager
from typing import Any

from ..._core.operator import Array, Backend

try:
    import torch
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "pointbox runs its GPU kernels through PyTorch, whichever framework the arrays are from, "
        "and PyTorch is missing. Install a GPU build of it: pip install torch",
        name="torch",
    ) from error

from torch.utils.dlpack import from_dlpack, to_dlpack  # type: ignore[attr-defined]

from . import adapter, execution

if not torch.cuda.is_available():
    raise ImportError(
        f"pointbox runs its GPU kernels through PyTorch, whichever framework the arrays are from, "
        f"and PyTorch {torch.__version__} finds no GPU. Install a build for your GPU and driver."
    )

__all__ = ["backend_of", "borrow", "fill", "from_dlpack", "run", "stream", "to_dlpack", "torch"]

fill, run = execution.fill, adapter.run


def borrow(array: Array, dtype: str, device: int, **options: Any) -> torch.Tensor:
    """A tensor on an array's memory, with no ordering. `options` are for its ``__dlpack__``."""
    if 0 in tuple(array.shape):  # it may have no address
        return torch.empty(tuple(array.shape), dtype=getattr(torch, dtype), device=device)
    return from_dlpack(array.__dlpack__(**options))


def stream(handle: int, device: int) -> AbstractContextManager[Any]:
    """Makes a CUDA stream PyTorch's current one, for kernels and for their scratch memory."""
    # 0 and 1 both name the default stream. Given 0, ExternalStream makes an unrelated one.
    # 2 names another stream in each thread, so threads would share scratch memory. CUDA keeps each
    # of those in order with the default stream.
    if handle in (0, 1, 2):
        return torch.cuda.stream(torch.cuda.default_stream(device))
    return torch.cuda.stream(torch.cuda.ExternalStream(handle, device))  # type: ignore[no-untyped-call]


def backend_of() -> Backend:
    """The kernels that an array on a GPU gets."""
    return execution.backend_of(torch.empty(0, device="cuda"))
