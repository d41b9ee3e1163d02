"""OpenPCDet's operators, in a process of their own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests_clients.models import toolboxes


@pytest.mark.usefixtures("scans")
def test_every_wrapper_works_on_cpu_tensors(tmp_path):
    paths = [*toolboxes.openpcdet(tmp_path).paths, *sys.path]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    script = Path(__file__).with_name("openpcdet_wrappers.py")
    subprocess.run([sys.executable, script], env=environment, check=True)
