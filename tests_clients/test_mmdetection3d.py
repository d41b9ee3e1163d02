"""The drop-ins inside mmcv-lite and mmdetection3d, on a GPU where there is one."""

import runpy
from importlib import import_module
from inspect import signature

import pytest
import torch

import pointbox.compat
from benchmarks import data
from benchmarks.detectors import make_batch
from pointbox.compat import mmcv as drop_ins
from pointbox.compat._activation.libraries.mmcv import _WRAPPERS

pointbox.compat.activate("mmcv")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def test_boxes_hold_the_points_that_the_data_set_records(scans):
    from mmdet3d.structures import LiDARInstance3DBoxes

    cloud = data.recorded("front")
    boxes = make_batch(cloud[None], data.cars(), 0)["data_samples"][0].gt_instances_3d.bboxes_3d.to(
        DEVICE
    )
    points = torch.tensor(cloud, device=DEVICE)
    assert boxes.points_in_boxes_all(points).sum(0).tolist() == [1325, 1900, 881, 659, 55, 162]
    iou = LiDARInstance3DBoxes.overlaps(boxes, boxes).cpu()
    torch.testing.assert_close(iou, torch.eye(6))


def original(file):
    """The names in one file of ``mmcv.ops``, as mmcv wrote them."""
    module = import_module(f"mmcv.ops.{file}")
    return runpy.run_path(module.__file__, run_name=f"mmcv.ops.original_{file}")


def parameters(operator):
    """Names and defaults, with lists as tuples. An alias of ``apply`` has those of ``forward``."""
    function = getattr(operator, "__self__", None)
    found = [*signature(function.forward if function else operator).parameters.values()]
    return [
        (p.name, tuple(p.default) if isinstance(p.default, list) else p.default)
        for p in found[bool(function) :]
    ]


@pytest.mark.parametrize("name", drop_ins.__all__)
def test_each_drop_in_is_in_place_with_mmcvs_parameters(name):
    import mmcv.ops

    ours = getattr(drop_ins, name)
    assert getattr(mmcv.ops, name) is ours
    file = next(file for file, names in _WRAPPERS.items() if name in names)
    theirs = original(file)[name]
    if name == "nms":  # a decorator gives mmcv's the keyword `iou_thr`
        assert list(dict(parameters(ours))) == [*dict(parameters(theirs)), "iou_thr"]
    else:
        assert parameters(ours) == parameters(theirs)
    if isinstance(ours, type):
        assert parameters(ours.forward) == parameters(theirs.forward)


@pytest.mark.parametrize(
    ("layer", "options"),
    [
        ("QueryAndGroup", (0.3, 8)),
        ("QueryAndGroup", (0.4, 8, 0.2, True, True, True, False, False, True)),
        ("QueryAndGroup", (None, 5, 0, False)),
        ("GroupAll", ()),
    ],
)
def test_grouping_layers_agree_with_mmcvs_own_over_the_native_functions(layer, options):
    torch.manual_seed(0)
    shapes = (2, 200, 3), (2, 30, 3), (2, 5, 200)
    inputs = [torch.rand(shape, device=DEVICE, requires_grad=True) for shape in shapes]
    answers = []
    for kind in (getattr(drop_ins, layer), original("group_points")[layer]):
        results = kind(*options)(*inputs)
        results = results if isinstance(results, tuple) else (results,)
        loss = sum(result.square().sum() for result in results)
        answers.append((results, torch.autograd.grad(loss, inputs, materialize_grads=True)))
    torch.testing.assert_close(*answers, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "options", [([9],), ([9], ["FS"], [-1]), ([4, 6], ["F-FPS", "D-FPS"], [20, -1])]
)
def test_the_sampler_agrees_with_mmcvs_own(options):
    torch.manual_seed(0)
    inputs = torch.rand(2, 50, 3, device=DEVICE), torch.rand(2, 4, 50, device=DEVICE)
    theirs = original("points_sampler")["PointsSampler"](*options)
    torch.testing.assert_close(drop_ins.PointsSampler(*options)(*inputs), theirs(*inputs))


def test_an_operator_that_pointbox_lacks_names_itself():
    from mmcv.ops import convex_iou

    with pytest.raises(NotImplementedError, match=r"mmcv\._ext\.convex_iou.*mim install"):
        convex_iou(torch.zeros(4, 18), torch.zeros(4, 8))


def test_mmcv_reports_its_operators_as_present():
    from mmcv.utils import collect_env
    from mmengine.utils.dl_utils import mmcv_full_available

    assert mmcv_full_available()
    assert collect_env()["MMCV Compiler"] == "none (pointbox)"
