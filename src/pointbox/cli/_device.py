"""The device on which a command computes."""

import argparse
import threading
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np

from .._core.operator import Array
from ._errors import UserError

_TURN = threading.Lock()  # threads read and write at once, but take turns on a GPU


class Device:
    """The CPU, through NumPy."""

    description = "CPU, through NumPy"

    def put(self, array: Array) -> Array:
        """A NumPy array as an array on this device."""
        return array

    def get(self, array: Array) -> Array:
        """An array on this device as a NumPy array."""
        return np.asarray(array)

    def wait(self) -> None:
        """Return once the device has finished its work."""


class _TorchDevice(Device):
    def __init__(self, name: str) -> None:
        import torch

        self._torch = torch
        try:
            self._device = torch.device(name)
            torch.zeros(1, device=self._device).cpu()
        except Exception as error:  # its type differs from device to device
            cause = str(error).partition("\n")[0].partition(". ")[0]
            raise UserError(f"cannot use the device {name!r}: {cause}. Try --device cpu.") from None
        if self._device.type == "cuda":
            name = torch.cuda.get_device_name(self._device)
        self.description = f"{name}, through PyTorch {torch.__version__}"

    def put(self, array: Array) -> Array:
        return self._torch.tensor(array, device=self._device)

    def get(self, array: Array) -> Array:
        return array.numpy(force=True)

    def wait(self) -> None:
        if self._device.type != "cpu":
            self._torch.zeros(1, device=self._device).cpu()  # a copy back waits on any device


def add_device_option(parser: argparse.ArgumentParser) -> None:
    """Add ``--device``, whose value goes to `open_device`."""
    parser.add_argument(
        "--device",
        default="auto",
        help="cpu, or a PyTorch device such as cuda or cuda:1 "
        "(default: a GPU if PyTorch is installed and finds one, else cpu)",
    )


def open_device(name: str) -> Device:
    """The named device, or for ``"auto"`` the best at hand."""
    if name == "auto":
        name = "cuda" if _has_gpu() else "cpu"
    if name == "cpu":
        return Device()
    if not find_spec("torch"):
        raise UserError(f"--device {name} needs PyTorch, the `torch` extra: pip install torch")
    return _TorchDevice(name)


def compute(name: str, operator: Callable[..., Array], *arguments: Any, **options: Any) -> Array:
    """Call an operator on the named device, from any thread, with NumPy arrays in and out."""
    if name == "cpu":
        return operator(*arguments, **options)
    with _TURN:
        device = open_device(name)

        def put(value: Any) -> Any:
            return (
                device.put(np.ascontiguousarray(value)) if isinstance(value, np.ndarray) else value
            )

        return device.get(operator(*map(put, arguments), **{k: put(v) for k, v in options.items()}))


def _has_gpu() -> bool:
    try:
        import torch
    except ImportError:
        return False
    return torch.cuda.is_available()
