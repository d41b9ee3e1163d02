"""Pointcept's ``pointops``, and the two libraries named ``pointops_cuda``."""

from ..importing import Hooks, Package, copy_from, several

_COMPILED = several(
    copy_from("._pointops.extension.stacked"), copy_from("._pointops.extension.pointcept")
)

HOOKS = Hooks(
    packages=[
        Package(
            "pointops", "1.0", {"pointops": copy_from("._pointops.ops"), "pointops._C": _COMPILED}
        ),
        Package(
            "pointops_cuda", "1.0", {"pointops_cuda": copy_from("._pointops.extension.either")}
        ),
    ],
    extensions={"pointops._C": _COMPILED},
)
