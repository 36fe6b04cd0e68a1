"""The shipped units, under systemd as PID 1."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.guest.harness import MIB, ROOT, Daemon, Run, guard_is_up, until
from tests.manual import examples

PACKAGING = ROOT / "packaging"
LIMITS = Path("/etc/enforcer/enforcer.toml")


def systemctl(*arguments, check=True):
    return subprocess.run(["systemctl", *arguments], check=check, capture_output=True, text=True)


def main_pid():
    return int(systemctl("show", "--value", "-p", "MainPID", "enforcer").stdout)


@pytest.fixture
def daemon(here):
    assert Path("/proc/1/comm").read_text() == "systemd\n"
    daemon = Daemon(here)
    yield daemon
    systemctl("stop", "enforcer", check=False)
    daemon.stop()


@pytest.fixture
def service(daemon):
    if not Path("/usr/bin/enforcer").exists():
        Path("/usr/bin/enforcer").symlink_to(shutil.which("enforcer"))
    for unit in PACKAGING.glob("*.service"):
        shutil.copy(unit, "/run/units")
    LIMITS.parent.mkdir(exist_ok=True)
    LIMITS.write_text('[pool.default]\ncapacity = "600M"\n')
    systemctl("daemon-reload")
    systemctl("start", "enforcer")
    return daemon


def test_started_by_hand_it_asks_systemd_for_a_delegated_unit(daemon):
    daemon.start("")
    assert "/enforcer-tasks.service/" in Run("-- cat /proc/self/cgroup").ends(0).out
    daemon.stop()
    systemctl("stop", "enforcer-tasks")


def test_the_hardened_service_is_ready_when_it_says_so_and_can_kill(service):
    assert service.inspect()["tier"] == "bpf"
    killed = Run("--memory 50M -- hog grow=1500", user=2001).ends(137)
    assert "hog (pid" in killed.err
    service.settles()
    assert service.count("history_errors") == 0
    assert "VmLck:\t       0 kB" not in Path(f"/proc/{main_pid()}/status").read_text()


def test_reload_takes_a_good_file_and_fails_on_a_bad_one(service):
    LIMITS.write_text('[pool.default]\ncapacity = "500M"\n')
    systemctl("reload", "enforcer")
    until(lambda: service.inspect()["pools"][0]["capacity_bytes"] == 500 * MIB)
    LIMITS.write_text("[pool.default]\ncapacity = lots\n")
    assert systemctl("reload", "enforcer", check=False).returncode
    assert service.inspect()["pools"][0]["capacity_bytes"] == 500 * MIB


def test_restart_crash_and_watchdog_kill_no_task(service):
    run = Run("--name t --memory 100M -- hog grow=200 await=done", user=2001)
    task = service.task("t", 200)
    systemctl("restart", "enforcer")
    for number in (signal.SIGKILL, signal.SIGSTOP):
        assert service.task("t", 200)["id"] == task["id"]
        os.kill(pid := main_pid(), number)
        until(lambda pid=pid: main_pid() not in (0, pid), 60)
        until(lambda: systemctl("is-active", "enforcer", check=False).returncode == 0, 60)
    assert service.task("t", 200)["id"] == task["id"]

    until(guard_is_up)
    systemctl("stop", "enforcer")
    until(lambda: (Path(task_cgroup(run)) / "memory.high").read_text() == "max\n", 2)
    subprocess.run(["sh", "-ec", examples("operations", "sh")[1].replace("sudo ", "")], check=True)
    Path("done").touch()
    run.ends(0)


def task_cgroup(run):
    (child,) = Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()
    return "/sys/fs/cgroup" + Path(f"/proc/{child}/cgroup").read_text()[3:-1]
