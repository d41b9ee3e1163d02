"""Launches one compiled kernel again and again, in as little Python as that can take."""

from collections.abc import Callable
from functools import cache
from typing import Any

from .jit import Kernel
from .launches import RECORDER, current_device, current_stream


class Launcher:
    """A kernel with its constants and options.

    Its tensors must be on one device, and have the same types on every call. So the first `launch`
    finds the compiled kernel, and puts a function that goes straight to it in its own place.
    """

    def __init__(self, kernel: Kernel, *constants: Any, **options: Any) -> None:
        self._tensors, self._constants = kernel.tensors, constants
        self._look_up = lambda *arguments: kernel(*arguments, *constants, **options)

    def launch(self, programs: int, *arguments: Any) -> None:
        """Takes the kernel's tensors and scalars."""
        if compiled := self._look_up(programs, *arguments):
            given = tuple([each is not None for each in arguments[: self._tensors]])
            counts = len(arguments) - len(given), len(compiled.handles), len(self._constants)
            fixed = (arguments[0].get_device(), compiled.launch, *compiled.handles)
            vars(self)["launch"] = _binder(given, *counts)(self._look_up, *fixed, *self._constants)


@cache
def _binder(given: tuple[bool, ...], *counts: int) -> Callable[..., Callable[..., None]]:
    """Writes straight-line Python, which takes half the time of packing the arguments in lists."""
    scalars, handles, constants = (
        "".join(f"{name}{at}, " for at in range(count))
        for name, count in zip(("scalar", "handle", "constant"), counts, strict=True)
    )
    tensors = "".join(f"tensor{at}, " for at in range(len(given)))
    addresses = "".join(
        f"tensor{at}.data_ptr(), " if present else "None, " for at, present in enumerate(given)
    )
    source = f"""def bind(look_up, device, run, {handles}{constants}):
        def launch(programs, {tensors}{scalars}):
            if device == current_device() and not recorder():
                run(programs, 1, 1, stream(device), {handles}{addresses}{scalars}{constants})
            else:
                look_up(programs, {tensors}{scalars})
        return launch"""
    names: dict[str, Any] = {"current_device": current_device, "stream": current_stream}
    names["recorder"] = RECORDER.get
    exec(source, names)
    return names["bind"]  # type: ignore[no-any-return]
