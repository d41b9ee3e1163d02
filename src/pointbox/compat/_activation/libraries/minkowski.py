"""The package that stands in for MinkowskiEngine."""

from ..importing import Hooks, Package, copy_from, several

_PARTS = ("conv", "kernels", "manager", "norm", "ops", "options", "pointwise", "pool", "tensor")
_EVERYTHING = several(*[copy_from(f"._minkowski.{part}") for part in _PARTS])
_UTILS = copy_from("._minkowski.utils")

# Programs import names from the library's files too, each of which also has those that it imports.
_FILES = """
    Broadcast ChannelwiseConvolution Common Convolution CoordinateManager Interpolation
    KernelGenerator Network Nonlinearity Normalization Ops Pooling Pruning SparseTensor Tensor
    TensorField Union
"""

HOOKS = Hooks(
    packages=[
        Package(
            "MinkowskiEngine",
            "0.5.4",
            {
                "MinkowskiEngine": _EVERYTHING,
                **{f"MinkowskiEngine.Minkowski{file}": _EVERYTHING for file in _FILES.split()},
                "MinkowskiEngine.MinkowskiFunctional": copy_from("._minkowski.functional"),
                "MinkowskiEngine.modules.resnet_block": copy_from("._minkowski.blocks"),
                "MinkowskiEngine.utils": _UTILS,
                "MinkowskiEngine.utils.collation": _UTILS,
                "MinkowskiEngine.utils.init": _UTILS,
                "MinkowskiEngine.utils.quantization": _UTILS,
            },
        )
    ]
)
