"""The operators inside PyTorch's compiler, exporter and transforms."""
# ruff: noqa: E402

import re
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from backends import fields, require

import pointbox
from pointbox._core.operator import OPERATORS, Operator

torch = require("torch")

from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch_steps import (
    BOUNDS,
    STEPS,
    Inputs,
    assert_equal,
    flat_model,
    inputs,
    model,
    python,
    with_gradients,
)

import pointbox.torch
from pointbox.compat import mmcv, torch_scatter

RELEASED = Path(__file__).parents[1] / "data/released"
SCHEMAS = Path(__file__).parents[1] / "data/torch_schemas.txt"


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        return self.function(*tensors)


@pytest.mark.parametrize("line", SCHEMAS.read_text().splitlines(), ids=lambda s: s.split("(")[0])
def test_a_released_schema_only_gains_arguments_with_defaults(line):
    """Saved programs depend on these. A release adds its new operators; no line may go."""
    name = line.removeprefix("pointbox::").split("(")[0]
    head, tail = map(re.escape, line.split(") -> "))
    schema = str(getattr(torch.ops.pointbox, name).default._schema)
    assert re.fullmatch(rf"{head}(, \S+ \w+=(\[.*?\]|[^,]+))*\) -> {tail}", schema)


def test_a_program_exported_by_the_first_release_agrees_with_its_results_there():
    """It is `model` and `flat_model` of that release, which called every forward operator."""
    program = torch.export.load(RELEASED / "operators.pt2")
    given = [t.requires_grad_(t.is_floating_point()) for t in program.example_inputs[0]]
    wanted = torch.load(RELEASED / "operators_results.pt")
    assert_close(with_gradients(program.module()(*given), given), wanted, rtol=1e-4, atol=1e-4)


@pytest.fixture(scope="module")
def dispatched():
    """The arguments that each operator gets in the model's forward and backward pass."""
    calls = {}

    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function.namespace == "pointbox":
                calls[function.name().removeprefix("pointbox::")] = args
            return function(*args, **kwargs or {})

    given = inputs(grad=True)
    with Spy():
        with_gradients(model(*given) + flat_model(*given), given)
    return calls


@pytest.mark.parametrize("name", OPERATORS)
def test_opcheck(dispatched, name):
    assert name in dispatched, "add a step that calls it to torch_steps.py"
    grad = OPERATORS[name].gradient is not None
    arguments = [
        a.detach().clone().requires_grad_(grad and a.is_floating_point())
        if isinstance(a, torch.Tensor)
        else a
        for a in dispatched[name]
    ]
    torch.library.opcheck(getattr(torch.ops.pointbox, name).default, arguments)


def test_plain_tensors_skip_the_dispatcher():
    given = inputs(grad=True)
    given = given._replace(boxes=torch.nn.Parameter(given.boxes))
    with mock.patch("pointbox._frameworks.torch.library.call") as call:
        with_gradients(model(*given), given)
    call.assert_not_called()


@pytest.mark.parametrize("mode", [torch.enable_grad, lambda: torch.device("cpu")])
def test_only_differentiable_results_require_gradients(mode):
    """A default device is a function mode, so it takes the registered operators."""
    with mode():
        results = {name: fields(step(inputs(grad=True))) for name, step in STEPS.items()}
    found = [(n, i) for n, rs in results.items() for i, r in enumerate(rs) if r.requires_grad]
    names = ("pool", "pairwise", "aligned", "giou", "gather", "blend", "group", "distances")
    names += ("softmax", "chamfer", "scatter", "cells", "sparse", "corners")
    assert found == [(name, 0) for name in names]


def test_results_may_be_changed_in_place_before_the_backward_pass():
    given = inputs(grad=True)
    for step in (STEPS["pool"], STEPS["aligned"]):
        wanted = with_gradients([fields(step(given))[0] * 2], given)
        assert_equal(with_gradients([fields(step(given))[0].mul_(2)], given), wanted)


def test_backward_pass_keeps_the_back_end_and_fills_no_unused_gradients():
    given, operator = inputs(grad=True), OPERATORS["pool_points"]
    with pointbox.backend("portable"):
        pooled = STEPS["pool"](given).pooled
    with (
        mock.patch.object(operator, "gradient", wraps=operator.gradient) as gradient,
        mock.patch.object(Operator, "kernel", autospec=True, side_effect=Operator.kernel) as kernel,
    ):
        pooled.sum().backward()
    assert gradient.call_args.args[0].upstream[1:] == (None, None)
    assert kernel.call_args.args[1] == "portable"


@pytest.mark.parametrize("model", [model, flat_model])
def test_compiles_whole_and_once_for_all_sizes(model):
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for sizes, stance in [((24, 6, 2), "default"), ((41, 9, 3), "fail_on_recompile")]:
        given = inputs(*sizes, grad=True)
        with torch.compiler.set_stance(stance):
            got = compiled(*given)
        assert_close(with_gradients(got, given), with_gradients(model(*given), given))


