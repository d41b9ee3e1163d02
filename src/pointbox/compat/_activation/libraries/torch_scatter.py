"""Supplies ``torch_scatter`` whole. PyTorch Geometric picks its code by whether that imports."""

from ..importing import Hooks, Package, copy_from

HOOKS = Hooks(
    packages=[
        Package(
            "torch_scatter",
            "2.1.2",
            {"torch_scatter": copy_from(".torch_scatter")},
            hidden_from=["torch_geometric.typing"],
        )
    ]
)
