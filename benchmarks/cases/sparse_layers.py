"""One submanifold layer in float16 with its map at hand, beside spconv and FlexGEMM."""

from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

from ..case import FASTEST, Case, Peer, Target, Trial
from ..devices import Array, Device, Work
from ..grids import Grid, model_input, rooms, shell
from .sparse import Output, differs, on_device

Layer = Callable[[Array], Array]


def _second_level() -> Grid:
    """The first cells that CenterPoint's first strided layer makes of five clouds."""
    import pointbox

    _, cells, shape, batch_size = model_input("centerpoint", 5)
    halved = pointbox.kernel_map(cells, shape, 3, batch_size=batch_size, stride=2, padding=1)
    return Grid(halved.cells[:0], halved.cells[:704_081], [*halved.shape], batch_size)


def _on_spconv(spconv: Any, grid: Grid, weight: Array, bias: Array | None) -> Layer:
    channels = len(weight)
    layer = spconv.SubMConv3d(channels, channels, 3, bias=bias is not None, indice_key="key")
    layer.weight, layer.bias = weight, bias
    mapped = layer.train(weight.requires_grad)(spconv.SparseConvTensor(*grid))
    return lambda features: layer(mapped.replace_feature(features)).features


def _on_flex_gemm(grid: Grid, weight: Array, bias: Array | None) -> Layer:
    import torch
    from flex_gemm.ops.spconv import sparse_submanifold_conv3d as convolve

    place = (grid.cells, torch.Size([grid.batch_size, len(weight), *grid.shape]))
    _, neighbours = convolve(grid.features, *place, weight, bias)
    return lambda features: convolve(features, *place, weight, bias, neighbours)[0]


def _with_99_kb(work: Work) -> Work:
    """The work with the tiles of a card that has 99 KB of shared memory, as most have."""
    from pointbox._ops.sparse_conv import gpu
    from pointbox.nn import _launches, _prepared

    card = gpu.tiles.card(0)._replace(shared_memory=101_376)
    with (
        mock.patch.object(gpu.tiles, "card", return_value=card),
        mock.patch.object(_launches, "convolution_of", gpu.convolution.Convolution),
        mock.patch.object(_prepared, "_PREPARED", {}) as limited,
    ):
        work()

    def run() -> Any:
        whole, _prepared._PREPARED = _prepared._PREPARED, limited
        try:
            return work()
        finally:
            _prepared._PREPARED = whole

    return run


def _trial(
    cells: Callable[[], Grid],
    channels: int,
    trains: bool,
    biased: bool,
    limited: bool,
    device: Device,
) -> Trial:
    import torch

    from pointbox.compat import spconv as drop_in

    torch.manual_seed(0)
    grid = on_device(cells(), device, "float16")
    sizes = [(len(grid.cells), channels), (channels, 3, 3, 3, channels), (channels,)]
    features, weight, bias = (torch.randn(size, device="cuda").half() for size in sizes)
    upstream, weight = torch.randn_like(features) / 64, weight / channels
    features, weight, bias = (torch.nn.Parameter(each, trains) for each in (features, weight, bias))
    given = (grid._replace(features=features), weight, bias if biased else None)

    def timed(layer: Layer) -> Work:
        def train() -> Output:
            gradients = torch.autograd.grad(layer(features), (features, weight, bias), upstream)
            return Output(gradients[0], grid.cells)

        return train if trains else lambda: Output(layer(features), grid.cells)

    def spconv() -> Peer:
        import spconv.pytorch

        return Peer([timed(_on_spconv(spconv.pytorch, *given))], compiles=True)

    def flex_gemm() -> Peer:
        return Peer([timed(_on_flex_gemm(*given))], compiles=True)

    work = timed(_on_spconv(drop_in, *given))
    if limited:
        return Trial(
            _with_99_kb(work), differs, 0.003, gpu={"pointbox": lambda: Peer([work], compiles=True)}
        )
    peers = {"spconv": spconv, "flex_gemm": flex_gemm} if biased else {"spconv": spconv}
    return Trial(work, differs, 0.06, gpu=peers)


def _cases(
    name: str,
    where: str,
    cells: Callable[[], Grid],
    channels: int,
    floors: tuple[float, float],
    goal: float,
) -> list[Case]:
    works = [f"One layer of {channels} channels, {where}", "The same, with its three gradients"]
    return [
        Case(
            name + "_train" * trains,
            works[trains],
            partial(_trial, cells, channels, bool(trains), True, False),
            Target(floors[trains], goal, FASTEST),
            devices=["gpu"],
        )
        for trains in (0, 1)
    ]


_FINE, _SPHERE = partial(rooms, 12, 0.06), partial(shell, 256)

# fmt: off
CASES = {
    "sparse": [
        *_cases("room_32", "12 rooms in cells of 6 cm",
                _FINE, 32, (1.8, 1.8), 3),
        *_cases("room_96", "12 rooms in cells of 6 cm",
                _FINE, 96, (1.3, 1.1), 2.2),
        *_cases("room_256", "12 rooms in cells of 24 cm",
                partial(rooms, 12, 0.24), 256, (1.3, 1.1), 2.2),
        *_cases("room_512", "4 rooms in cells of 48 cm",
                partial(rooms, 4, 0.48), 512, (1.2, 1.1), 2.2),
        *_cases("shell_64", "a sphere's shell of side 512",
                partial(shell, 512), 64, (1.5, 1.25), 2.2),
        *_cases("shell_256", "a sphere's shell of side 256",
                _SPHERE, 256, (1.25, 1.1), 2),
        *_cases("shell_1024", "a sphere's shell of side 64",
                partial(shell, 64), 1024, (1.25, 1.05), 2),
        *_cases("shell_small", "a sphere's shell of side 16",
                partial(shell, 16), 1024, (1.1, 1.05), 2),
        Case("shell_256_99k", "`shell_256` with only 99 KB of shared memory",
             partial(_trial, _SPHERE, 256, False, True, True), Target(0.75, 0.9), devices=["gpu"]),
        Case("layer_64_f16", "One layer of 64 channels, 704,081 lidar cells",
             partial(_trial, _second_level, 64, False, False, False),
             Target(1.1, 2), devices=["gpu"]),
        Case("layer_256_f16", "One layer of 256 channels, 704,081 lidar cells",
             partial(_trial, _second_level, 256, False, False, False),
             Target(1, 1.8), devices=["gpu"]),
    ]
}
# fmt: on