def detect(boxes, scores):
    kept = pointbox.gather_points(boxes, pointbox.nms3d(boxes, scores, 0.3, max_keep=7))
    return pointbox.boxes_iou3d(kept, kept, aligned=True), pointbox.boxes_iou_bev(kept, boxes)


@pytest.mark.parametrize(("backend", "grad"), [("aot_eager", True), ("inductor", False)])
def test_compiles_a_length_that_depends_on_the_data(backend, grad):
    compiled = torch.compile(detect, fullgraph=True, dynamic=True, backend=backend)
    for count in (40, 5):
        given = inputs(count=count, grad=grad)
        got, wanted = (f(given.boxes[0], given.scores[0]) for f in (compiled, detect))
        assert_close(with_gradients(got, given), with_gradients(wanted, given))


def test_compiles_dynamic_voxels_whose_number_depends_on_the_data():
    def encode(points, size):
        cells, _, voxel = pointbox.voxelize(points, size, BOUNDS)
        means = pointbox.scatter_points(points, voxel, cells.shape[0], reduce="mean")
        return means, *pointbox.hard_voxelize(points, [size, size, 4], BOUNDS, 2, 30)

    compiled = torch.compile(encode, fullgraph=True, dynamic=True, backend="aot_eager")
    for count, size in ((24, 1.0), (50, 1.0), (50, 0.5)):
        given = inputs(count, grad=True)
        got, wanted = (f(given.points[0], size) for f in (compiled, encode))
        assert_equal(with_gradients(got, given), with_gradients(wanted, given))


