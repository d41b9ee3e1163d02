"""Measures cases in a process of its own, so that a crash or a hang loses only one row."""

import faulthandler
import platform
import traceback

from . import cases, data, devices
from .case import Options, Row, Skip, describe, version

_SOFTWARE = {"gpu": ("torch", "triton"), "cpu": ("numpy", "numba")}


def identify(name: str, device_name: str) -> Row:
    """The part of a row that says what ran, and on what."""
    group, case = cases.collect()[name]
    device = devices.by_name(device_name)
    software = [f"{package} {version(package)}" for package in _SOFTWARE[device.name]]
    return {
        "case": name,
        "group": group,
        "work": case.work,
        "device": device.name,
        "hardware": device.hardware,
        "threads": device.threads,
        "data": data.SOURCE,
        "software": [f"Python {platform.python_version()}", *software],
    }


def measure(name: str, device_name: str, options: Options, timeout: float) -> Row:
    (_, case), device = cases.collect()[name], devices.by_name(device_name)
    row = identify(name, device_name)
    faulthandler.dump_traceback_later(timeout, exit=True)
    try:
        row |= case.measure(device, options)
    except Skip as reason:
        row["skipped"] = str(reason)
    except Exception as error:
        traceback.print_exc(limit=-3)
        row["error"] = describe(error)
        device.wait()  # raises if the GPU is now unusable, which gets the next case a new process
    finally:
        faulthandler.cancel_dump_traceback_later()
    return row
