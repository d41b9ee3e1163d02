"""The packages that stand in for spconv, and for the one module of cumm that its users import."""

from types import ModuleType

from ..importing import Hooks, Package, call_from, copy_from

_LAYERS = copy_from(".spconv")
_FILES = ("conv", "core", "identity", "modules", "pool", "tables")


def _constants(module: ModuleType) -> None:
    vars(module).update(SPCONV_USE_DIRECT_TABLE=True, ALL_WEIGHT_IS_KRSC=True, FILTER_HWIO=False)


HOOKS = Hooks(
    patches={
        "mmdet3d.models.layers.spconv": call_from("._shared.weight_layouts", "load_either_layout"),
        "mmdet3d.models.middle_encoders.voxel_set_abstraction": call_from(
            "._spconv.shuffling", "shuffle_levels"
        ),
    },
    packages=[
        Package(
            "spconv",
            "2.3.8",  # OpenPCDet reads all but its first two characters as a float
            {
                "spconv.constants": _constants,
                "spconv.core": copy_from(".spconv", "ConvAlgo"),
                "spconv.utils": copy_from("._spconv.voxels", "Point2VoxelCPU3d"),
                "spconv.pytorch": _LAYERS,
                **{f"spconv.pytorch.{name}": _LAYERS for name in _FILES},
                "spconv.pytorch.functional": copy_from(".spconv", "sparse_add"),
                "spconv.pytorch.ops": copy_from(".spconv", "ConvAlgo"),
                "spconv.pytorch.utils": _LAYERS,
            },
            hidden_from=["mmdet3d.models.layers.spconv"],
        ),
        Package("cumm", "0.7.11", {"cumm.tensorview": copy_from("._spconv.voxels", "from_numpy")}),
    ],
)
