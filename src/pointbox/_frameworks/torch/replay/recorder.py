"""Repeats a call's allocations and launches, without the checks and arithmetic that led to them.

Those depend only on the types, shapes and strides of a call's tensors, and on its options. So a
call that keeps coming with the same ones is recorded once, as a plan. A plan holds sizes and
kernels, never a tensor or a value from one. A call that does anything but allocate, view and
launch gets none.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ...._runtime.gpu.launches import RECORDER, current_stream
from ...._runtime.gpu.memory import empty_on_current_device

_ALLOCATIONS = frozenset({"empty", "empty_like", "empty_strided", "new_empty"})
_VIEWS = frozenset(
    {"__get__", "__getitem__", "contiguous", "flatten", "movedim", "reshape", "squeeze", "view"}
)
_QUESTIONS = frozenset(
    {"__get__", "__len__", "data_ptr", "get_device", "numel", "promote_types", "size", "stride"}
    | {"is_contiguous", "is_floating_point"}
)
_ALIGNMENT = 256  # of each part of the scratch memory


class _Place(NamedTuple):
    """Where a tensor starts: so many bytes into one of a call's inputs or allocations."""

    source: int
    offset: int


class _Launch(NamedTuple):
    launch: Callable[..., None]
    arguments: tuple[Any, ...]
    """Constants, a `_Place` for each tensor, and ``...`` for the stream."""


Plan: TypeAlias = Callable[..., Any]
"""A call, as a function of its inputs' addresses. It runs on the device that it was recorded on,
which must be the current one."""


class Recorder(TorchFunctionMode):
    """Watches a call on `inputs`, which must be distinct objects."""

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        self._inputs = len(inputs)
        self._sources = [*inputs]
        # The tensors are kept, so that none of their ids is used again.
        self._places = {id(each): (_Place(at, 0), each) for at, each in enumerate(inputs)}
        self._launches: list[_Launch] = []
        self._repeatable = True

    def record(self, call: Callable[[], Any]) -> tuple[Any, Plan | None]:
        """The call's result, and its plan if it has one."""
        token = RECORDER.set(self)
        try:
            with self:
                result = call()
        finally:
            RECORDER.reset(token)
        return result, self._plan(result) if self._repeatable else None

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **kwargs or {})
        name = getattr(function, "__name__", "")
        if not isinstance(result, Tensor):
            self._repeatable &= name in _QUESTIONS
        elif name in _ALLOCATIONS and result.device == self._sources[0].device:
            self._places[id(result)] = _Place(len(self._sources), 0), result
            self._sources.append(result)
        elif name in _VIEWS and id(args[0]) in self._places and _share_memory(result, args[0]):
            source = self._places[id(args[0])][0].source
            offset = result.data_ptr() - self._sources[source].data_ptr() if result.numel() else 0
            self._places[id(result)] = _Place(source, offset), result
        else:
            self._repeatable = False
        return result

    def add_launch(
        self, compiled: Any, programs: int, tensors: Sequence[Any], scalars: Sequence[Any]
    ) -> None:
        """Called by each kernel that is launched."""
        if compiled and all(each is None or id(each) in self._places for each in tensors):
            places = [None if each is None else self._places[id(each)][0] for each in tensors]
            arguments = (programs, 1, 1, ..., *compiled.handles, *places, *scalars)
            self._launches.append(_Launch(compiled.launch, arguments))
        else:
            self._repeatable = False

    def _plan(self, result: Any) -> Plan | None:
        """Writes straight-line Python, which takes half the time of a loop over the steps."""
        results = [result] if isinstance(result, Tensor) else [*result]
        sources = [self._places[id(each)][0].source for each in results]
        if len({*sources}) < len(sources) or not all(map(self._fills, results, sources)):
            return None
        names: dict[str, Any] = {"empty": empty_on_current_device, "current_stream": current_stream}

        def spell(value: Any) -> str:
            if type(value) is _Place:
                return f"at{value.source}" + f" + {value.offset}" * (value.offset != 0)
            if value is ...:
                return "stream"
            names[name := f"constant{len(names)}"] = value
            return name

        def allocation(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> str:
            return f"empty({tuple(shape)}, {tuple(strides)}, {spell(dtype)})"

        lines = [f"stream = current_stream({self._sources[0].get_device()})"]
        for source, each in zip(sources, results, strict=True):
            lines.append(f"result{source} = {allocation(each.shape, each.stride(), each.dtype)}")
            lines.append(f"at{source} = result{source}.data_ptr()")
        parts, size = [], 0  # all other allocations become parts of one
        for source in sorted({*range(self._inputs, len(self._sources))} - {*sources}):
            parts.append(f"at{source} = start + {size}")
            size += (self._sources[source].nbytes // _ALIGNMENT + 1) * _ALIGNMENT
        if parts:
            lines.append(f"scratch = {allocation([size], [1], torch.uint8)}")
            lines += ["start = scratch.data_ptr()", *parts]
        for launch, arguments in self._launches:
            lines.append(f"{spell(launch)}({', '.join(map(spell, arguments))})")
        made = ", ".join(f"result{source}" for source in sources)
        if not isinstance(result, Tensor):  # a list, or a named tuple
            made = f"{spell(getattr(type(result), '_make', type(result)))}([{made}])"
        inputs = ", ".join(f"at{source}" for source in range(self._inputs))
        exec("\n    ".join([f"def plan({inputs}):", *lines, f"return {made}"]), names)
        return names["plan"]  # type: ignore[no-any-return]

    def _fills(self, result: Tensor, source: int) -> bool:
        """Whether a result is the whole of an allocation, with its axes in any order."""
        return source >= self._inputs and result.nbytes == self._sources[source].nbytes


def _share_memory(tensor: Tensor, other: Tensor) -> bool:
    return tensor.untyped_storage().data_ptr() == other.untyped_storage().data_ptr()
