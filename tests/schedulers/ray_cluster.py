"""A real Ray cluster on the guest's loopback, with timeouts that suit an emulated machine."""

import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.guest.harness import CGROUPS, MIB, until
from tests.manual import examples

ADDRESS = "127.0.0.1:6379"
SETTINGS = """
USAGE_STATS_ENABLED=0 prestart_worker_first_driver=0 enable_worker_prestart=0 event_stats=0
enable_metrics_collection=0 task_events_report_interval_ms=0 worker_register_timeout_seconds=600
agent_register_timeout_ms=600000 gcs_server_port_wait_time_s=300 py_gcs_connect_timeout_s=300
gcs_server_request_timeout_seconds=300 gcs_rpc_server_connect_timeout_s=120
raylet_start_wait_time_s=300 DASHBOARD_STARTUP_TIMEOUT_S=300 health_check_timeout_ms=120000
health_check_failure_threshold=100 grpc_keepalive_timeout_ms=300000
"""
AS_THE_MANUAL_SAYS = dict(re.findall(r"(RAY_\w+)=(\w+)", *examples("ray", "text")))
# Ray reads these as it is imported.
os.environ |= dict(f"RAY_{setting}".split("=") for setting in SETTINGS.split())
os.environ |= {"RAY_ADDRESS": ADDRESS, "RAY_AUTH_MODE": "token"}
os.environ["RAY_AUTH_TOKEN"] = os.urandom(32).hex()


def _start(number, pool, memory_mib, cpus, env):
    options = f"""
        --node-ip-address=127.0.0.1 --num-cpus={cpus} --object-store-memory={100 * MIB}
        --include-log-monitor=false --disable-usage-stats --resources={{"{pool}":100}}
        --dashboard-agent-grpc-port=70{number}1 --dashboard-agent-listen-port=70{number}2
        --metrics-export-port=70{number}3 --runtime-env-agent-port=70{number}4
        --min-worker-port=1{number + 1}000 --max-worker-port=1{number + 1}999
    """.split()
    options += [f"--memory={memory_mib * MIB}"] if memory_mib else []
    head = ["--head", "--port=6379", "--include-dashboard=false", "--no-monitor"]
    options += [f"--address={ADDRESS}"] if number else head
    enter = f'echo $$ >{CGROUPS}/ray/cgroup.procs; exec ray start "$@" >>/run/ray.log 2>&1'
    command = ["sh", "-c", enter, "sh", *options]
    # The second node's object store is charged to the tasks that fill it.
    env = env | {"ENFORCER_POOL": pool} | ({"RAY_preallocate_plasma_memory": "0"} if number else {})
    started = subprocess.run(command, env=env, cwd="/")
    assert started.returncode == 0, Path("/run/ray.log").read_text()


@contextmanager
def cluster(pools, memory_mib=None, cpus=2, monitor=None):
    """One node for each pool name, all on one address. `monitor` turns Ray's memory monitor on,
    with those settings."""
    Path("/etc/hosts").write_text(f"127.0.0.1 localhost {os.uname().nodename}\n")
    env = os.environ | {"OMP_NUM_THREADS": "1"}
    env |= AS_THE_MANUAL_SAYS if monitor is None else monitor
    (CGROUPS / "ray").mkdir()
    try:
        for number, pool in enumerate(pools):
            _start(number, pool, memory_mib, cpus, env)
        yield
    finally:
        (CGROUPS / "ray/cgroup.kill").write_text("1")
        until(lambda: "populated 0" in (CGROUPS / "ray/cgroup.events").read_text())
        (CGROUPS / "ray").rmdir()
