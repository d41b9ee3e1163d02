"""Runs a command on two Ray nodes on loopback, and kills a worker in the middle of a task."""

import contextlib
import json
import sys
import threading
import time

from pointbox.cli import _ray, main


def descendants():
    import psutil  # comes with Ray

    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            yield process, " ".join(process.cmdline())


def kill_a_busy_worker(killed):
    while not killed:
        for process, title in descendants():
            if title.startswith("ray::perform") and not killed:
                process.suspend()
                if process.cmdline()[0].startswith("ray::perform"):
                    killed.append(process.pid)
                    process.kill()
                else:
                    process.resume()
        time.sleep(0.1)


with _ray.on_loopback():
    from ray.cluster_utils import Cluster

    cluster, killed = Cluster(), []
    try:
        nodes = [cluster.add_node(num_cpus=1, no_monitor=True, **_ray.NODE_OPTIONS) for _ in "ab"]
        dashboards = [title for _, title in descendants() if "dashboard.py" in title]
        threading.Thread(target=kill_a_busy_worker, args=[killed], daemon=True).start()
        status = main([*sys.argv[1:], "--ray", cluster.address])
    finally:
        cluster.shutdown()
addresses = [node.node_ip_address for node in nodes]
print(
    json.dumps(
        {"status": status, "nodes": addresses, "killed": len(killed), "dashboards": dashboards}
    )
)
