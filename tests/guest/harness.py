"""Drives a real daemon, as an operator and as its users would."""

import os
import shlex
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from enforcer.client import Client, NoDaemon
from enforcer.kernel import meminfo

MIB = 1 << 20
ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
CGROUPS = Path("/sys/fs/cgroup")


def until(condition, seconds=30, what=None):
    """Returns the first true result."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"not within {seconds} s: {what or condition}"
        time.sleep(0.05)
    return result


def figure(path, key):
    line = next(each for each in Path(path).read_text().splitlines() if each.startswith(key))
    return int(line.removeprefix(key).split()[0])


def oom_kills():
    return figure("/proc/vmstat", "oom_kill ")


def available_mib():
    return figure("/proc/meminfo", "MemAvailable:") // 1024


def free_mib():
    """With what a large task has just left on the per-CPU lists."""
    return available_mib() + meminfo.parked() // MIB


def guards():
    return next(CGROUPS.glob("**/enforcer/guard/cgroup.procs")).read_text().split()


def guard_is_up():
    with suppress(OSError, StopIteration):
        # A guard that is exiting has no such line.
        locked = [figure(f"/proc/{pid}/status", "VmLck:") for pid in guards()]
        return locked and all(locked)
    return False


def task_cgroups():
    return [Path(top) for top, _, _ in os.walk(CGROUPS) if "/pool-" in os.path.dirname(top)]


def processes(name):
    """Those that are alive."""
    found = []
    for pid in sorted(int(each) for each in os.listdir("/proc") if each.isdigit()):
        with suppress(OSError):
            status = Path(f"/proc/{pid}/status").read_text()
            if status.startswith(f"Name:\t{name}\n") and "State:\tZ" not in status:
                found.append(pid)
    return found


def as_user(uid):
    return {"user": uid, "group": uid, "extra_groups": []}


def enforcer(arguments, **options):
    command = ["enforcer", *shlex.split(arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


class Run(subprocess.Popen):
    """`enforcer run`, in the background."""

    def __init__(self, arguments, **options):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        super().__init__(["enforcer", "run", *shlex.split(arguments)], **streams | options)

    def ends(self, status, seconds=90):
        self.out, self.err = self.communicate(timeout=seconds)
        assert self.returncode == status, self.err
        return self


class Daemon:
    def __init__(self, folder, socket="/run/enforcer/enforcer.sock"):
        self.folder, self.socket = Path(folder), socket
        self.config, self.log_file = self.folder / "enforcer.toml", self.folder / "log"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log_file.touch()
        self.process = None

    def write(self, limits):
        history = f'\n[history]\npath = "{self.folder}/history.db"\n'
        self.config.write_text(limits + history * ("[history]" not in limits))

    def start(self, limits=None, prefix=(), **options):
        if limits is not None:
            self.write(limits)
        with self.log_file.open("a") as log:
            self.process = subprocess.Popen(
                [*prefix, "enforcer", "daemon", "--config", self.config],
                env=os.environ | {"ENFORCER_SOCKET": self.socket},
                **{"stderr": log} | options,
            )
        until(self.answers, 60, "the daemon answers")
        return self

    def answers(self):
        assert self.process.poll() is None, self.log()
        try:
            return self.inspect()
        except NoDaemon:
            return None

    def reload(self, limits):
        """Returns whether the new rules were taken."""
        before = self.count("reloads"), self.count("reloads_refused")
        self.write(limits)
        self.process.send_signal(signal.SIGHUP)
        until(lambda: (self.count("reloads"), self.count("reloads_refused")) != before)
        return self.count("reloads") > before[0]

    def stop(self, number=signal.SIGTERM):
        if self.process:
            self.process.send_signal(number)
            self.process.send_signal(signal.SIGCONT)
            self.process.wait(30)
            self.process = None

    def log(self):
        return self.log_file.read_text()

    def inspect(self, task=None):
        return Client(self.socket).inspect(task)

    def count(self, counter):
        return self.inspect()["counters"].get(counter, 0)

    def task(self, name, at_least_mib=0, state="running"):
        """Waits until the task runs and holds that much."""

        def found():
            return [
                task
                for task in self.inspect()["tasks"]
                if (task["name"], task["state"]) == (name, state)
                and task["used_bytes"] >= at_least_mib * MIB
            ]

        return until(found, 60, f"{name} is {state} with {at_least_mib} MiB")[0]

    def cgroup(self, name):
        return Path(self.inspect(name)["cgroup"])

    def settles(self):
        """The books return to exactly zero, and no cgroup is left."""

        def empty():
            status = self.inspect()
            keys = ("reserved", "booked", "granted", "used", "borrowed")
            return not (
                any(pool[f"{key}_bytes"] for pool in status["pools"] for key in keys)
                or any(status[group] for group in ("tasks", "waiting", "residue"))
                or task_cgroups()
            )

        until(empty, 30, "the books return to zero")
        assert self.count("internal_errors") == 0, self.log()
