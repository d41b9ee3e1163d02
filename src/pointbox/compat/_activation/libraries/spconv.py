"""The packages that stand in for spconv, and for the one module of cumm that its users import."""

from importlib import import_module
from types import ModuleType
from typing import Any

from ..importing import Hooks, Package, call_from, copy_from

_LAYERS = copy_from(".spconv")
_FILES = ("conv", "core", "identity", "modules", "pool", "tables")
_FIRST_FILES = ("conv", "identity", "modules", "pool", "tables")
_OPS = copy_from("._spconv.layer", "ConvAlgo", "get_conv_output_size", "get_deconv_output_size")
_GENERATORS = ("Point2VoxelCPU3d", "VoxelGenerator", "VoxelGeneratorV2")


def _first_version(module: ModuleType) -> None:
    """spconv 1's names, which import PyTorch only when one is used."""
    submodule = module.__getattr__

    def look_up(name: str) -> Any:
        if name[0].isupper() or name == "__all__":
            layers = import_module("pointbox.compat._spconv.version1")
            if name in ("__all__", *layers.__all__):
                return getattr(layers, name)
        return submodule(name)

    vars(module)["__getattr__"] = look_up


def _constants(module: ModuleType) -> None:
    vars(module).update(SPCONV_USE_DIRECT_TABLE=True, ALL_WEIGHT_IS_KRSC=True, FILTER_HWIO=False)


HOOKS = Hooks(
    patches={
        "mmdet3d.models.layers.spconv": call_from("._shared.weight_layouts", "load_either_layout"),
    },
    packages=[
        Package(
            "spconv",
            "2.3.8",  # OpenPCDet reads all but its first two characters as a float
            {
                "spconv": _first_version,
                **{f"spconv.{name}": _first_version for name in _FIRST_FILES},
                "spconv.ops": _OPS,
                "spconv.constants": _constants,
                "spconv.core": copy_from(".spconv", "ConvAlgo"),
                "spconv.utils": copy_from("._spconv.voxels", *_GENERATORS),
                "spconv.pytorch": _LAYERS,
                **{f"spconv.pytorch.{name}": _LAYERS for name in _FILES},
                "spconv.pytorch.functional": copy_from(
                    "._spconv.tensor", "sparse_add", "sparse_add_hash_based"
                ),
                "spconv.pytorch.ops": _OPS,
                "spconv.pytorch.utils": _LAYERS,
            },
            hidden_from=["mmdet3d.models.layers.spconv"],
        ),
        Package("cumm", "0.7.11", {"cumm.tensorview": copy_from("._spconv.voxels", "from_numpy")}),
    ],
)
