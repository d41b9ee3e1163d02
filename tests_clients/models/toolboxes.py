"""Where the toolboxes are, and how to start a program on them with no compiled extension."""

import json
import os
import subprocess
import sys
import tarfile
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
CAMERA_ONLY = (
    *("CaDDN", "fcos3d", "imvotenet_faster", "imvoxelnet", "monoflex", "nuimages", "pgd", "smoke"),
)


class Result(NamedTuple):
    toolbox: str
    config: str
    runs: bool
    remark: str

    @classmethod
    def parse(cls, toolbox, config, line):
        """From a line that the worker printed."""
        return cls(toolbox, config, *json.loads(line))


def start(program, home, paths, clients=(), **options):
    """`program` under `pointbox run`, on a GPU if there is one."""
    import torch

    flags = [f"--compat={name}" for name in clients]
    flags += [] if torch.cuda.is_available() else ["--device=cpu"]
    paths = [*paths, ROOT, *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, filter(None, paths)))}
    command = [sys.executable, "-m", "pointbox", "run", *flags, *map(str, program)]
    return subprocess.Popen(command, cwd=home, env=environment, text=True, **options)


class Toolbox(NamedTuple):
    name: str
    home: Path  # where its programs start
    folder: Path  # of its configs
    pattern: str
    clients: list[str]  # naming spconv replaces the real one, which is here as an oracle
    paths: list[Path]

    def configs(self):
        """Those that take points."""
        names = (
            file.relative_to(self.folder).as_posix() for file in self.folder.glob(self.pattern)
        )
        return sorted(name for name in names if not any(word in name for word in CAMERA_ONLY))

    def start(self, *program, **options):
        return start(program, self.home, self.paths, self.clients, **options)

    def check(self, configs, log=None):
        """Each config's `Result`, from one process, or from another if a config ends that one."""
        waiting = list(configs)
        while waiting:
            files = [self.folder / config for config in waiting]
            program = ["-m", f"{__package__}.worker", self.name, *files]
            with self.start(*program, stdout=subprocess.PIPE, stderr=log) as worker:
                for line in worker.stdout:
                    yield Result.parse(self.name, waiting.pop(0), line)
            if waiting:
                remark = f"The process ended with status {worker.returncode}"
                yield Result(self.name, waiting.pop(0), False, remark)


def mmdetection3d(scratch, spconv=True):
    """Without `spconv`, it is as if that were not installed, and mmcv's sparse layers are used."""
    shipped = Path(find_spec("mmdet3d").origin).with_name(".mim")
    if not spconv:
        (scratch / "spconv.py").write_text("raise ImportError('hidden')")
    clients = ["mmcv", "minkowski", "torchsparse1", *["spconv"] * spconv]
    folder = shipped / "configs"
    return Toolbox("mmdetection3d", scratch, folder, "[!_]*/*.py", clients, [scratch, shipped])


def openpcdet(scratch):
    """Unpacks it, beside an empty torchvision: that is compiled, and only images need it."""
    with tarfile.open(Path(os.environ["POINTBOX_DATA"], "openpcdet.tar.xz")) as archive:
        archive.extractall(scratch, filter="data")
    root = scratch / "openpcdet"
    (root / "torchvision.py").touch()
    tools, clients = root / "tools", ["openpcdet", "spconv", "torch_scatter"]
    return Toolbox("OpenPCDet", tools, tools / "cfgs", "*_models/*.yaml", clients, [root])
