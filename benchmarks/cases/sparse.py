"""Sparse backbones, with the building of their maps: through the drop-in, and on `pointbox.nn`."""

from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

import pointbox

from ..case import Case, Peer, Target, Trial
from ..devices import Array, Device, Work
from ..grids import Grid, model_input

_STREAM = 8  # scans


class Output(NamedTuple):
    features: Array
    indices: Array


class _Model(NamedTuple):
    module: Any
    tensor: Callable[..., Any]
    """Makes its input from the fields of a `Grid`."""
    cells: Callable[[Any], Array]


def on_device(grid: Grid, device: Device, dtype: str) -> Grid:
    import torch

    place = "cuda" if device.name == "gpu" else "cpu"
    features = torch.tensor(grid.features, dtype=getattr(torch, dtype), device=place)
    return grid._replace(features=features, cells=torch.tensor(grid.cells, device=place))


def _on_spconv(spconv: Any, name: str, features: Array) -> _Model:
    from .. import backbones

    module = getattr(backbones, name)(spconv, features.shape[1]).to(features)
    return _Model(module, spconv.SparseConvTensor, lambda x: x.indices)


def _on_drop_in(name: str, features: Array) -> _Model:
    from pointbox.compat import spconv

    return _on_spconv(spconv, name, features)


def _on_own(name: str, features: Array) -> _Model:
    from pointbox import nn

    from .. import backbones

    def tensor(features: Array, cells: Array, shape: list[int], batch_size: int) -> Any:
        return nn.SparseTensor(features, nn.Coordinates(cells, batch_size=batch_size, shape=shape))

    return _Model(backbones.own(_on_drop_in(name, features).module), tensor, lambda x: x.cells)


def _settled(work: Work, grids: list[Grid]) -> Work:
    """After one pass over the scans, in which a GPU's allocator grows as in a run's first steps."""
    if grids[0].features.is_cuda:
        for _ in grids:
            work()
    return work


def _infer(model: _Model, grids: list[Grid]) -> Work:
    import torch

    module, stream = model.module.eval(), cycle(grids)

    @torch.no_grad()
    def work() -> Output:
        out = module(model.tensor(*next(stream)))
        return Output(out.features, model.cells(out))

    return _settled(work, grids)


