"""The sparse layers beside spconv's CPU wheel."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks import backbones
from benchmarks.grids import model_input
from pointbox.compat import spconv as ours


@pytest.fixture
def real(monkeypatch):
    """spconv, whose CPU build is right on one thread only, and asks for a stream going backward."""
    import spconv.pytorch

    assert spconv.pytorch.SubMConv3d is not ours.SubMConv3d
    monkeypatch.setattr("spconv.pytorch.ops.get_current_stream", lambda: 0)
    # Once imported, mmdetection3d makes spconv take other state dicts for mmcv's.
    loader = torch.nn.Module._load_from_state_dict
    monkeypatch.setattr(spconv.pytorch.SparseModule, "_load_from_state_dict", loader)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield spconv.pytorch
    torch.set_num_threads(threads)


def every_layer(spconv, channels):
    return spconv.SparseSequential(
        spconv.SubMConv3d(channels, 8, (1, 3, 5), dilation=(1, 2, 1), indice_key="near"),
        spconv.SubMConv3d(8, 12, 1, padding=1),
        spconv.SparseConv3d(12, 8, (2, 3, 2), 2, (0, 1, 1), indice_key="down"),
        spconv.SparseInverseConv3d(8, 6, (2, 3, 2), "down"),
        torch.nn.Softplus(),  # spconv's pool starts at 0 on a CPU
        spconv.SparseMaxPool3d(3, 2, 1),
        spconv.SparseConv3d(6, 9, 1, 2),
        spconv.SparseConv3d(9, 5, 1),
        spconv.SparseConvTranspose3d(5, 4, 3, 2, 1),
    )


def sorted_rows(x):
    order = np.lexsort(x.indices.numpy().T[::-1])
    return x.features[order], x.indices[order], x.spatial_shape


@pytest.mark.usefixtures("scans")
@pytest.mark.parametrize(
    ("build", "source"), [(backbones.second, 0), (backbones.centerpoint, 1), (every_layer, 0)]
)
def test_state_dicts_go_both_ways_and_give_spconvs_outputs_and_gradients(real, build, source):
    features, cells, *grid = model_input("second", 1)
    models = [build(spconv, features.shape[1]) for spconv in (real, ours)]
    for weights in models[source].parameters():
        weights.data *= 1 + torch.rand_like(weights) / 10
    models[1 - source].load_state_dict(models[source].state_dict())
    answers = []
    for spconv, model in zip((real, ours), models, strict=True):
        model.train(build is every_layer)  # spconv's CPU build refuses a bias in evaluation
        out = model(spconv.SparseConvTensor(torch.tensor(features), torch.tensor(cells), *grid))
        gradients = torch.autograd.grad(out.features.square().sum(), [*model.parameters()])
        answers.append((*sorted_rows(out), gradients))
    (wanted, *geometry, gradients), (got, *our_geometry, our_gradients) = answers
    torch.testing.assert_close(our_geometry, geometry)
    assert (got - wanted).norm() < 1e-5 * wanted.norm()
    for gradient, theirs in zip(our_gradients, gradients, strict=True):
        assert (gradient - theirs).norm() < 1e-3 * theirs.norm()


@pytest.mark.usefixtures("scans")
def test_the_toolboxes_residual_blocks_are_recognised_and_agree(tmp_path):
    with tarfile.open(Path(os.environ["POINTBOX_DATA"], "openpcdet.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    (tmp_path / "openpcdet/torchvision.py").touch()  # only images need it
    script = """
from importlib import import_module
import torch
import pointbox.compat
for library in ("spconv", "mmcv", "openpcdet"):
    pointbox.compat.activate(library)
import spconv.pytorch as spconv
from mmdet3d.models.layers import SparseBasicBlock
from pointbox.compat._spconv.fusion import run_residual
blocks = [SparseBasicBlock(4, 4, conv_cfg={"type": "SubMConv3d"}, norm_cfg={"type": "BN1d"})]
for file in ("backbone", "backbone_focal", "backbone_voxelnext", "unet"):
    module = import_module(f"pcdet.models.backbones_3d.spconv_{file}")
    blocks.append(module.SparseBasicBlock(4, 4, norm_fn=torch.nn.BatchNorm1d, indice_key="a"))
x = spconv.SparseConvTensor.from_dense(torch.randn(1, 4, 4, 4, 4))
for block in blocks:
    torch.testing.assert_close(run_residual(block, x).features, block(x).features)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path / "openpcdet", check=True)
