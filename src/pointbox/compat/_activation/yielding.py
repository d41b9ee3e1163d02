"""Decides when a client's compiled kernels stay in place, because pointbox's cannot run here.

It is asked while the client is imported. A program may still fork or choose its GPUs after that,
so nothing here starts CUDA.
"""

import os
import shutil
import subprocess
import sys
import warnings
from functools import cache
from importlib.util import find_spec

from ..._core import versions
from ..._runtime.gpu import obstacles

_COMPILERS = ("gcc", "clang")


@cache
def keeps_compiled() -> bool:
    """Whether to leave compiled kernels in place. Ask only if there are some: a yes warns, once."""
    cause = _old_torch() or _gpu_obstacle()
    if cause:
        warnings.warn(
            f"pointbox leaves the compiled kernels that are installed in place. {cause}",
            RuntimeWarning,
            stacklevel=2,
        )
    return bool(cause)


def _old_torch() -> str | None:
    torch = sys.modules.get("torch")
    return versions.shortfall("torch", torch.__version__) if torch else None


def _gpu_obstacle() -> str | None:
    causes = [obstacles.in_triton(), *map(obstacles.in_card, _cards()), _no_compiler()]
    cause = next(filter(None, causes), None)
    return cause if cause and _has_gpu() else None


def _cards() -> list[tuple[int, ...]]:
    """The compute capability of each NVIDIA GPU that the program may use."""
    command = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        command.append(f"--id={visible}")
    try:
        lines = subprocess.run(command, capture_output=True, timeout=30, check=True).stdout
        return [tuple(map(int, line.split(b"."))) for line in lines.splitlines()]
    except (OSError, subprocess.SubprocessError, ValueError):
        return []


def _no_compiler() -> str | None:
    if sys.platform == "linux" and not ("CC" in os.environ or any(map(shutil.which, _COMPILERS))):
        return f"Triton finds no C compiler. {obstacles.BUILD_TOOLS}"
    return None


def _has_gpu() -> bool:
    if find_spec("torch") is None:
        return bool(_cards())
    import torch

    return torch.cuda.device_count() > 0  # unlike `is_available`, this asks NVML
