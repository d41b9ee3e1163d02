"""The compiled Chamfer distances of completion and pre-training models."""

from ..importing import Hooks, Package, call_from

_FILLING = call_from("._chamfer.extension", "offer_filling")
_SIBLINGS = ("chamfer_2D", "chamfer_3D", "chamfer_5D", "chamfer_6D")

HOOKS = Hooks(
    packages=[
        Package("chamfer", "2.0.0", {"chamfer": call_from("._chamfer.extension", "offer_both")}),
        *(Package(name, "0.0.0", {name: _FILLING}) for name in _SIBLINGS),
    ]
)
