"""`activate` and ``pointbox run``, on made-up clients. Each runs in a process of its own."""

import sys

import pytest
from backends import require

from pointbox.compat import activate

# A module that is served whole and needs no PyTorch, so that these processes start quickly.
PROBE = "from pcdet import version"
ACTIVATE = "import pointbox.compat; pointbox.compat.activate('openpcdet')"
REMEDY = "To get it, build OpenPCDet: `python setup.py develop` in its folder"
RUN = ("-m", "pointbox", "run")


def test_mmcvs_wrappers_are_replaced_before_anything_binds_them(write, python):
    require("torch")
    write("mmcv/__init__.py")
    write("mmcv/ops/__init__.py", "from .knn import knn")
    write("mmcv/ops/knn.py", "from mmcv import _ext\nknn = None\nassert hasattr(_ext, 'any')")
    write(
        "script.py",
        """
        import importlib.util, inspect, sys, pointbox.compat
        import mmcv  # its operators are not imported yet
        pointbox.compat.activate("mmcv")
        assert "torch" not in sys.modules
        assert importlib.util.find_spec("mmcv._ext").loader
        from mmcv.ops import knn
        assert "knn = None" in inspect.getsource(sys.modules["mmcv.ops.knn"])
        hooks, environment = list(sys.meta_path), dict(__import__("os").environ)
        pointbox.compat.activate("mmcv")
        assert (hooks, environment) == (sys.meta_path, dict(__import__("os").environ))
        print(knn.__module__, mmcv._ext.knn_forward.__module__)
        """,
    )
    assert (
        python("script.py")
        == "pointbox.compat._mmcv.ops.points pointbox.compat._mmcv.extension.native"
    )


@pytest.mark.parametrize(
    ("compiled", "cause"),
    [
        (None, f"is not installed. {REMEDY}"),
        ("", "lacks it too"),
        ("raise ImportError('undefined symbol')", f"does not load: undefined symbol. {REMEDY}"),
    ],
)
def test_a_missing_operator_raises_only_when_called(write, python, compiled, cause):
    if compiled is not None:
        write("pcdet/version.py", compiled)
    script = f"{ACTIVATE}; {PROBE}; f = version.operator; f(1, b=2)"
    assert python("-c", script, status=1).endswith(
        "NotImplementedError: pointbox has no drop-in for "
        f"`pcdet.version.operator`, and the compiled module {cause}."
    )


def test_a_compiled_module_keeps_its_other_operators(write, python):
    require("torch")
    write("pcdet/version.py", "__version__ = '0.6.0'")
    write("pcdet/ops/bev_pool/bev_pool_ext.py", "def bev_pool_v2(): return 42")
    script = f"{ACTIVATE}; from pcdet.ops.bev_pool import bev_pool_ext; import pcdet"
    script += "; print(bev_pool_ext.bev_pool_v2(), pcdet.__version__)"
    assert python("-c", script) == "42 0.6.0"


def test_too_late_is_an_error(write, python):
    write("pcdet/version.py", "__version__ = '0.6.0'")
    assert "too late to activate 'openpcdet'" in python("-c", f"import pcdet; {ACTIVATE}", status=1)


def test_an_unknown_name_is_an_error():
    with pytest.raises(ValueError, match=r"`name` must be one of .*'mmcv', .* got 'mmdet3d'"):
        activate("mmdet3d")


def test_activation_reaches_spawned_workers_and_other_pythons(write, python):
    write("sitecustomize.py", "import builtins; builtins.customised = True")
    write(
        "script.py",
        f"""
        import subprocess, sys
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import get_context

        def work():
            {PROBE}
            return version.__spec__.origin, customised

        if __name__ == "__main__":
            {ACTIVATE}
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                print(*pool.submit(work).result(), flush=True)
            rank = "import sys; assert 'pointbox' not in sys.modules; {PROBE}; print('served')"
            subprocess.run([sys.executable, "-c", rank], check=True)
        """,
    )
    assert python("script.py").split() == ["pointbox", "True", "served"]


def test_run_passes_on_arguments_and_the_exit_status(write, python):
    write("my tools/train.py", f"import sys; {PROBE}; sys.exit(f'{{__name__}} {{sys.argv}}')")
    arguments = ["my tools/train.py", "--compat", "a b", "--", "-h"]
    assert python(*RUN, *arguments, status=1) == f"__main__ {arguments}"
    python(*RUN, "--compat", "openpcdet", sys.executable, "-c", f"{PROBE}; exit(7)", status=7)


def test_run_serves_only_the_clients_named(python):
    error = python(*RUN, "--compat", "mmcv", sys.executable, "-c", PROBE, status=1)
    assert "No module named 'pcdet.version'" in error


def test_run_says_what_it_cannot_start(python):
    assert "Name a program" in python(*RUN, status=1)
    assert "Cannot run no-such-program" in python(*RUN, "no-such-program", status=1)
    assert "absent.py" in python(*RUN, "absent.py", status=2)


def test_run_takes_a_module(write, python):
    write("tools/train.py", f"import sys; {PROBE}; print(__name__, sys.argv[1:])")
    assert python(*RUN, "-m", "tools.train", "-m", "-h") == "__main__ ['-m', '-h']"


def test_run_can_keep_a_program_that_asks_for_cuda_on_the_cpu(write, python):
    require("torch")
    write(
        "script.py",
        """
        import io, sys, threading
        assert "torch" not in sys.modules
        import torch

        torch.cuda.set_device(0)
        layer, x = torch.nn.Linear(2, 1).cuda().to("cuda:0"), torch.ones(2, device="cuda")
        layer(x.cuda(non_blocking=True)).backward()
        made = [layer.weight.grad, x.to(torch.device("cuda"), torch.half), x.to(device=0)]
        made += [torch.cuda.IntTensor(3), x.new_zeros(1, device=torch.cuda.current_device())]
        thread = threading.Thread(target=lambda: made.append(x.cuda()))
        thread.start(), thread.join(), torch.cuda.synchronize()

        file = io.BytesIO()  # as if it had been saved from a GPU
        torch.serialization.register_package(0, lambda _: "cuda:1", lambda *_: None)
        torch.save(x, file)
        made += [torch.load(io.BytesIO(file.getvalue()), at) for at in (None, "cuda")]
        assert isinstance(x.type(torch.cuda.LongTensor), torch.cuda.LongTensor)
        assert torch.cuda.BoolTensor is not torch.BoolTensor
        assert not torch.cuda.is_available() and x.to("meta").is_meta
        print(len(made), {str(each.device) for each in made}, made[1].dtype, made[3].dtype)
        """,
    )
    assert python(*RUN, "--device", "cpu", "script.py") == "8 {'cpu'} torch.float16 torch.int32"


def test_the_cpu_also_serves_backward_passes_storages_slices_and_histograms(write, python):
    require("torch")
    write(
        "script.py",
        """
        import torch

        class Doubled(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: 2 * x)
            backward = staticmethod(lambda ctx, upstream: torch.full((1,), 2.0, device="cuda"))

        x = torch.ones(1, requires_grad=True)
        Doubled.apply(x).backward()
        torch.save(x.grad, "saved.pt")
        loaded = torch.load("saved.pt", lambda storage, place: storage.cuda())
        assert torch.randperm(3, device=x.get_device()).is_cpu
        assert torch.ones(3, 3)[:, :2].cuda().view(-1).shape == (6,)
        print(loaded.tolist(), torch.histc(torch.tensor([-1, 0, 2, 2]), 3, 0, 2).tolist())
        """,
    )
    assert python(*RUN, "--device", "cpu", "script.py") == "[2.0] [1, 0, 2]"
