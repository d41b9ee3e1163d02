"""Export models that use pointbox to ONNX, in standard operators only."""

from collections.abc import Callable
from typing import Any

__all__ = ["translations"]


def translations() -> dict[Any, Callable[..., Any]]:
    """The ``custom_translation_table`` that lets ``torch.onnx.export`` take pointbox's operators.

    The file runs in stock ONNX Runtime, without pointbox. The numbers of points and boxes may be
    dynamic. It needs pointbox's ``onnx`` extra, and opset 18 or later.

    Calling it also stops the exporter's optimiser, in this process, from taking 1e-8 for zero.

    Returns:
        A new dict from PyTorch operators to functions, to which you may add your own. Those for
        `radius_pairs` and for gradients refuse, and say what to do instead.
    """
    try:
        from ._table import table
    except ModuleNotFoundError as error:
        message = f"Exporting needs {error.name}, from the `onnx` extra: pip install onnxscript"
        raise ModuleNotFoundError(message, name=error.name) from error
    return table()
