"""Compiles and launches Triton kernels, with less work for each launch than Triton does."""

import copy
import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from .launches import RECORDER, current_device, current_stream


class _Compiled(NamedTuple):
    launch: Callable[..., None]
    handles: tuple[Any, ...]
    """What `launch` takes between the stream and the kernel's own arguments."""


class Kernel:
    """A decorator for a kernel, which is then launched as ``kernel(programs, *arguments)``.

    The parameters are tensors or None (unannotated), then scalars (annotated with their Triton
    type), then ``tl.constexpr`` constants. The kernel is compiled once for each combination of
    tensor types, constants and options, and never for a size. That makes finding the compiled
    kernel one dictionary look-up. It runs on its first tensor's device, in that device's current
    stream.
    """

    def __init__(self, function: Callable[..., None], aligned: int = 0) -> None:
        kinds = {name: p.annotation for name, p in inspect.signature(function).parameters.items()}
        variables = [name for name, kind in kinds.items() if kind is not tl.constexpr]
        self.tensors = list(kinds.values()).count(inspect.Parameter.empty)
        self._variables = len(variables)
        general = variables[aligned:]
        # For AMD, Triton gives an aligned tensor 32-bit offsets if its first one is under 2 GB.
        self._ranged = aligned if torch.version.hip else 0
        self.jit = triton.jit(
            function, do_not_specialize=general, do_not_specialize_on_alignment=general
        )
        self._compiled: dict[tuple[Any, ...], _Compiled] = {}

    @classmethod
    def aligning(cls, count: int) -> Callable[[Callable[..., None]], "Kernel"]:
        """The decorator for a kernel with wide loads, whose first `count` tensors are `aligned`."""
        return partial(cls, aligned=count)

    def __call__(self, programs: int, *arguments: Any, **options: Any) -> _Compiled | None:
        """Launch. `options` are Triton's, such as ``num_warps``: the same ones every time.

        Gives the compiled kernel, if it serves all tensors of these types.
        """
        device, tensors = arguments[0].get_device(), arguments[: self.tensors]
        scalars, constants = arguments[self.tensors :], arguments[self._variables :]
        types = [None if tensor is None else tensor.dtype for tensor in tensors]
        key = (device, constants, *types, *options.values())
        if self._ranged:
            key += tuple(t is not None and t.nbytes < 2**31 for t in tensors[: self._ranged])
        compiled = self._compiled.get(key)
        if compiled and device == current_device():
            launch, handles = compiled
            addresses = [None if tensor is None else tensor.data_ptr() for tensor in tensors]
            launch(programs, 1, 1, current_stream(device), *handles, *addresses, *scalars)
        elif compiled := self._launch_through_triton(programs, arguments, options):
            self._compiled[key] = compiled
        if recorder := RECORDER.get():
            recorder.add_launch(compiled, programs, tensors, scalars)
        return None if self._ranged else compiled

    def _launch_through_triton(
        self, programs: int, arguments: tuple[Any, ...], options: dict[str, Any]
    ) -> _Compiled | None:
        """Also gives the quick way to launch again, if this Triton's launcher is a known one."""
        options = {"enable_fp_fusion": True, **options}  # Triton's default depends on its version
        with torch.cuda.device_of(arguments[0]):
            kernel = self.jit[(programs,)](*arguments, **options)
        if not all(hasattr(kernel, name) for name in ("run", "function", "packed_metadata")):
            return None
        handles = (kernel.function, kernel.packed_metadata, None, None, None)  # and no hooks
        return _unwrapped(_Compiled(kernel.run, handles), len(arguments))


def _unwrapped(compiled: _Compiled, count: int) -> _Compiled:
    """The C function inside a launcher, if all that the launcher does is to add handles."""
    launcher: Any = compiled.launch
    if not inspect.isbuiltin(getattr(launcher, "launch", None)):
        return compiled
    passed: list[Any] = []
    spy = copy.copy(launcher)
    spy.launch = lambda *values: passed.extend(values)
    start, arguments = [7, 1, 1, 0], [object() for _ in range(count)]
    spy(*start, *compiled.handles, *arguments)
    if passed[:4] != start or passed[-count:] != arguments:
        return compiled
    return _Compiled(launcher.launch, tuple(passed[4:-count]))


def ceil_div(size: int, step: int) -> int:
    """As ``triton.cdiv``, which takes microseconds on the host."""
    return -(-size // step)


def power_of_two(size: int) -> int:
    """The least power of two that is at least `size`."""
    return 1 << max(size - 1, 0).bit_length()


def registers(most: int) -> dict[str, int]:
    """The launch option that limits a thread's registers. AMD's warps share 512 for each lane."""
    return {"waves_per_eu": 512 // most} if torch.version.hip else {"maxnreg": most}


def packed(tensor: torch.Tensor | None) -> torch.Tensor | None:
    """An optional tensor, contiguous."""
    return None if tensor is None else tensor.contiguous()


def aligned(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor, contiguous and at a multiple of 16 bytes, as a fresh one is."""
    tensor = tensor.contiguous()
    return tensor.clone() if tensor.data_ptr() % 16 else tensor


def processors(tensor: torch.Tensor) -> int:
    """How many multiprocessors run programs at once beside this tensor: none in the interpreter."""
    return _processors(tensor.get_device()) if tensor.is_cuda else 0


@cache
def _processors(device: int) -> int:
    return int(torch.cuda.get_device_properties(device).multi_processor_count)


@cache
def shared_memory(device: int) -> int:
    """The bytes of shared memory that a program may have on a GPU: none in the interpreter."""
    if device < 0:
        return 0
    return int(triton.runtime.driver.active.utils.get_device_properties(device)["max_shared_mem"])
