"""Times a training step of Point Transformer v2 or Point-MAE, and its extensions' calls alone.

Run it in the model's repository, once with the compiled extensions installed and once without:

    pointbox run -m benchmarks.point_models ptv2
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import pointbox

from . import data

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Workload(NamedTuple):
    network: torch.nn.Module
    batch: Callable  # from a step's number
    loss: Callable  # from a batch
    operators: Sequence  # each an owner and the name of one of its functions
    warm_up: int  # steps
    autocast: bool = False


def ptv2(rooms=3, size=100_000):
    """ScanNet's config, with one GPU's share of its batch. No two steps have the same sizes."""
    import pointops
    from pointcept.models import build_model
    from pointcept.utils.config import Config

    network = build_model(Config.fromfile("configs/scannet/semseg-pt-v2m2-0-base.py").model)

    def batch(step):
        rng = np.random.default_rng(step)
        dense = np.tile(data.recorded("scannet")[:, :3], (4, 1))
        clouds = []
        for _ in range(rooms):
            points = data.turned(dense + rng.normal(0, 0.015, dense.shape), rng.uniform(0, 6))
            cells, _, voxel = pointbox.voxelize(points, 0.02)
            points = pointbox.scatter_points(np.float32(points), voxel, len(cells), reduce="mean")
            clouds.append(rng.permutation(points)[: size - rng.integers(size // 20)])
        points = torch.tensor(np.concatenate(clouds), device=DEVICE)
        ends = torch.tensor(np.cumsum([*map(len, clouds)]), device=DEVICE)
        classes = (points[:, 2] * 6).long().clamp(0, 19)
        return {"coord": points, "feat": points.repeat(1, 3), "offset": ends, "segment": classes}

    operators = [(pointops, name) for name in ("knn_query", "grouping", "interpolation")]
    return Workload(network, batch, lambda inputs: network(inputs)["loss"], operators, 3, True)


def point_mae(shapes=128):
    """Its config for pre-training, on subsets of a room that are scaled into the unit sphere."""
    from extensions.chamfer_dist import ChamferFunction
    from knn_cuda import KNN
    from models import build_model_from_cfg
    from pointnet2_ops import pointnet2_utils
    from utils.config import cfg_from_yaml_file

    network = build_model_from_cfg(cfg_from_yaml_file("cfgs/pretrain.yaml").model)
    room = data.recorded("scannet")[:, :3]
    room = room - room.mean(0)
    room = torch.tensor(room / np.linalg.norm(room, axis=1).max(), device=DEVICE)

    def batch(step):
        return room[np.random.default_rng(step).integers(0, len(room), (shapes, 1024))]

    operators = [(pointnet2_utils, "furthest_point_sample"), (pointnet2_utils, "gather_operation")]
    return Workload(
        network, batch, network, [*operators, (KNN, "forward"), (ChamferFunction, "apply")], 20
    )


def timed(work):
    """Milliseconds, from an idle device to an idle device."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return 1000 * (time.perf_counter() - start)


def record(workload, inputs):
    """The calls that a forward pass makes into the extensions, on copies of their arguments."""
    calls = []

    def spy(name, function):
        def call(*arguments, **options):
            copies = tree_map_only(
                torch.Tensor, lambda x: x.detach().requires_grad_(x.requires_grad), arguments
            )
            calls.append((name, partial(function, *copies, **options)))
            return function(*arguments, **options)

        return call

    with ExitStack() as patches:
        for owner, name in workload.operators:
            patches.enter_context(mock.patch.object(owner, name, spy(name, getattr(owner, name))))
        with torch.autocast(DEVICE, enabled=workload.autocast):
            workload.loss(inputs)
    return calls


def replay(calls, autocast):
    """The calls and then, as in a step, one backward pass through them all."""
    with torch.autocast(DEVICE, enabled=autocast):
        results = [each for _, call in calls for each in tree_leaves(call()) if each.requires_grad]
    if results:
        torch.autograd.backward(results, [each.detach() for each in results])


def measure(workload, steps):
    """The medians, over the steps with these numbers, of a step's time and of its operators'."""
    network, times = workload.network.to(DEVICE).train(), []
    optimiser = torch.optim.AdamW(network.parameters(), 1e-4)

    def step(inputs):
        optimiser.zero_grad()
        with torch.autocast(DEVICE, enabled=workload.autocast):
            loss = workload.loss(inputs)
        loss.backward()
        optimiser.step()

    for number in steps:
        whole = timed(partial(step, workload.batch(2 * number)))
        calls = record(workload, workload.batch(2 * number + 1))
        parts = {
            name: timed(partial(replay, [c for c in calls if c[0] == name], workload.autocast))
            for name in dict(calls)
        }
        times.append({"step": whole, "operators": sum(parts.values()), **parts})
    return {name: round(statistics.median(each[name] for each in times), 3) for name in times[0]}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model", choices=["ptv2", "point_mae"])
    workload = globals()[parser.parse_args().model]()
    measure(workload, range(workload.warm_up))
    print(json.dumps(measure(workload, range(workload.warm_up, workload.warm_up + 5))))


if __name__ == "__main__":
    main()
