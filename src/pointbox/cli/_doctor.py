"""Check the installation.

Prints the versions, each framework's devices, the back end that each gets and why, and checks a few
known answers on it. The exit status is 1 if any check fails. A first run compiles kernels.
"""

import argparse
import os
import platform
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from importlib import import_module, metadata
from importlib.util import find_spec
from multiprocessing import get_context
from typing import Any, NamedTuple

import numpy as np

import pointbox

from .._core.dispatch import framework_of
from .._core.operator import Array
from ._errors import UserError


class _Place(NamedTuple):
    """A device of one framework."""

    name: str
    put: Callable[[Array], Array]
    get: Callable[[Array], Array] = np.asarray


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--framework", choices=_PLACES, action="append", help="check only this one; may be repeated"
    )


def run(arguments: argparse.Namespace) -> None:
    print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}")
    print(", ".join(map(_version, ("pointbox", "numba", "array-api-compat", "triton"))), flush=True)
    failed = []
    for module in dict.fromkeys(arguments.framework or _PLACES):
        if find_spec(module) is None:
            print(f"\n{module}: not installed", flush=True)
            passed = not arguments.framework
        else:
            passed = _examine_apart(module)
        if not passed:
            failed.append(module)
    if failed:
        raise UserError(f"the check failed for {', '.join(failed)}.")
    print("\nAll checks passed.")


def _version(package: str) -> str:
    try:
        return f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return f"{package} not installed"


def _examine_apart(module: str) -> bool:
    """Use a process of its own: frameworks hold on to a GPU's memory, and a broken one crashes."""
    with ProcessPoolExecutor(1, get_context("spawn"), _quiet_frameworks) as pool:
        try:
            return pool.submit(_examine, module).result()
        except BrokenProcessPool:
            print(f"\n{module}: FAILED, its process crashed", flush=True)
            return False


def _quiet_frameworks() -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def _examine(module: str) -> bool:
    """Report on each device of a framework. Gives whether all passed."""
    try:
        print(f"\n{module} {import_module(module).__version__}", flush=True)
        places = list(_PLACES[module]())
    except Exception as error:
        print(f"\n{module}: FAILED to start, {error!r}", flush=True)
        return False
    if not places:
        print("  finds no device", flush=True)
    verdicts = [_examine_place(place) for place in places]
    return all(verdicts)


def _examine_place(place: _Place) -> bool:
    print(f"  {place.name}")
    try:
        print(f"    back end: {_back_end(place.put(np.zeros(1, np.float32)))}", flush=True)
        wrong = _wrong_answers(place)
        fault = f"wrong answer from {', '.join(wrong)}" if wrong else ""
    except Exception as error:
        fault = repr(error)
    print(f"    self-check: {f'FAILED, {fault}' if fault else 'passed'}", flush=True)
    return not fault


def _back_end(array: Array) -> str:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        kernels = framework_of(array).backend_of(array)
    if kernels == "cpu":
        return f"Numba kernels, as on every CPU (threads: {pointbox.get_num_threads()})"
    if kernels == "gpu":
        return "Triton kernels, because PyTorch and Triton both work on this GPU"
    causes = [str(each.message) for each in caught if each.category is RuntimeWarning]
    return f"portable code. {causes[0] if causes else 'This device has no working kernels.'}"


def _wrong_answers(place: _Place) -> list[str]:
    """The operators that miss an answer worked out on paper."""
    points, boxes, scores = (
        place.put(np.array(values, np.float32))
        for values in (
            [[0, 0, 0], [1.5, 0, 0], [10, 0, 0], [4, 0, 0]],
            [[0, 0, 0, 4, 2, 2, 0], [0, 0, 0, 4, 2, 2, np.pi / 2], [9, 0, 0, 4, 2, 2, 0]],
            [0.5, 0.9, 0.7],
        )
    )
    answers = {
        "furthest_point_sample": (pointbox.furthest_point_sample(points, 3), [0, 2, 3]),
        "boxes_iou3d": (pointbox.boxes_iou3d(boxes, boxes)[0], [1, 1 / 3, 0]),
        "nms3d": (pointbox.nms3d(boxes, scores, 0.3), [1, 2]),
        "voxelize": (pointbox.voxelize(points, 4).voxel, [0, 0, 1, 2]),
        "roipoint_pool3d": (
            pointbox.roipoint_pool3d(points, None, boxes, 2).pooled[..., 0],
            [[0, 1.5], [0, 0], [10, 10]],
        ),
    }
    return [name for name, (got, wanted) in answers.items() if not _close(place.get(got), wanted)]


def _close(got: Array, wanted: Array) -> bool:
    return bool(got.shape == np.shape(wanted) and np.allclose(got, wanted, rtol=0, atol=1e-5))


def _numpy_places() -> Iterator[_Place]:
    yield _Place("cpu", np.asarray)


def _torch_places() -> Iterator[_Place]:
    import torch

    devices = [torch.device("cpu")]
    kind = _accelerator(torch)
    module = getattr(torch, kind)
    if module.is_available():
        devices += [torch.device(kind, number) for number in range(module.device_count())]
    for device in devices:
        model = f" ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else ""
        put = partial(torch.tensor, device=device)
        yield _Place(f"{device}{model}", put, partial(torch.Tensor.numpy, force=True))


def _accelerator(torch: Any) -> str:
    """The kind of device that PyTorch is for. CUDA stands in where it has none or cannot say."""
    try:
        return str(torch.accelerator.current_accelerator().type)
    except (AttributeError, RuntimeError):
        return "cuda"


def _jax_places() -> Iterator[_Place]:
    import jax

    for device in dict.fromkeys([*jax.local_devices(backend="cpu"), *jax.local_devices()]):
        model = "" if device.platform == "cpu" else f" ({device.device_kind})"
        yield _Place(f"{device}{model}", partial(jax.device_put, device=device))


def _tensorflow_places() -> Iterator[_Place]:
    import tensorflow as tf

    for device in tf.config.list_logical_devices():
        put = partial(_put_within, partial(tf.device, device.name), tf.identity)
        yield _Place(device.name, put)


def _cupy_places() -> Iterator[_Place]:
    import cupy

    for number in range(cupy.cuda.runtime.getDeviceCount() if cupy.cuda.is_available() else 0):
        model = cupy.cuda.runtime.getDeviceProperties(number)["name"].decode()
        put = partial(_put_within, partial(cupy.cuda.Device, number), cupy.array)
        yield _Place(f"cuda:{number} ({model})", put, cupy.asnumpy)


def _put_within(device: Callable[[], Any], put: Callable[[Array], Array], values: Array) -> Array:
    with device():
        return put(values)


_PLACES = {
    "numpy": _numpy_places,
    "torch": _torch_places,
    "jax": _jax_places,
    "tensorflow": _tensorflow_places,
    "cupy": _cupy_places,
}
