"""Points in Triton. Kernels that rank distances are launched with ``enable_fp_fusion=False``."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from ..._runtime.gpu.lanes import finite


class Points(NamedTuple):
    """Coordinates, and which points are real: present and finite."""

    x: Any
    y: Any
    z: Any
    real: Any


@triton.jit
def load_points(row, present):
    x, y, z = tl.load(row, present, 0), tl.load(row + 1, present, 0), tl.load(row + 2, present, 0)
    return Points(x, y, z, present & finite(x) & finite(y) & finite(z))


@triton.jit
def squared(dx, dy, dz):
    """A squared distance, rounded the same way on every back end."""
    return (dx * dx + dy * dy) + dz * dz
