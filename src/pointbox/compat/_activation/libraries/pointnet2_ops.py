"""PointNet++'s operators, under the names that models build them with."""

from ..importing import Hooks, Package, copy_from, several

_COMPILED = copy_from("._pointnet2_ops.extension")
_FILLING = copy_from("._shared.pointnet_buffers")

HOOKS = Hooks(
    packages=[
        Package(
            "pointnet2_ops",
            "3.0.0",
            {
                "pointnet2_ops._ext": _COMPILED,
                "pointnet2_ops.pointnet2_modules": copy_from("._pointnet2_ops.layers"),
                "pointnet2_ops.pointnet2_utils": several(
                    copy_from("._pointnet2_ops.ops"),
                    copy_from("._pointnet2_ops.layers", "GroupAll", "QueryAndGroup"),
                ),
            },
        ),
        Package("pointnet2", "0.0.0", {"pointnet2._ext": _COMPILED}, partial=True),
        Package("pointnet2_batch_cuda", "0.0.0", {"pointnet2_batch_cuda": _FILLING}),
        Package("pointnet2_cuda", "0.0.0", {"pointnet2_cuda": _FILLING}),
    ],
    extensions={"pointnet2_ops._ext": _COMPILED, "pointnet2._ext": _COMPILED},
)
