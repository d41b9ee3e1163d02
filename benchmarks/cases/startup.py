"""Times in a new process: first with empty compile caches, then with those that this run left."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass

from ..case import Options, Row
from ..devices import Device

_TIMER = """
import time
import numpy as np
{setup}
start = time.perf_counter()
{statement}
print(time.perf_counter() - start)
"""
_INPUTS = """
import pointbox
from benchmarks import data
points, (boxes, scores) = data.subsets(1, 16384)[0], data.proposals(512)
device = "cpu"
"""
_TO_GPU = """
import torch
device = "cuda"
points, boxes, scores = (torch.tensor(a, device=device) for a in (points, boxes, scores))
"""
_FIRST_CALLS = {
    "fps": "pointbox.furthest_point_sample(points, 4096)",
    "pool": "pointbox.roipoint_pool3d(points, points, boxes)",
    "in_boxes": "pointbox.points_in_boxes(points, boxes)",
    "iou": "pointbox.boxes_iou_bev(boxes, boxes)",
    "nms": "pointbox.nms3d(boxes, scores, 0.7)",
}


@dataclass(frozen=True)
class Startup:
    name: str
    work: str
    statement: str
    setup: str = _INPUTS
    cold_limit_s: float | None = None
    warm_limit_s: float | None = None
    devices: Sequence[str] = ("cpu",)

    def measure(self, device: Device, options: Options) -> Row:
        setup, statement = self.setup, self.statement
        if device.name == "gpu":
            setup, statement = setup + _TO_GPU, statement + "\ntorch.cuda.synchronize()"
        command = [sys.executable, "-c", _TIMER.format(setup=setup, statement=statement)]
        with tempfile.TemporaryDirectory() as folder:
            env = os.environ | {"NUMBA_CACHE_DIR": folder, "TRITON_CACHE_DIR": folder}
            cold, warm = (float(subprocess.check_output(command, env=env)) for _ in range(2))
        limits = {"cold_limit_s": self.cold_limit_s, "warm_limit_s": self.warm_limit_s}
        return {"cold_s": cold, "warm_s": warm, **limits}


# fmt: off
CASES = {
    "startup": [
        Startup("import", "`import pointbox`, after NumPy", "import pointbox", "",
                warm_limit_s=0.05),
        *(Startup(f"first_{name}", f"first `{call.split('(')[0]}`", call,
                  cold_limit_s=15, warm_limit_s=1)
          for name, call in _FIRST_CALLS.items()),
        Startup("first_calls", "first call of all five operators", "\n".join(_FIRST_CALLS.values()),
                devices=["gpu"]),
        Startup("warmup", "`pointbox.warmup`", "pointbox.warmup(device)", devices=["gpu", "cpu"]),
    ]
}
# fmt: on
