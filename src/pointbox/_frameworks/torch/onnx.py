"""Adds the cure to what ``torch.onnx.export`` says of an operator that it cannot translate.

PyTorch has no public way to do so. If its private name moves, its own message remains.
"""

import sys
from typing import Any

_CURE = (
    "Pass `custom_translation_table=pointbox.onnx.translations()` to `torch.onnx.export`. That "
    "needs pointbox's `onnx` extra."
)


def name_the_cure() -> None:
    """Call it while tracing: the exporter is loaded by then, if it is the one that traces."""
    module: Any = sys.modules.get("torch.onnx._internal.exporter._dispatching")
    dispatch = getattr(module, "dispatch", None)
    if dispatch is None or dispatch.__module__ == __name__:
        return

    def explained(node: Any, *arguments: Any, **named: Any) -> Any:
        found = dispatch(node, *arguments, **named)
        ours = getattr(node.target, "namespace", None) == "pointbox"
        return (None, _CURE) if ours and found[0] is None else found

    module.dispatch = explained
