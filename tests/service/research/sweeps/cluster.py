"""Runs a command beside a two-node Ray cluster, and kills one node in the middle of a run.

Ray listens on every address, so this is meant for a network namespace that has only loopback.
"""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.waiting import wait_for

HOST, PORT = "127.0.0.1", 6379
ADDRESS = f"{HOST}:{PORT}"
RUNS_BEFORE_THE_LOSS = 2
OUTPUT_FILE = "output"
NODE = {"node_ip_address": HOST, "num_cpus": 1, "num_gpus": 0, "object_store_memory": 80_000_000}


def keep_ray_at_home():
    """Even with statistics off, it reports that they are, and asks which cloud it is in."""
    Path("ray_bootstrap_config.yaml").write_text("{}")  # with one, it does not ask
    os.environ.update(
        HOME=str(Path.cwd()),
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="nowhere",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # it then takes loopback for its own address
        RAY_health_check_period_ms="500",
    )


@contextmanager
def environment(**variables):
    os.environ.update({name: str(value) for name, value in variables.items()})
    yield
    for name in variables:
        del os.environ[name]


def main():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "this is not a bare namespace"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    keep_ray_at_home()
    from ray.cluster_utils import Cluster  # it reads those variables as it is imported

    cluster, hung = Cluster(), Path("hung").resolve()
    # Ray favours the head, so its one core waits until the other node has had its share.
    with environment(WAIT_FOR_FILE=hung):
        cluster.add_node(gcs_server_port=PORT, include_dashboard=False, **NODE)
    with environment(HANG_AFTER=RUNS_BEFORE_THE_LOSS, HUNG_FILE=hung):
        worker = cluster.add_node(**NODE)
    with Path(OUTPUT_FILE).open("w") as output:
        command = subprocess.Popen(sys.argv[1:], stdout=output)
    wait_for(lambda: hung.exists() or command.poll() is not None, 300)
    cluster.remove_node(worker, allow_graceful=False)
    sys.exit(command.wait())


if __name__ == "__main__":
    main()
