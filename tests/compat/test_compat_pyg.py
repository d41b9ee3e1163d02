"""When the PyG drop-in takes an operator over. tests_clients runs the real PyG on it."""

import pytest
from backends import require

require("torch")

COMPILED = """
import torch

library = torch.library.Library("pyg", "FRAGMENT")
library.define("nearest(Tensor x, Tensor y, Tensor? ptr_x=None, Tensor? ptr_y=None) -> Tensor")
library.impl("nearest", lambda *given: torch.tensor([77]), "CompositeExplicitAutograd")
WITH_NEAREST, WITH_KNN = True, False
"""
PROGRAM = """
import torch, torch_geometric.typing as flags

x, y = torch.tensor([4.0]), torch.tensor([0.0, 5.0])
print(flags.WITH_KNN, torch.ops.pyg.knn(y, x).tolist(), torch.ops.pyg.nearest(x, y).tolist())
"""


@pytest.mark.parametrize(("options", "nearest"), [((), 77), (("--compat", "pyg"), 1)])
def test_a_compiled_operator_is_replaced_only_by_name(write, python, options, nearest):
    write("torch_geometric/__init__.py")
    write("torch_geometric/typing.py", COMPILED)
    write("program.py", PROGRAM)
    printed = python("-m", "pointbox", "run", *options, "program.py")
    assert printed == f"True [[0], [1]] [{nearest}]"
