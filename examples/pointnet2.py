"""PointNet++'s two layers from pointbox calls. Run it with `python examples/pointnet2.py`."""

import torch
from torch import Tensor, nn

import pointbox


def mlp(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, outputs), nn.ReLU(), nn.Linear(outputs, outputs))


class SetAbstraction(nn.Module):
    """Sample centres, group the points around each, and pool each group into one feature."""

    def __init__(self, centres: int, radius: float, k: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.centres, self.radius, self.k, self.mlp = centres, radius, k, mlp(3 + inputs, outputs)

    def forward(self, points: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        picks = pointbox.furthest_point_sample(points, self.centres)
        centres = pointbox.gather_points(points, picks)
        groups = pointbox.ball_query(points, centres, self.radius, self.k).indices
        grouped = pointbox.group_points(points, centres, groups, features)
        return centres, self.mlp(grouped).amax(dim=2)


class FeaturePropagation(nn.Module):
    """Give each point the features of its three nearest centres, by inverse distance."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.mlp = mlp(inputs, outputs)

    def forward(self, points: Tensor, features: Tensor, centres: Tensor, pooled: Tensor) -> Tensor:
        indices, distances = pointbox.knn(centres, points, 3)
        weights = nn.functional.normalize(1 / distances.clamp(min=1e-8), p=1, dim=-1)
        spread = pointbox.interpolate_points(pooled, indices, weights)
        return self.mlp(torch.cat([features, spread], dim=-1))


if __name__ == "__main__":  # learn to denoise a signal from each point's neighbours
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    down, up = SetAbstraction(128, 0.8, 16, 1, 32), FeaturePropagation(33, 32)
    layers = nn.ModuleList([down, up, head := nn.Linear(32, 1)]).to(device)
    optimiser = torch.optim.Adam(layers.parameters(), lr=0.01)
    for step in range(41):
        points, noise = torch.randn(2, 1024, 4, device=device).split([3, 1], dim=-1)
        target = 2 * points[..., :1].sin()
        features = target + noise
        guess = head(up(points, features, *down(points, features)))
        loss = (guess - target).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if step % 10 == 0:
            print(f"step {step:2}: loss {loss.item():.3f}")
