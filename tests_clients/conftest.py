"""Real detectors on the drop-ins. They need an environment of their own: `make test-clients`."""

import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def scans():
    """The folder of real scans, which their licences keep out of here."""
    if not os.environ.get("POINTBOX_DATA"):
        pytest.skip("POINTBOX_DATA does not name the folder of real scans")
    return Path(os.environ["POINTBOX_DATA"], "scans")
