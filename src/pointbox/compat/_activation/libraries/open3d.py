"""Where the drop-in enters Open3D."""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from ... import open3d as drop_in
from ..importing import Hook, Hooks, missing
from ..yielding import keeps_compiled

_IOUS = [name for name in drop_in.__all__ if name.startswith("iou_")]
_OPS = [name for name in drop_in.__all__ if name not in _IOUS]

# Open3D's package for a framework: that framework, and its key in Open3D's build configuration.
_PACKAGES = {
    "open3d.ml.torch": ("torch", "Pytorch_VERSION"),
    "open3d.ml.tf": ("tensorflow", "Tensorflow_VERSION"),
}


def _ops(framework: str) -> dict[str, Any]:
    source = import_module(f"{drop_in.__name__}.tf") if framework == "tf" else drop_in
    return {name: getattr(source, name) for name in _OPS}


def _patch_contrib(open3d: ModuleType) -> None:
    # `import open3d` enters a compiled module under this name, so it is never imported itself.
    # A program's empty stand-in for Open3D has none.
    if contrib := sys.modules.get("open3d.ml.contrib"):
        vars(contrib).update({name: getattr(drop_in, name) for name in _IOUS})


def _yields(framework: str) -> bool:
    """Whether Open3D has GPU kernels that load, and pointbox's cannot run."""
    built = sys.modules["open3d"]._build_config.get("BUILD_CUDA_MODULE")
    return bool(built) and not _mismatch(f"open3d.ml.{framework}") and keeps_compiled()


def _patch_ops(framework: str, module: ModuleType) -> None:
    if _yields(framework):
        return
    if mismatch := _mismatch(f"open3d.ml.{framework}"):
        for name, value in vars(module).items():
            if isinstance(value, FunctionType):
                setattr(module, name, missing(f"open3d.ml.{framework}.ops.{name}", mismatch))
    vars(module).update(_ops(framework))


def _patch_wrappers(framework: str, module: ModuleType) -> None:
    """These may neither import nor call the operators unless Open3D counts a CUDA device."""
    if _yields(framework):
        return
    cuda = SimpleNamespace(device_count=lambda: 1)
    vars(module).update(_ops(framework), open3d=SimpleNamespace(core=SimpleNamespace(cuda=cuda)))


def _mismatch(package: str) -> str | None:
    """Why Open3D's library for a framework cannot load: it is tied to one minor version."""
    framework, key = _PACKAGES[package]
    built, installed = (
        sys.modules["open3d"]._build_config[key],
        import_module(framework).__version__,
    )
    if built and built.split(".")[:2] != installed.split(".")[:2]:
        return f"and Open3D's own was built for {framework} {built}, not {installed}"
    return None


class _WithoutLibrary(Loader):
    """Runs in place of a package's ``__init__``, which would refuse the framework's version."""

    def exec_module(self, module: ModuleType) -> None:
        package = module.__name__

        def look_up(name: str) -> ModuleType:
            if find_spec(f"{package}.{name}") is None:
                raise AttributeError(f"module {package!r} has no attribute {name!r}")
            return import_module(f"{package}.{name}")

        vars(module).update(__getattr__=look_up, contrib=sys.modules["open3d.ml.contrib"])
        if package == "open3d.ml.tf":
            library = sys.modules[f"{package}.python.ops.lib"] = ModuleType("lib")
            vars(library)["_lib"] = None


class _Hooks(Hooks):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in _PACKAGES and _mismatch(name) and (spec := PathFinder.find_spec(name, path)):
            spec.loader = _WithoutLibrary()
            return spec
        return super().find_spec(name, path, target)


_WRAPPERS: dict[str, Hook] = {
    f"{root}.{framework}.utils.{module}": partial(_patch_wrappers, framework)
    for root in ("open3d._ml3d", "ml3d")  # Open3D-ML as bundled, and from OPEN3D_ML_ROOT
    for framework in ("torch", "tf")
    for module in ("pointnet.pointnet2_utils", "roipool3d.roipool3d_utils")
}

HOOKS = _Hooks(
    patches={
        "open3d": _patch_contrib,
        "open3d.ml.torch.python.ops": partial(_patch_ops, "torch"),
        "open3d.ml.tf.python.ops.ops": partial(_patch_ops, "tf"),
        **_WRAPPERS,
    }
)