def _replay(model: _Model, grids: list[Grid]) -> Work:
    """With room for a quarter more cells at every level."""
    import torch

    module, (features, cells, *grid) = model.module.eval().requires_grad_(False), grids[0]
    spare, pad = (0, 0, 0, len(cells) // 4), torch.nn.functional.pad
    pointbox.nn.fix_capacities(module, model.tensor(*grids[0]), margin=1.25)
    padded = pad(features, spare), pad(cells, spare, value=-1), *grid
    module(model.tensor(*padded))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = module(model.tensor(*padded))
    graph.inputs = module, padded  # a graph does not keep them alive
    return lambda: graph.replay() or Output(out.features, model.cells(out))


def _train(model: _Model, grids: list[Grid], autocast: bool) -> Work:
    import torch

    stream = cycle(grids)

    def work() -> Output:
        with torch.autocast("cuda", enabled=autocast):
            out = model.module(model.tensor(*next(stream)))
        out.features.float().square().mean().backward()
        model.module.zero_grad()
        return Output(out.features.detach(), model.cells(out))

    return _settled(work, grids)


def differs(ours: Output, theirs: Output) -> float:
    """The relative error of all features, with the rows in one order."""
    sides = []
    for features, indices in (ours, theirs):
        cells = indices.cpu().numpy()
        order = np.lexsort(cells.T[::-1])[np.count_nonzero(cells[:, 0] < 0) :]
        sides.append((features[order.tolist()].float(), cells[order]))
    (a, cells), (b, other_cells) = sides
    return float((a - b).norm() / b.norm()) if np.array_equal(cells, other_cells) else 1


def backbone(
    name: str,
    batch: int,
    dtype: str,
    run: Callable[[_Model, list[Grid]], Work] = _infer,
    build: Callable[[str, Array], _Model] = _on_drop_in,
    scans: int = 1,
) -> Callable[[Device], Trial]:
    def trial(device: Device) -> Trial:
        import torch

        grids = [on_device(model_input(name, batch, at), device, dtype) for at in range(scans)]
        work = run(build(name, grids[0].features), grids)

        def spconv() -> Peer:
            import spconv.pytorch

            model = _on_spconv(spconv.pytorch, name, grids[0].features)
            return Peer(
                [(_infer if run is _replay else run)(model, grids)], compiles=True, weighed=True
            )

        def on_one_thread() -> Output:  # spconv's CPU build gives wrong results on more
            threads = pointbox.get_num_threads()
            pointbox.set_num_threads(1)
            try:
                return work()
            finally:
                pointbox.set_num_threads(threads)

        if device.name == "cpu":
            torch.set_num_threads(1)
        peers, exact = {"spconv": spconv}, dtype == "float32" and run is not _AMP
        timed = on_one_thread if device.name == "cpu" else work
        return Trial(timed, differs, 1e-4 if exact else 0.03, gpu=peers, cpu=peers)

    return trial


_AMP, _FULL = partial(_train, autocast=True), partial(_train, autocast=False)
_GPU, _F16, _F32 = ["gpu"], "float16", "float32"
stream = partial(backbone, scans=_STREAM)

# fmt: off
CASES = {
    "sparse": [
        Case("second_1_f32", "SECOND's backbone, 1 scan, float32",
             backbone("second", 1, _F32), Target(2.5, 6), Target(2, 4)),
        Case("second_1_f16", "SECOND's backbone, 1 scan, float16",
             backbone("second", 1, _F16), Target(2.5, 10), devices=_GPU),
        Case("second_stream_f16", "The same, with a new scan on each call",
             stream("second", 1, _F16), Target(5, 10), devices=_GPU),
        Case("second_8_f32", "SECOND's backbone, 8 scans, float32",
             backbone("second", 8, _F32), Target(2, 5), devices=_GPU),
        Case("second_8_train_amp", "Training SECOND's backbone, 8 scans, autocast",
             backbone("second", 8, _F32, _AMP), Target(1.5, 6), devices=_GPU),
        Case("centerpoint_1_f32", "CenterPoint's backbone, ten copies of one sweep, float32",
             backbone("centerpoint", 1, _F32), Target(1.8, 4), Target(2, 4)),
        Case("centerpoint_stream_f32", "The same, with a new cloud on each call",
             stream("centerpoint", 1, _F32), Target(3, 5), devices=_GPU),
        Case("centerpoint_1_f16", "CenterPoint's backbone, ten copies of one sweep, float16",
             backbone("centerpoint", 1, _F16), Target(3, 8), devices=_GPU),
        Case("centerpoint_stream_f16", "The same, with a new cloud on each call",
             stream("centerpoint", 1, _F16), Target(3.5, 8), devices=_GPU),
        Case("centerpoint_stream_f16_own", "The same, on `pointbox.nn`",
             stream("centerpoint", 1, _F16, build=_on_own), Target(4.5, 10), devices=_GPU),
        Case("centerpoint_1_f16_graph", "The same as one CUDA graph, against spconv eager",
             backbone("centerpoint", 1, _F16, _replay, _on_own), Target(7, 20), devices=_GPU),
        Case("centerpoint_4_f32", "CenterPoint's backbone, 4 clouds, float32",
             backbone("centerpoint", 4, _F32), Target(1.5, 3.5), devices=_GPU),
        Case("centerpoint_4_f16", "CenterPoint's backbone, 4 clouds, float16",
             backbone("centerpoint", 4, _F16), Target(2, 5), devices=_GPU),
        Case("centerpoint_4_train_amp", "Training CenterPoint's backbone, 4 clouds, autocast",
             backbone("centerpoint", 4, _F32, _AMP), Target(2.3, 5), devices=_GPU),
        Case("centerpoint_4_train_amp_own", "The same, on `pointbox.nn`",
             backbone("centerpoint", 4, _F32, _AMP, _on_own), Target(2.8, 5), devices=_GPU),
        Case("centerpoint_4_train_f32", "Training CenterPoint's backbone, 4 clouds, float32",
             backbone("centerpoint", 4, _F32, _FULL), Target(1.3, 3), devices=_GPU),
        Case("unet_1_f32", "A MinkUNet-34C, a new room on each call, float32",
             stream("unet", 1, _F32), Target(2.1, 4), Target(2, 4)),
        Case("unet_1_f16", "A MinkUNet-34C, a new room on each call, float16",
             stream("unet", 1, _F16), Target(3, 8), devices=_GPU),
        Case("unet_1_f16_own", "The same, on `pointbox.nn`",
             stream("unet", 1, _F16, build=_on_own), Target(5, 12), devices=_GPU),
        Case("unet_12_train_amp", "Training a MinkUNet-34C, 12 rooms, autocast",
             stream("unet", 12, _F32, _AMP), Target(3, 5), devices=_GPU),
        Case("unet_12_train_amp_own", "The same, on `pointbox.nn`",
             stream("unet", 12, _F32, _AMP, _on_own), Target(3.6, 6), devices=_GPU),
        Case("unet_12_train_f32", "Training a MinkUNet-34C, 12 rooms, float32",
             stream("unet", 12, _F32, _FULL), Target(2.3, 4), devices=_GPU),
    ]
}
# fmt: on
