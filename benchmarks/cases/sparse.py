"""Sparse convolution through the drop-in's layers: backbones with their maps, and one layer."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

import pointbox

from ..case import Case, Peer, Target, Trial
from ..data import CENTERPOINT, SECOND, recorded, ten_sweeps
from ..devices import Array, Device, Work

_CLOUDS = {
    "second": (partial(recorded, "front"), SECOND, 5, [41, 1600, 1408]),
    "centerpoint": (ten_sweeps, CENTERPOINT, 10, [41, 1440, 1440]),
}


class Output(NamedTuple):
    features: Array
    indices: Array


@cache
def voxels(name: str, batch: int) -> tuple[Array, Array, list[int], int]:
    """A sparse tensor's arguments: copies of a cloud's voxel means, with cells as z, y, x."""
    cloud, grid, max_points, shape = _CLOUDS[name]
    points, cells, counts = pointbox.hard_voxelize(cloud(), *grid, max_points, 160_000)
    means = points.sum(1) / counts[:, None].astype(np.float32)
    cells = [np.insert(cells[:, ::-1], 0, entry, axis=1) for entry in range(batch)]
    return np.tile(means / means.std(0).clip(1), (batch, 1)), np.concatenate(cells), shape, batch


def _tensors(name: str, batch: int, device: Device, dtype: str) -> tuple[Any, ...]:
    import torch

    features, cells, *grid = voxels(name, batch)
    place = "cuda" if device.name == "gpu" else "cpu"
    features = torch.tensor(features, dtype=getattr(torch, dtype), device=place)
    return features, torch.tensor(cells, device=place), *grid


def _model(spconv: Any, name: str, features: Array) -> Any:
    from .. import backbones

    return getattr(backbones, name)(spconv, features.shape[1]).to(features)


def _infer(spconv: Any, name: str, tensors: tuple[Any, ...]) -> Work:
    import torch

    model = _model(spconv, name, tensors[0]).eval()

    @torch.no_grad()
    def work() -> Output:
        out = model(spconv.SparseConvTensor(*tensors))
        return Output(out.features, out.indices)

    return work


def _replay(spconv: Any, name: str, tensors: tuple[Any, ...]) -> Work:
    """With room for a quarter more cells at every level."""
    import torch

    model = _model(spconv, name, tensors[0]).eval().requires_grad_(False)
    features, cells, *grid = tensors
    spare = (0, 0, 0, len(cells) // 4)
    pad = torch.nn.functional.pad
    spconv.fix_capacities(model, spconv.SparseConvTensor(*tensors), margin=1.25)
    padded = spconv.SparseConvTensor(pad(features, spare), pad(cells, spare, value=-1), *grid)
    model(padded)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = model(padded)
    graph.inputs = model, padded  # a graph does not keep them alive
    return lambda: graph.replay() or Output(out.features, out.indices)


def _train(spconv: Any, name: str, tensors: tuple[Any, ...], autocast: bool) -> Work:
    import torch

    model = _model(spconv, name, tensors[0])

    def work() -> Output:
        with torch.autocast("cuda", enabled=autocast):
            out = model(spconv.SparseConvTensor(*tensors))
        out.features.float().square().mean().backward()
        model.zero_grad()
        return Output(out.features.detach(), out.indices)

    return work


def _one_layer(spconv: Any, name: str, tensors: tuple[Any, ...], channels: int) -> Work:
    """On the first cells of the backbone's second level."""
    import torch

    import pointbox.compat.spconv as ours

    with torch.no_grad():
        x = ours.SparseConvTensor(*tensors)
        for module in [*_model(ours, name, tensors[0]).eval()][:4]:
            x = module(x)
    x = x.select_by_index(slice(704_081))
    torch.manual_seed(0)
    features = torch.randn(len(x.indices), channels).to(tensors[0])
    layer = spconv.SubMConv3d(channels, channels, 3, bias=False, indice_key="key")
    layer.weight.data = torch.randn(layer.weight.shape, generator=torch.manual_seed(1)) / channels
    layer = layer.to(features).eval().requires_grad_(False)
    mapped = layer(spconv.SparseConvTensor(features, x.indices, x.spatial_shape, x.batch_size))
    mapped = mapped.replace_feature(features)
    return lambda: Output(layer(mapped).features, x.indices)


