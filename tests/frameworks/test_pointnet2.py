"""The PointNet++ example runs, and its layers learn."""

import runpy
from pathlib import Path

from backends import require

POINTNET2 = Path(__file__).parents[2] / "examples/pointnet2.py"


def test_pointnet2_learns(capsys):
    require("torch").set_num_threads(1)
    names = runpy.run_path(str(POINTNET2), run_name="__main__")
    loss = float(capsys.readouterr().out.split()[-1])
    assert loss < 0.4  # from a point's own feature alone, about 0.6 is the best there is
    assert all(weights.grad.any() for weights in names["down"].parameters())
