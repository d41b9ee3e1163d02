"""``knn_cuda``, and GraspNet's ``knn_pytorch``."""

from importlib import import_module
from types import ModuleType

from ..importing import Hooks, Package, copy_from


def _graspnet(module: ModuleType) -> None:
    vars(module)["knn"] = import_module("pointbox.compat._knn_cuda.ops").fill_from_one


HOOKS = Hooks(
    packages=[
        Package("knn_cuda", "0.2", {"knn_cuda": copy_from("._knn_cuda.ops", "KNN", "knn")}),
        Package("knn_pytorch", "0.1", {"knn_pytorch.knn_pytorch": _graspnet}),
    ]
)
