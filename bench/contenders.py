"""enforcer and its peers. Each takes a floor in MiB, or None to run at its own defaults, and a
number of quiet tasks to have running."""

import json
import os
import re
import subprocess
import time
from contextlib import closing, contextmanager
from pathlib import Path

from bench.runners import HOME, UNIT, Enforced, OnRay, Plain, systemd
from enforcer.config.keys import HOOKS
from tests.guest.harness import BUILD, MIB, Daemon, available_mib, figure
from tests.schedulers.ray_cluster import cluster

PEERS = BUILD / "peers"
QUIET = ["hog", "hold"]
#: A thousand tasks fit in the guest only if each may reserve as little as it uses.
SMALL_TASKS = '[sizing]\ncold_start = "512K"\nminimum = "512K"\n'


def total_mib():
    return figure("/proc/meminfo", "MemTotal:") // 1024


@contextmanager
def beside(command, start_s):
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        time.sleep(start_s)
        yield process
        assert process.poll() is None, f"{command} did not stay up"
    finally:
        process.kill()
        process.wait()


@contextmanager
def enforcer(floor=None, crowd=0, limits=""):
    daemon = Daemon("/run/disk/bench")
    for history in daemon.folder.glob("history.db*"):
        history.unlink()
    limits += f'\n[host]\nfloor = "{floor}M"\n' * bool(floor) + SMALL_TASKS * bool(crowd)
    try:
        with closing(Enforced(daemon.start(limits))) as tasks:
            tasks.start_many(crowd, QUIET, "auto")
            time.sleep(2 * bool(crowd))
            yield tasks
        daemon.settles()
    finally:
        daemon.stop()


@contextmanager
def enforcer_watched(floor, crowd=0):
    """With a live view open, a scrape every second, and every hook hanging."""
    hooks = "".join(f'{name} = "sleep 600"\n' for name in HOOKS)
    scrape = "while sleep 1; do busybox wget -qO- http://127.0.0.1:9757/metrics; done"
    with (
        enforcer(floor, crowd, f"[hooks]\n{hooks}") as tasks,
        beside(["enforcer", "inspect", "--watch"], 1),
        beside(["enforcer", "metrics"], 3),
        beside(["sh", "-c", scrape], 1),
    ):
        yield tasks


@contextmanager
def nobody(floor=None, crowd=0, hard=False):
    with closing(Plain(hard)) as tasks:
        if crowd:
            tasks.start_many(crowd, QUIET, "16M")
        yield tasks


def memory_max(floor=None, crowd=0):
    return nobody(floor, crowd, hard=True)


@contextmanager
def earlyoom(floor, crowd=0):
    """Tuned: SIGKILL at the floor, at raised priority. Its polling rate has no setting."""
    options = ["-M", f"{floor << 10},{floor << 10}", "-s", "100,100", "-p"] if floor else []
    with nobody(floor, crowd) as tasks, beside([PEERS / "usr/bin/earlyoom", *options], 1):
        yield tasks


@contextmanager
def nohang(floor, crowd=0):
    """Tuned: SIGKILL at the floor, and polls 10 ms apart. Its unit raises its priority."""
    text = (PEERS / "etc/nohang/nohang.conf").read_text()
    settings = {f"{kind}_threshold_min_mem": f"{floor} M" for kind in ("soft", "hard")}
    settings |= {"min_sleep": 0.01, "post_zombie_delay": 0.01}
    for key, value in settings.items() if floor else ():
        text, found = re.subn(rf"(?m)^{key} *=.*", f"{key} = {value}", text)
        assert found == 1, key
    Path("/run/nohang.conf").write_text(text)
    program = ["nice", "-n", "-15", PEERS / "usr/sbin/nohang"]
    with (
        nobody(floor, crowd) as tasks,
        beside([*program, "--monitor", "--config", "/run/nohang.conf"], 4),
    ):
        yield tasks


def _brake(tasks, floor):
    """Pressure-based killers need the kernel to hold tasks back meanwhile. Returns the limit."""
    high = int((tasks.home / "memory.current").read_text()) + (available_mib() - floor) * MIB
    systemd("systemctl", "set-property", "--runtime", UNIT, f"MemoryHigh={high}")
    return high


def oomd_over(cgroup, threshold_mib, interval_s):
    """Kills in `cgroup` as soon as it holds that much."""
    detector = {"cgroup": cgroup, "threshold": str(threshold_mib), "duration": "0"}
    action = {"cgroup": f"{cgroup}/*", "post_action_delay": "0"}
    rules = {
        "name": "floor",
        "detectors": [["full", {"name": "memory_above", "args": detector}]],
        "actions": [{"name": "kill_by_memory_size_or_growth", "args": action}],
    }
    (folder := Path(f"/run/oomd-{interval_s}")).mkdir(exist_ok=True)
    (folder / "rules").write_text(json.dumps({"rulesets": [rules]}))
    options = ["-i", str(interval_s), "-C", folder / "rules", "-D", folder]
    return beside(["nice", "-n", "-20", PEERS / "usr/bin/oomd", *options], 2)


@contextmanager
def oomd(floor, crowd=0):
    """Tuned: memory.high at the floor, and a kill at the first poll that finds it passed."""
    debian = [PEERS / "usr/bin/oomd", "-i", "1", "-C", PEERS / "etc/oomd/oomd.json"]
    with (
        nobody(floor, crowd) as tasks,
        oomd_over(HOME, _brake(tasks, floor) // MIB + 1, 1) if floor else beside(debian, 2),
    ):
        yield tasks


@contextmanager
def systemd_oomd(floor, crowd=0):
    """Tuned: memory.high at the floor, and a kill at 1% pressure for a second."""
    limit, seconds = (1, 1) if floor else (50, 20)
    Path("/run/systemd/oom").mkdir(exist_ok=True)
    Path("/etc/systemd/oomd.conf").write_text(f"[OOM]\nDefaultMemoryPressureDurationSec={seconds}s")
    settings = ("ManagedOOMMemoryPressure=kill", f"ManagedOOMMemoryPressureLimit={limit}%")
    with nobody(floor, crowd) as tasks:
        if floor:
            _brake(tasks, floor)
        systemd("systemctl", "set-property", "--runtime", UNIT, *settings)
        systemd("systemd-run", "--unit=systemd-oomd", PEERS / "lib/systemd/systemd-oomd")
        try:
            time.sleep(2)
            yield tasks
        finally:
            systemd("systemctl", "is-active", "systemd-oomd")
            systemd("systemctl", "stop", "systemd-oomd")


@contextmanager
def ray_monitor(floor, crowd=0):
    """Tuned: its threshold at the floor, and polls 10 ms apart."""
    import ray

    tuned = floor and {
        "RAY_memory_usage_threshold": str(1 - floor / total_mib()),
        "RAY_memory_monitor_refresh_ms": "10",
    }
    with cluster(["a"], monitor=tuned or {}):
        ray.init(address=os.environ["RAY_ADDRESS"], log_to_driver=False)
        try:
            tasks = OnRay(ray)
            tasks.crowd = tasks.start_many(crowd, QUIET, None)
            yield tasks
        finally:
            ray.shutdown()


HOST_WIDE = [enforcer, earlyoom, nohang, oomd, systemd_oomd]


def label(contender, floor):
    name = {"memory_max": "memory.max"}.get(contender.__name__, contender.__name__)
    return name.replace("systemd_", "systemd-").replace("_", " ") + ", defaults" * (not floor)


def chosen(contenders, names):
    """Those named, with commas between; or all."""
    return [each for each in contenders if not names or each.__name__ in names.split(",")]
