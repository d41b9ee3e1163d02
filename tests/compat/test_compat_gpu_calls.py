"""On a GPU, a drop-in's call keeps its result once it has a plan, and adds no wait."""

import pytest
from backends import require

torch = require("torch")

from torch.utils._pytree import tree_leaves  # noqa: E402

from benchmarks.drop_ins import WAITING, calls  # noqa: E402

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="It needs a GPU")


def results(call):
    """A call that returns nothing has filled its last argument."""
    result = call()
    return [
        each
        for each in tree_leaves(call.args[-1] if result is None else result)
        if each is not None
    ]


def test_repeated_calls_give_the_first_result_without_waiting():
    for name, (call, _) in calls("cuda").items():
        first = [each.clone() for each in results(call)]
        torch.cuda.set_sync_debug_mode("default" if name in WAITING else "error")
        try:
            later = [results(call) for _ in range(20)]
        finally:
            torch.cuda.set_sync_debug_mode("default")
        torch.testing.assert_close(later, [first] * 20, rtol=0, atol=0, msg=name)


@pytest.mark.parametrize(
    ("library", "call", "message"),
    [
        ("pointops", "knn_query(2, x, wrong)[0]", "must rise to the number of rows"),
        ("torch_cluster", "knn_graph(x, 1, wrong)", "`batch` must be sorted"),
    ],
)
def test_a_wrong_layout_fails_an_assertion_on_the_device(python, library, call, message):
    script = f"""
import torch
from pointbox.compat._{library} import ops
x, wrong = torch.rand(3, 3).cuda(), torch.tensor([2, 1, 2]).cuda()
ops.{call}.cpu()
"""
    assert message in python("-c", script, status=1)