def test_compiles_python_and_numpy_arguments():
    def function(x, count, threshold, lengths, start, labels):
        return (
            pointbox.furthest_point_sample(x.points, count, lengths=lengths, start=start),
            *pointbox.roipoint_pool3d(x.points[0], None, x.boxes[0], count, lengths=lengths[0]),
            *pointbox.nms3d_padded(x.boxes, x.scores, threshold, count, labels=labels),
            *pointbox.ball_query(x.points, x.boxes, 3 * threshold, count, min_radius=threshold),
        )

    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    labels = np.arange(12, dtype=np.int32).reshape(2, 6) % 2
    for options in [(4, 0.3, [20, 3], 2, labels), (5, 0.6, [4, 22], 3, labels // 2)]:
        assert_equal(compiled(inputs(), *options), function(inputs(), *options))


def test_compiled_calls_are_still_checked():
    compiled = torch.compile(pointbox.furthest_point_sample, dynamic=True, backend="aot_eager")
    compiled(torch.rand(9, 3), 5)
    with pytest.raises(ValueError, match="`num_samples` must be at most"):
        compiled(torch.rand(4, 3), 5)
    assert compiled(torch.rand(6, 3), 5).shape == (5,)


@pytest.mark.parametrize("imports", ["torch, pointbox", "pointbox, torch"])
def test_compiled_call_may_be_the_first(imports):
    python(
        "-c",
        f"""
import {imports}
boxes = torch.tensor([[0.0, 0, 0, 4, 2, 3, 0], [0, 0, 1, 4, 2, 3, 0]])
compiled = torch.compile(lambda a: pointbox.boxes_iou3d(a, a), fullgraph=True, backend="eager")
with pointbox.backend("portable"):
    assert compiled(boxes).tolist() == [[1, 0.5], [0.5, 1]]
""",
    )


def test_exported_program_runs_in_another_process(tmp_path):
    def function(*tensors):
        return *model(*tensors), *detect(tensors[2][0], tensors[3][0])

    automatic = torch.export.Dim.DYNAMIC
    shapes = [{0: automatic, 1: automatic}] * 4 + [{0: automatic}, {0: automatic, 1: automatic}]
    program = torch.export.export(
        Module(function), tuple(inputs()), dynamic_shapes=(tuple(shapes),)
    )
    given = tuple(inputs(41, 9, 3))
    torch.export.save(program, tmp_path / "model.pt2")
    torch.save((given, function(*given)), tmp_path / "case.pt")
    code = """
import sys, torch, pointbox.torch
given, wanted = torch.load(sys.argv[2])
torch.testing.assert_close(torch.export.load(sys.argv[1]).module()(*given), wanted)
"""
    python("-c", code, tmp_path / "model.pt2", tmp_path / "case.pt")


@pytest.mark.parametrize("strict", [False, True])
def test_export_puts_no_bound_on_the_number_of_boxes(strict):
    rows = {0: torch.export.Dim("rows")}
    small, large = ((x.boxes[0], x.scores[0]) for x in (inputs(), inputs(count=40)))
    program = torch.export.export(
        Module(detect), small, dynamic_shapes=((rows, rows),), strict=strict
    )
    assert_equal(program.module()(*large), detect(*large))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("name", [name for name in STEPS if name not in ("sample", "suppress")])
def test_jit_trace_gives_eager_results_on_other_inputs(name):
    def step(*tensors):
        return tuple(fields(STEPS[name](Inputs(*tensors))))

    traced = torch.jit.trace(step, tuple(inputs()), check_trace=False)
    other = inputs(size=40, count=9, batch=3, seed=1)
    assert_equal(traced(*other), step(*other))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "step",
    [
        STEPS["sample"],  # these two take a count from a shape
        STEPS["suppress"],
        lambda x: mmcv.voxelization(x.points[0], [1, 1, 1], BOUNDS, -1),
        lambda x: pointbox.nms3d(x.boxes[0], x.scores[0], 0.3),
        lambda x: pointbox.voxelize(x.points, 1.0),
        lambda x: pointbox.voxelize_padded(x.points, x.scores[0, :3], BOUNDS, 9),
        lambda x: pointbox.radius_pairs(x.points[0], x.boxes[0], 1.0),
        lambda x: pointbox.furthest_point_sample(x.points[0], x.lengths, offsets=[0, 9, 24]),
        lambda x: torch_scatter.scatter(x.scores[0], x.indices[0, :, 0].abs()),
    ],
)
def test_jit_trace_is_refused_where_it_would_keep_a_value_of_the_example(step):
    with pytest.raises(RuntimeError, match="pointbox cannot be traced"):
        torch.jit.trace(lambda *tensors: step(Inputs(*tensors)), tuple(inputs()))


@pytest.mark.parametrize("name", ["auto", "portable"])
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_autocast_changes_nothing(name, half):
    given = inputs(grad=True)
    given = given._replace(features=given.features.to(half))
    with pointbox.backend(name):
        wanted = with_gradients(model(*given), given)
        with torch.autocast("cpu", torch.bfloat16):
            assert_equal(with_gradients(model(*given), given), wanted)
            assert pointbox.boxes_iou3d(given.boxes.to(half), given.boxes.to(half)).itemsize == 4


def test_inference_mode():
    given = inputs(grad=True)
    with torch.inference_mode():
        got = model(*inputs()), model(*given)
    assert_equal(got, (model(*inputs()),) * 2)


def test_meta_tensors():
    given, real = inputs(device="meta", grad=True), inputs(grad=True)
    got, wanted = with_gradients(model(*given), given), with_gradients(model(*real), real)
    assert [(t.shape, t.dtype, t.is_meta) for t in got] == [
        (t.shape, t.dtype, True) for t in wanted
    ]
    with pytest.raises(TypeError, match="nms3d_padded"):
        pointbox.nms3d(given.boxes[0], given.scores[0], 0.5)


def test_tensor_subclasses():
    first, second = inputs(), inputs(seed=1)
    got = pointbox.boxes_iou3d(first.boxes, TwoTensor(first.boxes, second.boxes))
    assert_equal(
        [got.a, got.b], [pointbox.boxes_iou3d(first.boxes, x.boxes) for x in (first, second)]
    )


@pytest.mark.parametrize("axes", [(0,) * 6, (None, 2, 1, None, 0, None)])
def test_vmap(axes):
    several = zip(*(inputs(seed=seed) for seed in range(3)), strict=True)
    given = [t[0] if a is None else torch.stack(t, a) for t, a in zip(several, axes, strict=True)]
    given = [t.requires_grad_(t.is_floating_point()) for t in given]
    each = [
        model(*(t if a is None else t.select(a, i) for t, a in zip(given, axes, strict=True)))
        for i in range(3)
    ]
    wanted = [torch.stack(results) for results in zip(*each, strict=True)]
    got = torch.vmap(model, axes)(*given)
    assert_close(with_gradients(got, given), with_gradients(wanted, given))


def test_vmap_of_nms3d_points_to_the_padded_form():
    given = inputs()
    with pytest.raises(TypeError, match="nms3d_padded"):
        torch.vmap(lambda *scene: pointbox.nms3d(*scene, 0.5))(given.boxes, given.scores)


def test_functional_gradients():
    given = inputs(grad=True)

    def loss(*leaves):
        results = model(*Inputs(*leaves, *given[3:]))
        return sum(result.sin().sum() for result in results if result.requires_grad)

    wanted = with_gradients(model(*given), given)[-3:]
    assert_close(torch.func.grad(loss, (0, 1, 2))(*given[:3]), wanted)


def test_jacobians():
    def function(boxes):
        return pointbox.boxes_iou3d(boxes, inputs().boxes[0] + 0.125)

    boxes = inputs().boxes[0]
    wanted = torch.autograd.functional.jacobian(function, boxes)
    assert wanted.any()
    assert_close(torch.func.jacrev(function)(boxes), wanted)
    with torch.no_grad():
        assert_close(torch.func.jacrev(function)(boxes), wanted)
    assert_close(torch.autograd.functional.jacobian(function, boxes, vectorize=True), wanted)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_derivatives_that_do_not_exist_are_errors_rather_than_zeros():
    given = inputs(grad=True)
    (slope,) = torch.autograd.grad(STEPS["aligned"](given).sum(), given.boxes, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        (slope.square().sum() + given.boxes.sum()).backward()
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(inputs().boxes, inputs().boxes)
        with pytest.raises(NotImplementedError, match="jvp"):
            pointbox.boxes_iou3d(dual, dual)


def test_deterministic_gradients(request):
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    torch.use_deterministic_algorithms(True)
    given = inputs(2000, 300, grad=True)
    assert_equal(*(with_gradients(model(*given), given) for _ in range(2)))
