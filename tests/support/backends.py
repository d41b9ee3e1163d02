"""The back ends that the operator tests run on. A new one is an entry in `BACKENDS`."""

import contextlib
import importlib.util
import inspect
import os
import warnings
from functools import partial
from unittest import mock

import numpy as np
import pytest
from quick_interpreter import quick_interpreter

import pointbox
from pointbox._core.operator import Operator

TRAITS = {
    "large": "fast enough for many calls, and for more than 100 samples, 150 boxes or 3,000 points",
    "tuned": "runs kernels rather than the portable code",
    "float64": "has float64 and int64 arrays",
    "sized": "knows every size at the time of the call",
    "views": "has strided, expanded and misaligned arrays",
    "numpy": "takes NumPy arrays, which may also be read-only, reversed or byte-swapped",
    "torch": "takes PyTorch tensors",
}
"""What a test may ask of its back end, with ``@pytest.mark.needs(...)``."""

TRIMMED = {"nms3d", "nms3d_normal", "voxelize", "hard_voxelize", "radius_pairs", "circle_nms"}
TRIMMED |= {"fuse_boxes"}
"""The functions whose results' lengths depend on the data."""

KEEP_INTEGERS = {"gather_points", "scatter_points", "roiaware_pool3d"}
"""The functions whose results may be integers of their features' type."""


def require(module):
    """Import a module, or skip the test without it. In CI a missing module is a failure."""
    if os.environ.get("CI") == "true":
        return importlib.import_module(module)
    return pytest.importorskip(module, reason=f"{module} is not installed")


def has_gpu():
    return bool(importlib.util.find_spec("torch")) and require("torch").cuda.is_available()


