"""FlexGEMM's convolutions and grid sampling."""

from ..importing import Hooks, Package, copy_from

_OPS = "._flex_gemm.ops"

HOOKS = Hooks(
    packages=[
        Package(
            "flex_gemm",
            "1.0.0",
            {
                "flex_gemm.ops.grid_sample": copy_from(_OPS, "grid_sample_3d", "set_hashmap_ratio"),
                "flex_gemm.ops.spconv": copy_from(_OPS),
            },
        )
    ]
)
