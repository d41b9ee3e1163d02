"""Runs tasks on Ray, which places them and retries those whose worker dies."""

import importlib
import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import metadata
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from .. import get_num_threads
from .._core import versions
from ._errors import UserError
from ._task import perform
from ._workers import Workers

LOCAL = "local"
_RETRIES = 3
_TASKS_PER_GPU = 4
_LEAST_ROOM = 64  # so that a cluster that scales with demand sees some
_CONNECT_S = 10
# Without the last, Ray serves on the machine's public address, and opens a socket to 8.8.8.8 to
# learn it. Despite its name, the variable holds on Linux too.
_LOOPBACK = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}

NODE_OPTIONS = {"include_dashboard": False, "resources": {"TPU": 0}}
"""For a node on loopback. On finding a TPU, Ray would ask Google's metadata server about it."""


@contextmanager
def on_loopback() -> Iterator[None]:
    """Keep the nodes started within from addressing any other host. Ray must not be imported yet.

    With the dashboard and usage statistics off, Ray still starts the dashboard's process. It asks
    the clouds' metadata servers where it runs. No option stops that, so the process is left out.
    """
    from unittest import mock  # slow to import, for the commands that need no Ray

    with mock.patch.dict(os.environ, _LOOPBACK):
        ray = import_ray()
        versions.private(ray, "_private.services.start_api_server")
        if versions.private(ray, "_private.ray_constants.ENABLE_RAY_CLUSTER"):
            raise UserError("cannot keep Ray on loopback, because it was imported earlier.")
        services = ray._private.services
        with mock.patch.object(services, "start_api_server", return_value=(None, None)):
            yield


def import_ray() -> Any:
    return importlib.import_module("ray")


def check_ray(address: str, device: str) -> None:
    """Refuse what cannot work. Ray itself would wait minutes for a wrong address."""
    if not find_spec("ray"):
        raise UserError("--ray needs Ray, the `ray` extra: pip install ray")
    if message := versions.shortfall("ray", metadata.version("ray")):
        raise UserError(message)
    if device not in ("cpu", "cuda"):
        raise UserError(
            f"Ray picks each task's GPU, so --device must be cpu or cuda, got {device}."
        )
    if address not in (LOCAL, "auto"):
        try:
            socket.create_connection(_host_and_port(address), _CONNECT_S).close()
        except OSError as error:
            raise UserError(f"cannot reach Ray at {address}: {error.strerror or error}.") from None


def _host_and_port(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.hostname and parts.port:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise UserError(f"--ray takes HOST:PORT, ray://HOST:PORT, auto or nothing, got {address}.")


@contextmanager
def ray_workers(address: str, device: str) -> Iterator[Workers]:
    """The cluster at an address, or for `LOCAL` a new one on this machine."""
    ray = _connect(address)
    try:
        resources = ray.cluster_resources()
        if device == "cuda" and address == LOCAL and not resources.get("GPU"):
            raise UserError("Ray finds no GPU on this machine. Try --device cpu.")
        gpus = 1 / _TASKS_PER_GPU if device == "cuda" else 0
        remote = ray.remote(num_gpus=gpus, max_retries=_RETRIES, max_calls=0)(perform).remote
        room = max(4 * int(resources.get("CPU", 0)), _LEAST_ROOM)
        yield Workers(lambda *arguments: remote(*arguments).future(), room)
    finally:
        ray.shutdown()


def _connect(address: str) -> Any:
    options: dict[str, Any] = {"logging_level": logging.ERROR}
    if address == LOCAL:
        options |= NODE_OPTIONS | {"num_cpus": get_num_threads()}
    here = address == LOCAL or (address != "auto" and _is_loopback(_host_and_port(address)[0]))
    try:
        with on_loopback() if here else nullcontext():
            import_ray().init(address, **options)
    except Exception as error:  # its type differs from cause to cause
        raise UserError(f"cannot use Ray: {' '.join(str(error).split())}") from None
    return import_ray()


def _is_loopback(host: str) -> bool:
    return host in ("localhost", "127.0.0.1", "::1")
