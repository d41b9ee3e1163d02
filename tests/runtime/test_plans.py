"""A plan repeats what a call allocates and launches, on other tensors."""
# ruff: noqa: E402

import ctypes
from types import SimpleNamespace
from unittest import mock

import pytest
from backends import BACKENDS, fields, has_gpu, require
from calls import ONE_FOR_EACH_KERNEL, arguments, changed

import pointbox

torch = require("torch")

from torch._subclasses import FakeTensorMode
from torch.utils.flop_counter import FlopCounterMode

from pointbox._core.call import Call
from pointbox._frameworks.torch.replay import calls, guards
from pointbox._frameworks.torch.replay import recorder as plans
from pointbox.compat import mmcv

on_gpu = pytest.mark.skipif(not has_gpu(), reason="PyTorch finds no GPU")


@pytest.fixture(autouse=True)
def _record_early(monkeypatch):
    monkeypatch.setattr(calls, "_UNRECORDED_CALLS", 2)


def copy(source, target):
    """A kernel on the host, launched as `Kernel` does it."""

    def launch(programs, y, z, stream, source, target, size):
        ctypes.memmove(target, source, size)

    launch(1, 1, 1, 0, source.data_ptr(), target.data_ptr(), target.nbytes)
    compiled = SimpleNamespace(launch=launch, handles=())
    plans.RECORDER.get().add_launch(compiled, 1, (source, target), (target.nbytes,))


def record(function, *inputs):
    return plans.Recorder(inputs).record(lambda: function(*inputs))[1]


def test_a_plan_follows_views_and_scratch_memory(monkeypatch):
    def swap_rows(a, b):
        first, second, out = a.new_empty(3), a.new_empty(2, 3), a.new_empty(1, 2, 3)
        copy(a[1], first)
        copy(b[None][0].contiguous(), second[1])
        copy(second[1], out[0, 0])
        copy(first, out[0, 1])
        return out[0]

    empty = mock.Mock(side_effect=lambda shape, _, dtype: torch.empty(shape, dtype=dtype))
    monkeypatch.setattr(plans, "empty_on_current_device", empty)
    monkeypatch.setattr(plans, "current_stream", lambda device: 0)
    plan = record(swap_rows, torch.zeros(2, 3), torch.zeros(3))
    a, b = torch.arange(6.0).view(2, 3), torch.full((3,), 9.0)
    assert plan(a.data_ptr(), b.data_ptr()).tolist() == [[9, 9, 9], [3, 4, 5]]
    assert empty.call_count == 2  # the result, and all scratch memory


@pytest.mark.parametrize(
    "function",
    [
        lambda a: a + 1,
        lambda a: a.new_empty(3).zero_(),
        lambda a: a.T.contiguous(),
        lambda a: a.new_empty(int(a[0, 0].item())),
        lambda a: a.new_empty(4)[1:],
        lambda a: a[None],
    ],
    ids=["arithmetic", "fill", "copy", "wait", "part", "input"],
)
def test_a_call_that_does_more_gets_no_plan(function):
    assert record(function, torch.ones(2, 3)) is None


def test_a_guard_passes_only_calls_like_its_own():
    a, b = torch.zeros(2, 3), torch.zeros(3, dtype=torch.int32)
    attempt = guards.guarded(lambda *addresses: addresses, (a, 1, (1, 2)), {"b": b, "c": None})

    def passes(a=a, number=1, sizes=(1, 2), **options):
        return attempt((a, number, sizes), {"b": b, "c": None} | options) is not None

    other = torch.ones(2, 3)
    assert attempt((other, 1, (1, 2)), {"b": b, "c": None}) == (other.data_ptr(), b.data_ptr())
    tensors = [a[:1], a[None], a.double(), a.T.contiguous().T, a.to("meta"), a.numpy(), None]
    tensors += [a.clone().requires_grad_(), a.as_subclass(type("Own", (torch.Tensor,), {}))]
    assert not any(passes(tensor) for tensor in tensors)
    assert not any(passes(number=number) for number in (2, 1.0, True, None, torch.tensor(1)))
    assert not any(passes(sizes=sizes) for sizes in ((1, 2.0), (1,), [1, 2]))
    assert not any((passes(b=b.long()), passes(c=b), passes(d=0)))
    assert attempt((a, 1), {"b": b, "c": None}) is attempt((a, 1, (1, 2), b, None), {}) is None
    modes = (
        torch.device("cpu"),
        FlopCounterMode(display=False),
        torch.autograd.forward_ad.dual_level(),
    )
    for mode in (*modes, FakeTensorMode(allow_non_fake_inputs=True), pointbox.backend("portable")):
        with mode:
            assert not passes()
    seen = []
    torch.vmap(lambda row: seen.append(passes()) or row)(a)
    torch.jit.trace(lambda a: seen.append(passes(a)) or a + 1, a, check_trace=False)
    assert seen == [False, False]
    assert passes()


def test_a_guard_leaves_gradients_to_autograd():
    weights = torch.nn.Parameter(torch.zeros(3))
    with torch.no_grad():
        attempt = guards.guarded(lambda address: address, (weights,), {})
        assert attempt((weights,), {})
    assert attempt((weights,), {}) is None


def cuda(values):
    return torch.tensor(values, device="cuda")


