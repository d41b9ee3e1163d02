"""`pointbox sample` on a folder of scans, beside a loop over fpsample on the same cores.

Each side is a new process that reads, samples and writes every file. Its start-up counts.
"""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ..case import Options, Row, Target, version
from ..data import scan
from ..devices import Device, by_name
from .sampling import sample

_SAMPLES = 16384

# A child's peak memory starts from its parent's, so a small process stands between.
_METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run([sys.executable, *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print((time.perf_counter() - start) * 1e3, peak * (1 if sys.platform == "darwin" else 1024) / 1e6)
"""
_LOOP = """
import multiprocessing, os, sys
import fpsample, numpy as np
scans, output, count, height, cores = *sys.argv[1:3], *map(int, sys.argv[3:])
def one(name):
    points = np.fromfile(f"{scans}/{name}", np.float32).reshape(-1, 4)
    picks = fpsample.bucket_fps_kdline_sampling(points[:, :3], count, height, start_idx=0)
    points[picks].tofile(f"{output}/{name}")
os.mkdir(output)
with multiprocessing.get_context("fork").Pool(cores) as pool:
    pool.map(one, os.listdir(scans), 1)
"""


def _run(*arguments: object) -> tuple[float, float]:
    """The milliseconds that Python takes with these arguments, and its peak resident megabytes."""
    command = [sys.executable, "-c", _METER, *map(str, arguments)]
    ms, mb = map(float, subprocess.check_output(command).split())
    return ms, mb


@dataclass(frozen=True)
class Folder:
    name: str
    work: str
    files: int
    cpu: Target | None = None
    base: str | None = None
    devices: Sequence[str] = ("gpu", "cpu")

    def measure(self, device: Device, options: Options) -> Row:
        (xyz,) = scan()
        with tempfile.TemporaryDirectory() as folder:
            scans, ours = Path(folder, "scans"), Path(folder, "ours")
            scans.mkdir()
            # The fourth value is the point's index, so an output shows what was picked.
            np.column_stack([xyz, np.arange(len(xyz))]).astype(np.float32).tofile(scans / "0.bin")
            for number in range(1, self.files):
                (scans / f"{number}.bin").hardlink_to(scans / "0.bin")
            command = ["-m", "pointbox", "sample", "-n", _SAMPLES]
            command += ["--device", "cuda" if device.name == "gpu" else "cpu"]
            _run(*command, scans / "0.bin", "-o", Path(folder, "compiled.bin"))
            ms, mb = _run(*command, scans, "-o", ours)
            row: Row = {"ms": ms, "peak_mb": mb, "peers": {}}
            if device.name == "cpu":
                row["peers"]["fpsample"] = _measure_loop(scans, ours, Path(folder, "theirs"))
        if self.cpu and device.name == "cpu":
            row |= self.cpu._asdict()
        return row | ({"base": self.base} if self.base else {})


def _measure_loop(scans: Path, ours: Path, theirs: Path) -> Row:
    try:
        from fpsample import bucket_fps_kdline_sampling
    except ModuleNotFoundError:
        return {"note": "not installed"}
    cpu, attempt = by_name("cpu"), partial(bucket_fps_kdline_sampling, scan()[0], _SAMPLES)
    height = min([*range(6, 12)] * 5, key=lambda h: cpu.once(partial(attempt, h, start_idx=0))[1])
    ms, _ = _run("-c", _LOOP, scans, theirs, _SAMPLES, height, cpu.threads)
    mine, other = (np.fromfile(f / "0.bin", np.float32)[None, 3::4] for f in (ours, theirs))
    trial = sample(scan, _SAMPLES)(cpu)
    if (mine != trial.ours()).any() or trial.differs(trial.ours(), other):
        return {"note": "disagrees on the picks", "disagrees": True}
    return {"ms": ms, "differs": 0, "version": version("fpsample")}


# fmt: off
CASES = {
    "files": [
        Folder("files_100", "100 full scans to 16,384 points each", 100),
        Folder("files_1000", "1,000 full scans to 16,384 points each", 1000,
               Target(3, against="fpsample"), base="files_100"),
    ]
}
# fmt: on
