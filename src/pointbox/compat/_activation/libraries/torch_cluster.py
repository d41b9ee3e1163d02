"""torch_cluster's geometric functions."""

from ..importing import Hooks, Package, copy_from, refusing, several

_OPS = "._torch_cluster.ops"
# Older releases of PyTorch Geometric import these wherever they find the package.
_GRAPHS = refusing(
    "which is not geometry. Install torch_cluster for it",
    *("graclus_cluster", "neighbor_sampler", "random_walk"),
)

HOOKS = Hooks(
    packages=[
        Package(
            "torch_cluster",
            "1.6.3",
            {
                "torch_cluster": several(copy_from(_OPS), _GRAPHS),
                "torch_cluster.fps": copy_from(_OPS, "fps"),
                "torch_cluster.grid": copy_from(_OPS, "grid_cluster"),
                "torch_cluster.knn": copy_from(_OPS, "knn", "knn_graph"),
                "torch_cluster.nearest": copy_from(_OPS, "nearest"),
                "torch_cluster.radius": copy_from(_OPS, "radius", "radius_graph"),
                "torch_cluster.testing": copy_from("._torch_cluster.testing"),
            },
        )
    ]
)