def call(name, given):
    first, *others = given
    return fields(getattr(pointbox, name)(given[first], **{key: given[key] for key in others}))


@on_gpu
@pytest.mark.parametrize("name", ONE_FOR_EACH_KERNEL)
@pytest.mark.parametrize("sizes", [(24, 6), (4800, 320)], ids=["small", "large"])
def test_cuda_plans_give_the_results_of_new_inputs(name, sizes):
    old = changed(arguments(name, *sizes), cuda)
    new = changed(changed(arguments(name, *sizes), lambda values: values * 1.25, "f"), cuda)
    wanted = call(name, new)
    kept = [call(name, old) for _ in range(4)]
    torch.testing.assert_close(call(name, new), wanted, rtol=0, atol=0)
    torch.testing.assert_close(kept[-1], kept[0], rtol=0, atol=0)


def pointnet_layers(points, features):
    """Every call that a PointNet++ makes of mmcv, with repeated points and empty balls."""
    picks = mmcv.furthest_point_sample(points, 30)
    centres = mmcv.gather_points(points.mT.contiguous(), picks).mT.contiguous() + 0.1
    distances, nearest = mmcv.three_nn(points, centres)
    yield from (picks, centres, distances, nearest, mmcv.ball_query(0, 0.2, 4, points, centres))
    for options in ({}, {"use_xyz": False}, {"normalize_xyz": True}):
        yield mmcv.QueryAndGroup(0.2, 4, **options)(points, centres, features)
    groups = mmcv.grouping_operation(features, nearest)
    assert groups._base is None  # autograd would not let a caller change a view
    yield groups
    yield mmcv.three_interpolate(features[..., :30], nearest, distances)


@pytest.mark.skipif(has_gpu(), reason="the next test runs these kernels")
def test_a_drop_ins_copies_as_kernels_equal_pytorchs():
    torch.manual_seed(0)
    points, features = torch.rand(1, 16, 3).repeat(1, 2, 1), torch.rand(1, 9, 32)
    BACKENDS["interpreter"].prepare()
    with BACKENDS["interpreter"].context(), mock.patch("pointbox.compat._shared.copies.RECORDER"):
        got = [*pointnet_layers(points, features)]
    torch.testing.assert_close(got, [*pointnet_layers(points, features)], check_stride=True)


@on_gpu
def test_cuda_plans_hold_a_drop_ins_whole_call():
    torch.manual_seed(0)
    for turn in range(5):
        points, features = torch.rand(2, 25, 3).repeat(1, 2, 1), torch.rand(2, 9, 50)
        wanted = [*pointnet_layers(points, features)]
        with mock.patch.object(Call, "run", autospec=True, side_effect=Call.run) as run:
            got = [*pointnet_layers(points.cuda(), features.cuda())]
        assert turn < 3 or not run.called
        torch.testing.assert_close(got, wanted, check_device=False, check_stride=True)


@on_gpu
def test_cuda_plans_skip_the_checks_only_for_what_passed_them():
    a, b = map(cuda, arguments("boxes_iou_bev")["a"])
    wanted = pointbox.boxes_iou_bev(a, b)
    for _ in range(3):
        pointbox.boxes_iou_bev(a, a, aligned=False)
    with mock.patch("pointbox._core.call.Call.array", side_effect=AssertionError):
        assert torch.equal(pointbox.boxes_iou_bev(a, b, aligned=False), wanted)
    assert torch.equal(pointbox.boxes_iou_bev(a, b.T.contiguous().T, aligned=False), wanted)
    assert pointbox.boxes_iou_bev(a, b.requires_grad_(), aligned=False).requires_grad
    with pytest.raises(TypeError, match="True or False"):
        pointbox.boxes_iou_bev(a, a, aligned=0)


@on_gpu
@pytest.mark.parametrize("compiled", [False, True])
def test_cuda_calls_in_a_fixed_order_are_expected_and_others_are_right(compiled):
    a, b = map(cuda, arguments("boxes_iou_bev")["a"])
    wanted = pointbox.boxes_iou_bev(a, b)
    iou = torch.compile(pointbox.boxes_iou_bev) if compiled else pointbox.boxes_iou_bev
    with torch.no_grad():
        for rows in [2, 3, 4] * 6 + [3, 3, 2, 4, 4, 5] + [2, 3, 4] * 2:
            assert torch.equal(iou(a[:rows], b), wanted[:rows])
        with mock.patch.object(calls, "_PLANS", None):
            assert all(torch.equal(iou(a[:rows], b), wanted[:rows]) for rows in (2, 3, 4))


@on_gpu
def test_cuda_plans_are_bounded(monkeypatch):
    monkeypatch.setattr(calls, "_MOST_PLANS", 8)
    for size in range(1, 40):
        pointbox.boxes_iou_bev(*torch.ones(2, size, 7, device="cuda"))
        assert len(calls._PLANS) <= 8


@on_gpu
def test_cuda_plans_follow_the_stream_and_can_be_captured():
    boxes = cuda(arguments("boxes_iou_bev")["a"])
    for _ in range(4):
        pointbox.boxes_iou_bev(boxes, boxes)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        got = pointbox.boxes_iou_bev(boxes, boxes)
    boxes[..., 3] *= 3
    graph.replay()
    assert torch.equal(got, pointbox.boxes_iou_bev(boxes, boxes))
