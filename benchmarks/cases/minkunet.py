"""A MinkUNet through the drop-ins for MinkowskiEngine and torchsparse, against `pointbox.nn`."""

from collections.abc import Callable
from typing import Any

from ..case import Case, Peer, Target, Trial
from ..devices import Device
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


CASES = {
    "sparse": [
        Case(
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
