"""CUDA graphs, the compiler, autocast and determinism on a real GPU."""

import pytest
from backends import fields, has_gpu

import pointbox

if not has_gpu():
    pytest.skip("PyTorch finds no GPU", allow_module_level=True)

import torch
from torch.testing import assert_close
from torch_steps import STEPS, assert_equal, inputs, model, with_gradients


def assert_same_pass(got, wanted):
    """Gradients may be summed in another order."""
    for array, other in zip(got, wanted, strict=True):
        slack = 1e-3 if array.is_floating_point() else 0
        assert_close(array, other, rtol=slack, atol=slack)


@pytest.mark.parametrize(
    ("name", "size", "count"),
    [(name, *sizes) for name in STEPS for sizes in [(24, 6), (5000, 300)]]
    + [("sample", 40_000, 6), ("ball", 40_000, 4000), ("nearest", 40_000, 4000)]
    + [("suppress", 24, 40_000)],
)
def test_cuda_graph_replays_forward_and_backward_on_new_data(name, size, count):
    def both_passes(given):
        return with_gradients(fields(STEPS[name](given)), given)

    both_passes(inputs(size, count, device="cuda", grad=True))  # compiles the kernels
    static, graph = inputs(size, count, device="cuda", grad=True), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = both_passes(static)
    for seed in (1, 2):
        fresh = inputs(size, count, seed=seed, device="cuda", grad=True)
        for tensor, values in zip(static, fresh, strict=True):
            tensor.detach().copy_(values.detach())
        graph.replay()
        assert_same_pass(got, both_passes(fresh))


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_cuda_graph_refuses_lengths_on_the_host():
    points = inputs(device="cuda").points
    with pytest.raises(TypeError, match="CUDA graph"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        pointbox.furthest_point_sample(points, 4, lengths=[9, 9])


@pytest.mark.parametrize(
    "options",
    [{"backend": "aot_eager", "dynamic": True}, {"mode": "reduce-overhead", "dynamic": False}],
    ids=["dynamic", "inductor-graphs"],
)
def test_cuda_compile(options):
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, **options)
    for seed in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        given = inputs(5000 + seed * options["dynamic"], 300, seed=seed, device="cuda", grad=True)
        got = with_gradients(compiled(*given), given)
        assert_same_pass(got, with_gradients(model(*given), given))


def test_cuda_autocast_changes_nothing():
    given = inputs(device="cuda")
    given = given._replace(features=given.features.half())
    wanted = model(*given)
    with torch.autocast("cuda"):
        assert_equal(model(*given), wanted)


def test_cuda_vmap():
    several = [inputs(seed=seed, device="cuda") for seed in range(3)]
    got = torch.vmap(model)(*map(torch.stack, zip(*several, strict=True)))
    for i, given in enumerate(several):
        assert_close([result[i] for result in got], model(*given))


@pytest.mark.parametrize("backend", ["auto", "portable"])
@pytest.mark.parametrize("name", ["pool", "pairwise", "aligned", "gather", "blend"])
def test_cuda_deterministic_gradients(name, backend, request):
    """Few points and many boxes, so that many rows add to each point."""
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    torch.use_deterministic_algorithms(True)
    given = inputs(200, 2000, device="cuda", grad=True)
    with pointbox.backend(backend):
        first, *others = (with_gradients(fields(STEPS[name](given)), given) for _ in range(5))
    assert first[-1].any()
    for other in others:
        assert_equal(other, first)
