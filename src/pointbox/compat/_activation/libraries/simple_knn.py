"""Gaussian splatting's ``simple_knn``."""

from ..importing import Hooks, Package, copy_from

_COMPILED = {"simple_knn._C": copy_from("._simple_knn.extension", "distCUDA2")}

HOOKS = Hooks(packages=[Package("simple_knn", "0.0.0", _COMPILED)], extensions=_COMPILED)
