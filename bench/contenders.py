"""enforcer and its peers, each keeping the same floor."""

import re
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from enforcer.client import Client
from enforcer.config.load import HOOKS
from tests.guest.harness import BUILD, Daemon

FLOOR_MIB = 200
PEERS = BUILD / "peers"


class Unmanaged:
    """Runs tasks as plain processes."""

    def __init__(self):
        self._started = []

    def start(self, command, memory, **streams):
        self._started.append(subprocess.Popen(command, **streams))
        return self._started[-1]

    def wait(self, task):
        return task.wait()

    def close(self):
        for task in self._started:
            task.kill()
        for task in self._started:
            task.wait()


class Managed:
    def __init__(self, daemon):
        self.daemon, self.client = daemon, Client()

    def start(self, command, memory, **streams):
        task = self.client.submit(command, memory=memory, **streams)
        return self.client.wait(task, "running")

    def wait(self, task):
        return self.client.wait(task).status

    def close(self):
        self.client.close()


@contextmanager
def nobody():
    tasks = Unmanaged()
    try:
        yield tasks
    finally:
        tasks.close()


@contextmanager
def enforcer(limits=f'[host]\nfloor = "{FLOOR_MIB}M"'):
    daemon = Daemon("/run/disk/bench")
    for history in daemon.folder.glob("history.db*"):
        history.unlink()
    tasks = Managed(daemon.start(limits))
    try:
        yield tasks
    finally:
        tasks.close()
        daemon.settles()
        daemon.stop()


@contextmanager
def _beside(command, start_s):
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        time.sleep(start_s)
        with nobody() as tasks:
            yield tasks
        assert process.poll() is None, f"{command} did not stay up"
    finally:
        process.kill()
        process.wait()


def earlyoom():
    """SIGKILL at the floor, at raised priority. Its polling rate has no setting."""
    floor = f"{FLOOR_MIB << 10},{FLOOR_MIB << 10}"
    return _beside([PEERS / "usr/bin/earlyoom", "-M", floor, "-s", "100,100", "-p"], 1)


def nohang(**settings):
    """Debian's configuration, with SIGKILL at the floor."""
    settings |= {f"{kind}_threshold_min_mem": f"{FLOOR_MIB} M" for kind in ("soft", "hard")}
    text = (PEERS / "etc/nohang/nohang.conf").read_text()
    for key, value in settings.items():
        text, found = re.subn(rf"(?m)^{key} *=.*", f"{key} = {value}", text)
        assert found == 1, key
    Path("/run/nohang.conf").write_text(text)
    program = ["nice", "-n", "-15", PEERS / "usr/sbin/nohang"]
    return _beside([*program, "--monitor", "--config", "/run/nohang.conf"], 6)


@contextmanager
def enforcer_watched():
    """With a live view open, a scrape every second, and every hook hanging."""
    hooks = "".join(f'{name} = "sleep 600"\n' for name in HOOKS)
    scrape = "while sleep 1; do busybox wget -qO- http://127.0.0.1:9757/metrics; done"
    with (
        enforcer(f'[host]\nfloor = "{FLOOR_MIB}M"\n[hooks]\n{hooks}') as tasks,
        _beside(["enforcer", "inspect", "--watch"], 1),
        _beside(["enforcer", "metrics"], 3),
        _beside(["sh", "-c", scrape], 1),
    ):
        yield tasks


CONTENDERS = {
    "enforcer": enforcer,
    "enforcer, watched": enforcer_watched,
    "earlyoom": earlyoom,
    "nohang": nohang,
    "nohang, 10 ms polls": lambda: nohang(min_sleep=0.01, post_zombie_delay=0.01),
}
