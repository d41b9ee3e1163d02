"""mmdetection3d loads sparse weights that either library's layers saved, under either."""

import subprocess
import sys

SCRIPT = """
import sys
from pathlib import Path

import torch
import pointbox.compat

folder, libraries = Path(sys.argv[1]), sys.argv[2:]
for library in libraries:
    pointbox.compat.activate(library)
if "spconv" not in libraries:
    sys.modules["spconv"] = None  # as if it were not installed

from mmdet3d.models.layers import make_sparse_convmodule
from mmdet3d.models.layers.sparse_block import SparseSequential
from mmdet3d.models.middle_encoders.sparse_encoder import SparseConvTensor
from mmengine.runner import load_checkpoint


def build(cin):
    options = {"norm_cfg": {"type": "BN1d"}, "order": ("conv", "norm")}
    return SparseSequential(
        make_sparse_convmodule(cin, 3, 3, "near", conv_type="SubMConv3d", **options),
        make_sparse_convmodule(3, 5, 1, "own", conv_type="SubMConv3d", **options),
        make_sparse_convmodule(5, 4, (3, 1, 2), "wide", conv_type="SparseConv3d", **options),
    ).eval()


def run(model, cin):
    torch.manual_seed(0)
    cells = torch.nn.functional.pad(torch.randint(6, (90, 3)).unique(dim=0), (1, 0)).int()
    return model(SparseConvTensor(torch.randn(len(cells), cin), cells, [6, 6, 6], 1)).dense()


# With 3 channels both layouts have one shape. A plain dict has lost the layers' versions.
for cin, kind in ((3, lambda state: state), (2, dict)):
    torch.manual_seed(len(libraries))
    model, path = build(cin), folder / f"{'+'.join(libraries)}.{cin}.pth"
    torch.save({"state_dict": kind(model.state_dict()), "output": run(model, cin)}, path)
    for saved in folder.glob(f"*.{cin}.pth"):
        model = build(cin)
        wanted = load_checkpoint(model, str(saved), strict=True)["output"]
        torch.testing.assert_close(run(model, cin), wanted)
        print("loaded", saved.name)
"""


def test_either_layout_loads_under_either_set_of_layers(tmp_path):
    for libraries in (["mmcv"], ["spconv", "mmcv"], ["mmcv"]):
        command = [sys.executable, "-c", SCRIPT, tmp_path, *libraries]
        loaded = subprocess.check_output(command, text=True)
    assert "loaded spconv+mmcv.3.pth" in loaded
