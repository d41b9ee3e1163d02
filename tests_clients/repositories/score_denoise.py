"""Score-based denoising, with its published weights."""

import argparse
import os
from pathlib import Path

from ..models.checks import DEVICE, train
from ..models.repositories import model


def published():
    import torch
    from models.denoise import DenoiseNet

    with torch.serialization.safe_globals([argparse.Namespace]):
        saved = torch.load(Path(os.environ["POINTBOX_DATA"], "weights", "score_denoise.pt"), DEVICE)
    network = DenoiseNet(saved["args"]).to(DEVICE)
    network.load_state_dict(saved["state_dict"])
    return network


def sphere(*shape):
    """Points on the unit sphere, and the same with noise of 0.02."""
    import torch

    clean = torch.nn.functional.normalize(torch.randn(*shape, 3), dim=-1).to(DEVICE)
    return clean, clean + 0.02 * torch.randn_like(clean)


@model("score-denoise", "Training", needs="pytorch3d, torch_cluster", tested=True)
def training():
    import torch
    from models.utils import chamfer_distance_unit_sphere, farthest_point_sampling

    network, (clean, noisy) = published(), sphere(2, 1200)
    noisy, _ = farthest_point_sampling(noisy, 1000)
    train(network, lambda: network.get_supervised_loss(noisy, clean))
    gaps = torch.cdist(noisy, clean).square()
    wanted = gaps.amin(1).mean() + gaps.amin(2).mean()
    torch.testing.assert_close(
        chamfer_distance_unit_sphere(noisy, clean)[0], wanted, rtol=0.2, atol=0
    )


@model(
    "score-denoise",
    "Published weights, which lower noise of 0.02 on a sphere to 0.0055",
    needs="pytorch3d, torch_cluster",
    empty=["torchvision"],
)
def denoising():
    from utils.denoise import patch_based_denoise

    network, (_, noisy) = published(), sphere(10_000)
    denoised = patch_based_denoise(network, noisy, ld_step_size=network.args.ld_step_size)
    error = (denoised.norm(dim=1) - 1).square().mean().sqrt()
    print(f"The RMS error is {error:.5f}")
    assert denoised.shape == noisy.shape
    # With SciPy's neighbours and sampling in NumPy, these points give 0.00550.
    assert abs(error - 0.0055) < 5e-5, f"The RMS error is {error:.5f}"
