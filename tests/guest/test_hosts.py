"""Growth outside tasks, containers, several pools, and hosts that forbid things."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.guest.harness import CGROUPS, MIB, Daemon, Run, enforcer, free_mib, until


def outside_hog(name="hog"):
    """Takes more than the host has, unless a task of 500 MiB goes."""
    return subprocess.Popen([name, f"grow={free_mib() + 150}", "mark=grown", "await=done"])


def bystanders(daemon):
    runs = [Run("--name old --memory 200M -- hog how=huge grow=150 await=done")]
    daemon.task("old", 150)
    runs.append(Run("--name young --memory 550M -- hog how=huge grow=500 await=done"))
    daemon.task("young", 500)
    return runs


def test_bystanders_are_evicted_so_that_the_host_lives(govern):
    old, young = bystanders(govern())
    outside = outside_hog()
    assert "did nothing wrong" in young.ends(75).err
    until(Path("grown").exists)
    Path("done").touch()
    old.ends(0)
    assert outside.wait() == 0


def test_an_outside_runaway_can_be_killed_instead_unless_it_is_protected(govern):
    daemon = govern('[host]\noutside = "kill"\nprotect = ["data*"]')
    old, young = bystanders(daemon)
    idle = subprocess.Popen(["hog", "grow=100", "await=done"])
    assert outside_hog().wait(60) == -signal.SIGKILL
    assert young.poll() is None

    shutil.copy(shutil.which("hog"), "database")
    protected = outside_hog("./database")
    young.ends(75)
    until(Path("grown").exists)
    Path("done").touch()
    old.ends(0)
    assert (protected.wait(), idle.wait()) == (0, 0)


@pytest.fixture
def pod(govern):
    """A 700 MiB container, with a cgroup namespace of its own."""
    govern().stop()
    (CGROUPS / "pod").mkdir()
    (CGROUPS / "pod/memory.max").write_text("700M")
    enter = 'echo $$ >/sys/fs/cgroup/pod/cgroup.procs; exec unshare -Cm sh -c "$0" - "$@"'
    remount = 'umount -l /sys/fs/cgroup; mount -t cgroup2 pod /sys/fs/cgroup; exec "$@"'
    daemon = govern(prefix=["sh", "-c", enter, remount])
    yield daemon
    daemon.settles()
    daemon.stop()
    (CGROUPS / "pod/enforcer-outside").rmdir()
    (CGROUPS / "pod").rmdir()


def test_the_pool_follows_the_limit_of_its_container(pod):
    status = pod.inspect()
    assert status["host"]["total_bytes"] == 700 * MIB
    assert 450 * MIB < status["pools"][0]["capacity_bytes"] < 572 * MIB
    Run("--memory 600M -- true").ends(125)
    Run("--memory 50M -- hog how=populate grow=1200").ends(137)

    borrower = Run("--name borrower --memory 50M -- hog grow=400 hold")
    pod.task("borrower", 400)
    beside = "echo $$ >/sys/fs/cgroup/pod/enforcer-outside/cgroup.procs; exec hog grow=450"
    assert subprocess.run(["sh", "-c", beside]).returncode == 0
    borrower.ends(137)


def test_named_pools_are_apart_and_add_up(govern, here):
    pools = '[pool.a]\ncapacity = "300M"\n[pool.b]\ncapacity = "400M"'
    govern().stop()
    daemon = govern(pools, fresh=True)
    other = Daemon(here / "other", "/run/other.sock").start('[pool.c]\ncapacity = "200M"')
    try:
        borrower = Run("--name borrower --pool a --memory 50M -- hog grow=250 await=done")
        daemon.task("borrower", 250)
        assert "pool b (400M)" in Run("--pool b --memory 250M -- hog grow=900").ends(137).err
        env = os.environ | {"ENFORCER_SOCKET": other.socket}
        assert "pool c (200M)" in Run("--memory 50M -- hog grow=900", env=env).ends(137).err
        assert "use one of: a, b" in Run("--pool z -- true").ends(125).err
        books = [(p["name"], p["reserved_bytes"] // MIB) for p in daemon.inspect()["pools"]]
        assert books == [("a", 50), ("b", 0)]
        Path("done").touch()
        borrower.ends(0)
    finally:
        other.stop()


def test_where_bpf_is_forbidden_the_same_policy_runs_on_events(govern):
    no_bpf = ["setpriv", "--bounding-set=-bpf,-perfmon,-sys_admin"]
    daemon = govern(capacity=800, prefix=no_bpf)
    assert daemon.inspect()["tier"] == "events"
    assert "no last line" in daemon.log()
    Run("--memory 50M -- hog grow=700").ends(0, seconds=20)

    honest = Run("--name honest --memory 600M -- hog grow=400 await=go grow=190")
    daemon.task("honest", 400)
    for how in ("small", "populate"):
        Run(f"--memory 50M -- sh -c 'hog how={how} grow=1200; : >next'").ends(137)
    assert not Path("next").exists()
    Run("--memory 50M -- hog grow=330 mark=go hold").ends(137)
    honest.ends(0)


@pytest.mark.parametrize(
    ("spoil", "fix"),
    [
        ("umount -l /sys/fs/cgroup", "unified_cgroup_hierarchy"),
        ("mount -o remount,bind,ro /sys/fs/cgroup", "mount /sys/fs/cgroup writable"),
    ],
)
def test_without_a_writable_memory_controller_it_refuses_and_names_the_fix(govern, spoil, fix):
    govern().stop()
    command = ["unshare", "-m", "sh", "-c", f"{spoil}; exec enforcer daemon"]
    refused = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert refused.returncode == 1
    assert fix in refused.stderr
    assert "as root" in enforcer("daemon", user=2001).stderr
