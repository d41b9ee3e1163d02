"""Where the drop-in enters PyTorch Geometric: the module that notes what pyg-lib offers.

pyg-lib itself is not supplied, since PyG would then ask it for graph sampling and much else.
"""

from importlib import import_module
from types import ModuleType

from ..importing import Hooks
from ..yielding import keeps_compiled


def _offer(module: ModuleType) -> None:
    operators = import_module("pointbox.compat._pyg.operators")
    for name in operators.SCHEMAS:
        flag = f"WITH_{name.upper()}"
        compiled = getattr(module, flag, False)
        if not compiled or (HOOKS.named and not keeps_compiled()):
            operators.register(name)
            setattr(module, flag, True)


HOOKS = Hooks(patches={"torch_geometric.typing": _offer})
