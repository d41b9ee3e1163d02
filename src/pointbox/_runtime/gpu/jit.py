"""Compiles and launches Triton kernels, with less work for each launch than Triton does."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl


class Kernel:
    """A decorator for a kernel, which is then launched as ``kernel(programs, *arguments)``.

    The parameters are tensors or None (unannotated), then scalars (annotated with their Triton
    type), then ``tl.constexpr`` constants. The kernel is compiled once for each combination of
    tensor types, constants and options, and never for a size or an alignment. That makes finding
    the compiled kernel one dictionary look-up. It runs on its first tensor's device, in that
    device's current stream.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        kinds = {name: p.annotation for name, p in inspect.signature(function).parameters.items()}
        variables = [name for name, kind in kinds.items() if kind is not tl.constexpr]
        self.jit = triton.jit(
            function, do_not_specialize=variables, do_not_specialize_on_alignment=variables
        )
        self._tensors = list(kinds.values()).count(inspect.Parameter.empty)
        self._variables = len(variables)
        self._compiled: dict[tuple[Any, ...], Any] = {}

    def __call__(self, programs: int, *arguments: Any, **options: Any) -> None:
        """Launch. `options` are Triton's, such as ``num_warps``: the same ones every time."""
        device = arguments[0].get_device()
        types, addresses = [], []
        for tensor in arguments[: self._tensors]:
            types.append(None if tensor is None else tensor.dtype)
            addresses.append(None if tensor is None else tensor.data_ptr())
        key = (device, *types, *arguments[self._variables :], *options.values())
        compiled = self._compiled.get(key)
        if compiled and device == torch._C._cuda_getDevice():
            run, function, metadata = compiled
            stream = torch._C._cuda_getCurrentRawStream(device)
            scalars = arguments[self._tensors :]
            run(programs, 1, 1, stream, function, metadata, None, None, None, *addresses, *scalars)
        elif device < 0:  # Triton's interpreter
            self.jit[(programs,)](*arguments, **options)
        else:
            with torch.cuda.device(device):
                kernel = self.jit[(programs,)](*arguments, **options)
            self._compiled[key] = kernel.run, kernel.function, kernel.packed_metadata


def ceil_div(size: int, step: int) -> int:
    """As ``triton.cdiv``, which takes microseconds on the host."""
    return -(-size // step)


def power_of_two(size: int) -> int:
    """The least power of two that is at least `size`."""
    return 1 << max(size - 1, 0).bit_length()


def packed(tensor: torch.Tensor | None) -> torch.Tensor | None:
    """An optional tensor, contiguous."""
    return None if tensor is None else tensor.contiguous()


def processors(tensor: torch.Tensor) -> int:
    """How many multiprocessors run programs at once beside this tensor: none in the interpreter."""
    return _processors(tensor.get_device()) if tensor.is_cuda else 0


@cache
def _processors(device: int) -> int:
    return int(torch.cuda.get_device_properties(device).multi_processor_count)
