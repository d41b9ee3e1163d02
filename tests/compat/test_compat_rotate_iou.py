"""The overlap that replaces the `numba.cuda` modules of the toolboxes' scorers."""

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from scenes import proposals

from pointbox.compat._shared.rotate_iou import rotate_iou_gpu_eval


def flat(boxes):
    return boxes[:, oracles.BEV_COLUMNS] * (1, 1, 1, 1, -1)


def test_every_criterion():
    a, b = np.split(proposals(50, float, crowd=20)[0], [20])
    area = oracles.overlap("area", a, b)
    wanted = {
        -1: oracles.overlap("bev", a, b),
        0: area / b[:, 3:5].prod(1),
        1: area / a[:, 3:5].prod(1, keepdims=True),
        2: area,
    }
    for criterion, values in wanted.items():
        got = rotate_iou_gpu_eval(flat(a), flat(b), criterion)
        assert (got.dtype, got.flags.writeable) == (np.float32, True)
        assert_allclose(got, values, atol=1e-4)
    assert_allclose(rotate_iou_gpu_eval(flat(a), flat(a)).diagonal(), 1, atol=1e-5)


def test_no_boxes_and_empty_boxes():
    assert rotate_iou_gpu_eval(np.zeros((0, 5)), np.ones((3, 5))).shape == (0, 3)
    dont_care = np.array([[-1000, -1000, -1, -1, -10], [0, 0, 0, 0, 0]])
    for criterion in (-1, 0, 1, 2):
        assert not rotate_iou_gpu_eval(dont_care, dont_care, criterion).any()
    with pytest.raises(ValueError, match=r"`query_boxes` must have shape \(N, 5\)"):
        rotate_iou_gpu_eval(np.ones((1, 5)), np.ones((5, 7)))


@pytest.mark.parametrize(
    ("client", "module"),
    [
        ("mmcv", "mmdet3d.evaluation.functional.kitti_utils.rotate_iou"),
        ("openpcdet", "pcdet.datasets.kitti.kitti_object_eval_python.rotate_iou"),
        ("openpcdet", "pcdet.datasets.once.once_eval.iou_utils"),
    ],
)
def test_the_clients_module_never_runs(write, python, client, module):
    write(f"{module.replace('.', '/')}.py", "raise RuntimeError('no driver')")
    write("score.py", f"import {module} as m; print(m.rotate_iou_gpu_eval.__module__)")
    printed = python("-m", "pointbox", "run", "--compat", client, "score.py")
    assert printed == "pointbox.compat._shared.rotate_iou"