def _differs(ours: Output, theirs: Output) -> float:
    """The relative error of all features, with the rows in one order."""
    sides = []
    for features, indices in (ours, theirs):
        cells = indices.cpu().numpy()
        order = np.lexsort(cells.T[::-1])[np.count_nonzero(cells[:, 0] < 0) :]
        sides.append((features[order.tolist()].float(), cells[order]))
    (a, cells), (b, other_cells) = sides
    return float((a - b).norm() / b.norm()) if np.array_equal(cells, other_cells) else 1


def _trial(
    name: str, batch: int, dtype: str, prepare: Any, ours: Any, exact: bool, device: Device
) -> Trial:
    import torch

    import pointbox.compat.spconv as drop_in

    tensors = _tensors(name, batch, device, dtype)
    work = ours(drop_in, name, tensors)

    def spconv() -> Peer:
        import spconv.pytorch

        return Peer([prepare(spconv.pytorch, name, tensors)], compiles=True, weighed=True)

    def on_one_thread() -> Output:  # spconv's CPU build gives wrong results on more
        threads = pointbox.get_num_threads()
        pointbox.set_num_threads(1)
        try:
            return work()
        finally:
            pointbox.set_num_threads(threads)

    if device.name == "cpu":
        torch.set_num_threads(1)
    peers = {"spconv": spconv}
    timed = on_one_thread if device.name == "cpu" else work
    return Trial(timed, _differs, 1e-4 if exact else 0.03, gpu=peers, cpu=peers)


def backbone(
    name: str, batch: int, dtype: str, prepare: Any = _infer, ours: Any = None
) -> Callable[[Device], Trial]:
    exact = dtype == "float32" and prepare is not _AMP
    return partial(_trial, name, batch, dtype, prepare, ours or prepare, exact)


_AMP, _FULL = partial(_train, autocast=True), partial(_train, autocast=False)
_GPU = ["gpu"]

# fmt: off
CASES = {
    "sparse": [
        Case("second_1_f32", "SECOND's backbone, 1 scan, float32",
             backbone("second", 1, "float32"), Target(2.5, 6), Target(2, 4)),
        Case("second_1_f16", "SECOND's backbone, 1 scan, float16",
             backbone("second", 1, "float16"), Target(2.5, 6), devices=_GPU),
        Case("second_8_f32", "SECOND's backbone, 8 scans, float32",
             backbone("second", 8, "float32"), Target(2, 5), devices=_GPU),
        Case("centerpoint_1_f32", "CenterPoint's backbone, ten sweeps, float32",
             backbone("centerpoint", 1, "float32"), Target(1.8, 4), Target(2, 4)),
        Case("centerpoint_1_f16", "CenterPoint's backbone, ten sweeps, float16",
             backbone("centerpoint", 1, "float16"), Target(3, 8), devices=_GPU),
        Case("centerpoint_1_f16_graph", "The same as one CUDA graph, against spconv eager",
             backbone("centerpoint", 1, "float16", ours=_replay), Target(7, 20), devices=_GPU),
        Case("centerpoint_4_f32", "CenterPoint's backbone, 4 clouds, float32",
             backbone("centerpoint", 4, "float32"), Target(1.5, 3.5), devices=_GPU),
        Case("centerpoint_4_f16", "CenterPoint's backbone, 4 clouds, float16",
             backbone("centerpoint", 4, "float16"), Target(2, 5), devices=_GPU),
        Case("second_8_train_amp", "Training SECOND's backbone, 8 scans, autocast",
             backbone("second", 8, "float32", _AMP), Target(1.5, 4), devices=_GPU),
        Case("centerpoint_4_train_amp", "Training CenterPoint's backbone, 4 clouds, autocast",
             backbone("centerpoint", 4, "float32", _AMP), Target(1.3, 3), devices=_GPU),
        Case("centerpoint_4_train_f32", "Training CenterPoint's backbone, 4 clouds, float32",
             backbone("centerpoint", 4, "float32", _FULL), Target(1.3, 3), devices=_GPU),
        Case("layer_64_f16", "One submanifold layer of 64 channels, 704,081 cells, float16",
             backbone("centerpoint", 5, "float16", partial(_one_layer, channels=64)),
             Target(1.1, 2), devices=_GPU),
        Case("layer_256_f16", "One submanifold layer of 256 channels, 704,081 cells, float16",
             backbone("centerpoint", 5, "float16", partial(_one_layer, channels=256)),
             Target(1, 1.8), devices=_GPU),
    ]
}
# fmt: on