class Backend:
    """Has pointbox's functions as methods that take and give NumPy arrays.

    Each call moves its NumPy arguments into the framework, and passes the rest as they are. It
    checks that the inputs stay unchanged, and the results' array type, device and index type.
    """

    index = "int64"
    widens_integers = True  # to float64, where float32 would round them

    def __init__(self, traits, mode="auto"):
        self.traits, self.mode = {"sized", *traits.split()}, mode
        assert self.traits <= TRAITS.keys()

    def prepare(self):
        """Import the framework, or skip the test."""

    def array(self, values, dtype=None):
        """A copy of a NumPy array in the framework, optionally in the type of that name."""
        raise NotImplementedError

    def numpy(self, array):
        """One of the framework's arrays in NumPy, with bfloat16 widened to float32."""
        raise NotImplementedError

    def owns(self, value):
        """Whether a value is an array of this framework, on this device."""
        raise NotImplementedError

    def dtype(self, array):
        return str(array.dtype)

    def expand(self, array, shape):
        """A view with strides of 0. Only back ends with the trait "views" need it."""
        raise NotImplementedError

    @contextlib.contextmanager
    def context(self):
        with (
            pointbox.backend(self.mode),
            mock.patch.object(Operator, "kernel", _kernel_on_dirty_memory),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("error", RuntimeWarning)
            yield

    def call(self, name, *arguments, **options):
        """Call a public function, and leave its results in the framework."""
        arguments = [self._take(value) for value in arguments]
        options = {key: self._take(value) for key, value in options.items()}
        inputs = [value for value in (*arguments, *options.values()) if self.owns(value)]
        before = [self.numpy(array).tobytes() for array in inputs]
        with self.context():
            result = self.apply(getattr(pointbox, name), arguments, options)
        unchanged = before == [self.numpy(array).tobytes() for array in inputs]
        assert unchanged, f"{name} changed an input"
        for array in fields(result):
            assert self.owns(array), f"{name} gave a {type(array)} that is not where its inputs are"
            index = "int32" if array is getattr(result, "cells", None) else self.index
            given = {self.dtype(each) for each in inputs[:2]} if name in KEEP_INTEGERS else ()
            assert "int" not in self.dtype(array) or self.dtype(array) in (index, *given)
        return result

    def apply(self, function, arguments, options):
        return function(*arguments, **options)

    def bind(self, function, arguments, options):
        """A call as a function of its arrays alone, for a tracer, and those arrays."""
        given = inspect.signature(function).bind(*arguments, **options).arguments
        arrays = {name: value for name, value in given.items() if self.owns(value)}

        def bound(*tracers):
            return function(**given | dict(zip(arrays, tracers, strict=True)))

        return bound, [*arrays.values()]

    def _take(self, value):
        return self.array(value) if type(value) is np.ndarray and not self.owns(value) else value

    def _call_for_numpy(self, name, *arguments, **options):
        result = self.call(name, *arguments, **options)
        arrays = [self.numpy(array) for array in fields(result)]
        return type(result)(*arrays) if isinstance(result, tuple) else arrays[0]

    def __getattr__(self, name):
        if name not in pointbox.__all__:
            raise AttributeError(name)
        return partial(self._call_for_numpy, name)


def fields(result):
    """The arrays of a result, whether it is one or a named tuple."""
    return result if isinstance(result, tuple) else (result,)


def _kernel_on_dirty_memory(operator, backend, lookup=Operator.kernel):
    """Fresh memory is mostly zero, which would hide a kernel that leaves results unwritten."""
    kernel = lookup(operator, backend)

    def run(*values):
        for result in values[len(inspect.signature(operator.results).parameters) :]:
            result[...] = 77
        kernel(*values)

    return run


class NumPy(Backend):
    def array(self, values, dtype=None):
        if dtype == "bfloat16":
            dtype = pytest.importorskip("ml_dtypes", reason="NumPy needs it for bfloat16").bfloat16
        return np.array(values, dtype, order="C")

    def numpy(self, array):
        return np.asarray(array, np.float32 if array.dtype.name == "bfloat16" else None)

    def owns(self, value):
        return isinstance(value, np.ndarray | np.generic)

    def expand(self, array, shape):
        return np.broadcast_to(array, shape)


class Torch(Backend):
    def __init__(self, traits, mode="auto", device="cpu"):
        super().__init__(f"torch float64 views {traits}", mode)
        self.device = device

    def prepare(self):
        self.torch = require("torch")
        self.torch.set_num_threads(1)  # the tensors are small, and tests may run side by side

    def array(self, values, dtype=None):
        tensor = self.torch.from_numpy(np.array(values, order="C"))
        return tensor.to(self.device, dtype and getattr(self.torch, dtype))

    def numpy(self, array):
        return (array.float() if array.dtype == self.torch.bfloat16 else array).numpy(force=True)

    def owns(self, value):
        return isinstance(value, self.torch.Tensor) and value.device.type == self.device

    def dtype(self, array):
        return str(array.dtype).removeprefix("torch.")

    def expand(self, array, shape):
        return array.expand(shape)


class Interpreter(Torch):
    """The GPU kernels on CPU tensors, in Triton's interpreter, which conftest.py switches on."""

    def prepare(self):
        super().prepare()
        require("triton")

    @contextlib.contextmanager
    def context(self):
        with (
            super().context(),
            mock.patch("pointbox._frameworks.torch.execution.backend_of", return_value="gpu"),
            mock.patch("pointbox.nn._prepared._PREPARED", {}),
            np.errstate(all="ignore"),  # the interpreter computes with NumPy
            quick_interpreter(),
        ):
            yield


class Jax(Backend):
    """With the trait "float64", in JAX's 64-bit mode."""

    def __init__(self, traits, platform="cpu", traced=False):
        super().__init__(traits)
        self.platform, self.traced, self.x64 = platform, traced, "float64" in self.traits
        self.index = "int64" if self.x64 else "int32"

    def prepare(self):
        self.jax = require("jax")
        home = self.jax if hasattr(self.jax, "enable_x64") else self.jax.experimental
        self.enable_x64 = home.enable_x64
        self.device = self.jax.devices("cpu")[0]
        if self.platform != "cpu":
            self.device = self.jax.devices()[0]
            if self.device.platform == "cpu":
                pytest.skip("JAX finds no GPU")

    def array(self, values, dtype=None):
        with self.enable_x64(self.x64):
            return self.jax.device_put(np.array(values, dtype, order="C"), self.device)

    def numpy(self, array):
        return np.asarray(array).astype(np.float32 if array.dtype == "bfloat16" else array.dtype)

    def owns(self, value):
        return isinstance(value, self.jax.Array) and value.devices() == {self.device}

    @contextlib.contextmanager
    def context(self):
        with super().context(), self.enable_x64(self.x64):
            yield

    def apply(self, function, arguments, options):
        if self.traced and function.__name__ not in TRIMMED:
            function, arrays = self.bind(function, arguments, options)
            return self.jax.block_until_ready(self.jax.jit(function, keep_unused=True)(*arrays))
        return self.jax.block_until_ready(function(*arguments, **options))


class TensorFlow(Backend):
    """If `traced`, in a ``tf.function`` that knows no size but that of a last axis."""

    def __init__(self, traits, traced=False, device="CPU"):
        super().__init__(f"float64 {traits}")
        self.traced, self.device = traced, device
        if traced:
            self.traits.remove("sized")

    def prepare(self):
        self.tf = require("tensorflow")
        if not self.tf.config.list_physical_devices(self.device):
            pytest.skip("TensorFlow finds no GPU")

    def array(self, values, dtype=None):
        with self.tf.device(self.device):
            return self.tf.identity(self.tf.constant(np.array(values, dtype)))

    @contextlib.contextmanager
    def context(self):
        with super().context(), self.tf.device(self.device):
            yield

    def numpy(self, array):
        return np.asarray(array.numpy(), np.float32 if self.dtype(array) == "bfloat16" else None)

    def owns(self, value):
        return isinstance(value, self.tf.Tensor)

    def dtype(self, array):
        return array.dtype.name

    def apply(self, function, arguments, options):
        if not self.traced:
            return function(*arguments, **options)
        function, arrays = self.bind(function, arguments, options)
        shapes = [[None] * (array.ndim - 1) + [*array.shape[-1:]] for array in arrays]
        signature = [*map(self.tf.TensorSpec, shapes, [array.dtype for array in arrays])]
        return self.tf.function(function, signature, autograph=False)(*arrays)


class CuPy(Backend):
    def prepare(self):
        self.cupy = pytest.importorskip("cupy", reason="CuPy is not installed")

    def array(self, values, dtype=None):
        return self.cupy.array(NumPy.array(self, values, dtype))

    def numpy(self, array):
        return NumPy.numpy(self, array.get())

    def owns(self, value):
        return isinstance(value, self.cupy.ndarray)

    def expand(self, array, shape):
        return self.cupy.broadcast_to(array, shape)


BACKENDS = {
    "numpy": NumPy("numpy float64 views large tuned"),
    "numpy-portable": NumPy("numpy float64 views large", "portable"),
    "torch": Torch("large tuned"),
    "torch-portable": Torch("large", "portable"),
    "jax": Jax("tuned"),
    "jax-jit": Jax("float64 tuned", traced=True),
    "tensorflow": TensorFlow("tuned"),
    "tensorflow-graph": TensorFlow("tuned", traced=True),
}
if has_gpu():
    BACKENDS["cuda"] = Torch("large tuned", device="cuda")
    BACKENDS["cuda-portable"] = Torch("large", "portable", device="cuda")
    BACKENDS["cuda-jax"] = Jax("large tuned", "gpu")
    BACKENDS["cuda-jax-jit"] = Jax("float64 tuned", "gpu", traced=True)
    BACKENDS["cuda-tensorflow"] = TensorFlow("tuned", device="GPU")
    BACKENDS["cuda-cupy"] = CuPy("float64 views large tuned")
else:
    BACKENDS["interpreter"] = Interpreter("tuned")

ADAPTERS = BACKENDS.keys() - {"numpy", "numpy-portable", "interpreter", "cuda", "cuda-portable"}
"""Those that reach the same kernels through another framework."""
