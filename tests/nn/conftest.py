import pytest
from backends import has_gpu, require

on_gpu = pytest.mark.skipif(not has_gpu(), reason="PyTorch finds no GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=on_gpu)])
def device(request):
    torch = require("torch")
    torch.manual_seed(0)
    torch.compiler.reset()
    return request.param
