"""Supplies ``torch_scatter`` whole. PyTorch Geometric picks its code by whether that imports."""

from ..importing import Hooks, Package, copy_from

_ALL, _COMPOSITE = copy_from(".torch_scatter"), copy_from("._torch_scatter.ops.composite")

HOOKS = Hooks(
    packages=[
        Package(
            "torch_scatter",
            "2.1.2",
            {
                "torch_scatter": _ALL,
                **{
                    f"torch_scatter.{file}": _ALL
                    for file in ("scatter", "segment_coo", "segment_csr")
                },
                "torch_scatter.composite": _COMPOSITE,
                **{
                    f"torch_scatter.composite.{file}": _COMPOSITE
                    for file in ("logsumexp", "softmax", "std")
                },
                "torch_scatter.testing": copy_from("._torch_scatter.testing"),
                "torch_scatter.utils": copy_from("._torch_scatter.ops.rows", "broadcast"),
            },
            hidden_from=["torch_geometric.typing"],
        )
    ]
)
