"""What a call costs in each framework: the IoU of two boxes, whose kernel takes next to no time."""

import os
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import pointbox

from ..case import Case, Trial
from ..data import boxes
from ..devices import Array, Device, Work

# Otherwise JAX takes most of the GPU's memory from the cases that follow.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def _iou(pair: Array) -> Array:
    return pointbox.boxes_iou_bev(pair, pair)


def _numpy(pair: Array, device: Device) -> Work:
    return partial(_iou, pair)


def _torch(pair: Array, device: Device) -> Work:
    import torch

    return partial(_iou, torch.tensor(pair, device="cuda" if device.name == "gpu" else "cpu"))


def _jax(pair: Array, device: Device, traced: bool = False) -> Work:
    import jax

    array = jax.device_put(pair, jax.devices(device.name)[0])
    iou = jax.jit(_iou) if traced else _iou
    return lambda: iou(array).block_until_ready()


def _tensorflow(pair: Array, device: Device, traced: bool = False) -> Work:
    import tensorflow as tf

    with tf.device("CPU"):
        tensor = tf.constant(pair)
    return partial(tf.function(_iou) if traced else _iou, tensor)


def _cupy(pair: Array, device: Device) -> Work:
    import cupy

    return partial(_iou, cupy.array(pair))


def _trial(prepare: Callable[[Array, Device], Work], device: Device) -> Trial:
    work = prepare(boxes(2)[None], device)

    def call() -> None:  # gives no result, since the time to fill one is of no interest
        work()

    return Trial(call)


def _hundred_calls(name: str, compiled: bool, device: Device) -> Trial:
    """With no wait between them, so that the time is the host's."""
    import torch

    a, b = device.put(boxes(64)), device.put(boxes(64))
    function = {
        "overlap": lambda a, b: pointbox.boxes_overlap_bev(a, b),
        "gather": lambda a, b: pointbox.gather_points(a, b),
        "add": lambda a, b: a + b,
    }[name]
    if name == "gather":
        b = torch.arange(32, device=a.device)
    if compiled:
        function = torch.compile(function, fullgraph=True)

    def calls() -> None:
        for _ in range(100):
            function(a, b)

    return Trial(calls)


_CALLS = [
    ("numpy", "NumPy", _numpy, ["cpu"]),
    ("torch", "PyTorch", _torch, ["gpu", "cpu"]),
    ("jax", "JAX, eager", _jax, ["gpu", "cpu"]),
    ("jax_jit", "JAX, under jit", partial(_jax, traced=True), ["gpu", "cpu"]),
    ("tensorflow", "TensorFlow, eager", _tensorflow, ["cpu"]),
    ("tensorflow_graph", "TensorFlow, in a graph", partial(_tensorflow, traced=True), ["cpu"]),
    ("cupy", "CuPy", _cupy, ["gpu"]),
]

CASES = {
    "frameworks": [
        Case(f"call_{name}", f"IoU of 2 x 2 boxes in {title}", partial(_trial, call), devices=where)
        for name, title, call, where in _CALLS
        if find_spec(name.partition("_")[0])
    ]
    + [
        Case(
            f"host_{name}{'_compiled' * compiled}",
            f"100 small calls of {title}{', under torch.compile' * compiled}",
            partial(_hundred_calls, name, compiled),
            devices=["gpu"],
        )
        for name, title in [
            ("overlap", "box overlap"),
            ("gather", "gathering"),
            ("add", "PyTorch's own addition"),
        ]
        for compiled in (False, True)
    ]
}
