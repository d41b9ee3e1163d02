"""A PointNet++ on PyTorch Geometric, with no pyg-lib: `python examples/pointnet2_pyg.py`."""

import pointbox.compat

pointbox.compat.activate("pyg")

import torch  # noqa: E402
from torch import Tensor, nn  # noqa: E402
from torch_geometric.data import Batch, Data  # noqa: E402
from torch_geometric.nn import MLP, PointNetConv, fps, knn_interpolate, radius  # noqa: E402


class SetAbstraction(nn.Module):
    """Keep a share of the points, and pool the features around each."""

    def __init__(self, ratio: float, reach: float, inputs: int, outputs: int) -> None:
        super().__init__()
        self.ratio, self.reach = ratio, reach
        self.conv = PointNetConv(MLP([inputs + 3, outputs, outputs]), add_self_loops=False)

    def forward(self, x: Tensor, pos: Tensor, batch: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        picks = fps(pos, batch, self.ratio)
        edges = radius(pos, pos[picks], self.reach, batch, batch[picks], max_num_neighbors=16)
        return self.conv((x, None), (pos, pos[picks]), edges.flip(0)), pos[picks], batch[picks]


class Denoiser(nn.Module):
    """Two levels down, and straight back to every point."""

    def __init__(self) -> None:
        super().__init__()
        self.fine, self.coarse = SetAbstraction(0.25, 0.6, 1, 32), SetAbstraction(0.25, 1.2, 32, 32)
        self.head = MLP([1 + 32 + 32, 32, 1])

    def forward(self, clouds: Batch) -> Tensor:
        fine = self.fine(clouds.x, clouds.pos, clouds.batch)
        spread = [
            knn_interpolate(x, pos, clouds.pos, batch, clouds.batch)
            for x, pos, batch in (fine, self.coarse(*fine))
        ]
        return self.head(torch.cat([clouds.x, *spread], dim=1))


def noisy_cloud(size: int) -> Data:
    pos = torch.randn(size, 3)
    signal = 2 * pos[:, :1].sin()
    return Data(x=signal + torch.randn(size, 1), pos=pos, y=signal)


if __name__ == "__main__":  # learn to denoise a signal, on clouds of different sizes
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = Denoiser().to(device)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    for step in range(41):
        clouds = Batch.from_data_list([noisy_cloud(size) for size in (300, 1500, 700)]).to(device)
        loss = (model(clouds) - clouds.y).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if step % 10 == 0:
            print(f"step {step:2}: loss {loss.item():.3f}")
