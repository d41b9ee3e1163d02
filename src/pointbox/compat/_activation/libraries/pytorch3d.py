"""pytorch3d's point operators. Where its Python files are installed, only ``_C`` is served."""

from ..importing import Hooks, Package, copy_from, refusing, several

_REMEDY = "Its Python files install with no compiler if PYTORCH3D_NO_EXTENSION=1 is set"
_ABSENT = f"and pytorch3d is not installed. {_REMEDY}"
_OPS, _COMPILED = "._pytorch3d.ops", copy_from("._pytorch3d.extension")
_CHAMFER = copy_from("._pytorch3d.loss", "chamfer_distance")
_CLOUDS = copy_from("._pytorch3d.structures", "Pointclouds")

HOOKS = Hooks(
    packages=[
        Package(
            "pytorch3d",
            "0.7.8",
            {
                "pytorch3d._C": _COMPILED,
                "pytorch3d.loss": _CHAMFER,
                "pytorch3d.loss.chamfer": _CHAMFER,
                # Models import these for scores against meshes, which training does not compute.
                "pytorch3d.loss.point_mesh_distance": refusing(
                    _ABSENT, "point_face_distance", "point_mesh_face_distance"
                ),
                "pytorch3d.ops": copy_from(_OPS),
                "pytorch3d.ops.ball_query": copy_from(_OPS, "ball_query"),
                "pytorch3d.ops.knn": copy_from(_OPS, "knn_gather", "knn_points", "_KNN"),
                "pytorch3d.ops.sample_farthest_points": copy_from(_OPS, "sample_farthest_points"),
                "pytorch3d.ops.utils": copy_from(_OPS, "masked_gather"),
                "pytorch3d.structures": several(_CLOUDS, refusing(_ABSENT, "Meshes")),
                "pytorch3d.structures.pointclouds": _CLOUDS,
            },
            partial=True,
        )
    ],
    extensions={"pytorch3d._C": _COMPILED},
    remedy="build pytorch3d with its kernels",
)
