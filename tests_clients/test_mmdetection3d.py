"""mmdetection3d, unmodified, over mmcv-lite. It runs on a GPU where there is one."""

import runpy
from importlib import import_module
from inspect import signature

import numpy as np
import pytest
import torch

import pointbox.compat
from benchmarks.detectors import CONFIGS, Detector, make_batch
from pointbox.compat import mmcv as drop_ins
from pointbox.compat._mmcv.hooks import _WRAPPERS

pointbox.compat.activate("mmcv")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def load(file, columns, size):
    points = np.fromfile(file, np.float32).reshape(-1, columns)
    return points[np.random.default_rng(0).permutation(len(points))[:size]]


def street(scans, label):
    boxes = np.loadtxt(scans / "kitti_000008_front.boxes.csv", "f", delimiter=",", skiprows=1)
    return make_batch(load(scans / "kitti_000008_front.bin", 4, 16384)[None], boxes, label)


def room(scans):
    """The scan has no labels, so its objects are made up: the points in three upright cubes."""
    from mmdet3d.structures import PointData

    points = load(scans / "scannet_scene0000_00.bin", 6, 40000)[:, :4]
    points[:, 3] = points[:, 2] - np.percentile(points[:, 2], 1)  # VoteNet's feature is height
    boxes = np.float32([[*centre, 1, 1, 1, 0] for centre in points[:3, :3]])
    batch = make_batch(points[None], boxes, 2, "depth")
    owner = pointbox.points_in_boxes(torch.tensor(points), torch.tensor(boxes))
    batch["data_samples"][0].gt_pts_seg = PointData(
        pts_instance_mask=owner + 1, pts_semantic_mask=torch.where(owner < 0, 18, 2)
    )
    return batch


@pytest.fixture(scope="module", params=CONFIGS)
def subject(request, scans):
    name = request.param
    batch = room(scans) if name == "VoteNet" else street(scans, 2 if name == "PointRCNN" else 0)
    return Detector(name, DEVICE), batch


def test_predicts_boxes_among_the_points(subject):
    detector, batch = subject
    (found,) = detector.predict(batch)
    boxes, points = found.bboxes_3d.tensor.cpu(), batch["inputs"]["points"][0]
    assert len(boxes) == len(found.scores_3d) == len(found.labels_3d) > 0
    assert boxes.isfinite().all()
    assert found.scores_3d.isfinite().all()
    assert torch.cdist(boxes[:, :3], points[:, :3]).amin(1).max() < 5


def test_a_training_step_reaches_the_first_layer(subject):
    detector, batch = subject
    first = next(detector.model.backbone.parameters())
    gradients = []
    first.register_hook(gradients.append)
    before = first.detach().clone()
    losses = detector.train(batch)
    assert all(loss.isfinite() for loss in losses.values())
    assert gradients[0].abs().max() > 0
    assert all(weights.isfinite().all() for weights in detector.model.parameters())
    assert not torch.equal(first, before)


def test_dgcnn_predicts_and_takes_a_training_step(scans):
    """It finds neighbours among 64 features. The labels are made up: bands of height."""
    from mmdet3d.structures import Det3DDataSample, PointData

    points = torch.tensor(load(scans / "scannet_scene0000_00.bin", 6, None))
    points = points[((points[:, :2] - points[0, :2]).abs() < 0.45).all(1)]
    points[:, :3] -= points[:, :3].amin(0)
    points[:, 3:] /= 255
    labels = (4 * points[:, 2]).long().clamp(max=12)
    detector = Detector("DGCNN", DEVICE)
    detector.model.test_cfg.num_points = 1024

    detector.model.eval()
    with torch.no_grad():
        batch = {"inputs": {"points": [points]}, "data_samples": [Det3DDataSample()]}
        (found,) = detector.model.test_step(batch)
    assert found.pred_pts_seg.pts_semantic_mask.shape == labels.shape
    assert found.pts_seg_logits.pts_seg_logits.isfinite().all()

    first = next(detector.model.backbone.parameters())
    before, samples = first.detach().clone(), PointData(pts_semantic_mask=labels)
    block = torch.cat([points, points[:, :3] / points[:, :3].amax(0)], 1)
    batch = {"inputs": {"points": [block]}, "data_samples": [Det3DDataSample(gt_pts_seg=samples)]}
    assert all(loss.isfinite() for loss in detector.train(batch).values())
    assert first.isfinite().all()
    assert not torch.equal(first, before)


def test_boxes_hold_the_points_that_the_data_set_records(scans):
    from mmdet3d.structures import LiDARInstance3DBoxes

    boxes = street(scans, 0)["data_samples"][0].gt_instances_3d.bboxes_3d.to(DEVICE)
    points = torch.tensor(load(scans / "kitti_000008_front.bin", 4, None), device=DEVICE)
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

    with pytest.raises(NotImplementedError, match=r"mmcv\._ext\.convex_iou"):
        convex_iou(torch.zeros(4, 18), torch.zeros(4, 8))


def test_mmcv_reports_its_operators_as_present():
    from mmcv.utils import collect_env
    from mmengine.utils.dl_utils import mmcv_full_available

    assert mmcv_full_available()
    assert collect_env()["MMCV Compiler"] == "none (pointbox)"
