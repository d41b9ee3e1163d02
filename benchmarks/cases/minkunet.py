"""A MinkUNet through the drop-ins for MinkowskiEngine and torchsparse, against `pointbox.nn`."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

from ..case import Case, Options, Peer, Row, Target, Trial
from ..devices import Device, Work
from ..grids import model_input
from .sparse import _AMP, _STREAM, _infer, _Model, _on_own, differs, on_device

_WITHIN = Target(round(1 / 1.15, 2))
_LIBRARIES = {"Minkowski": "MinkowskiEngine", "Torchsparse1": "torchsparse 1.4"}
_LIBRARIES |= {"Torchsparse2": "torchsparse 2.1"}
_RUNS = {
    "1_f32": ("a room, float32", 1, "float32", _infer, ["gpu", "cpu"]),
    "1_f16": ("a room, float16", 1, "float16", _infer, ["gpu"]),
    "12_train_amp": ("training on 12 rooms, autocast", 12, "float32", _AMP, ["gpu"]),
}


def minkunet(
    name: str, blocks: bool, batch: int, dtype: str, run: Any
) -> Callable[[Device], Trial]:
    def trial(device: Device) -> Trial:
        from .. import minkunets

        library = getattr(minkunets, name)(blocks)
        grids = [on_device(model_input("unet", batch, at), device, dtype) for at in range(_STREAM)]
        own = _on_own("unet", grids[0].features)
        module = library.translate(own.module).to(grids[0].features)
        work = run(_Model(module, library.tensor, lambda out: out.cells), grids)
        peers = {"pointbox": lambda: Peer([run(own, grids)], compiles=True, weighed=True)}
        exact = dtype == "float32" and run is not _AMP
        return Trial(work, differs, 1e-4 if exact else 0.03, gpu=peers, cpu=peers)

    return trial


class Weighed(Case):
    """On a CPU, memory is that of PyTorch's tensors, which `tracemalloc` does not see."""

    def measure(self, device: Device, options: Options) -> Row:
        row = super().measure(device, options)
        if device.name == "cpu":
            trial = self.trial(device)
            row["peak_mb"] = _tensors_peak_mb(trial.ours)
            row["peers"]["pointbox"]["peak_mb"] = _tensors_peak_mb(*trial.cpu["pointbox"]().modes)
        return row


def _tensors_peak_mb(work: Work) -> float:
    from torch.profiler import ProfilerActivity, profile

    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        work()
    events = [each for each in profiler.profiler.kineto_results.events() if each.nbytes()]
    events.sort(key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events)) / 1e6


CASES = {
    "sparse": [
        Weighed(
            f"{name.lower()}_{label}{'' if blocks else '_written'}",
            f"{title}, {'its own blocks' if blocks else 'written blocks'}: {work}",
            minkunet(name, blocks, *options),
            _WITHIN,
            _WITHIN,
            devices=devices,
        )
        for name, title in _LIBRARIES.items()
        for label, (work, *options, devices) in _RUNS.items()
        for blocks in (True, False)
    ]
}
