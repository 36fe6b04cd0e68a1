"""Enforcement goes on through each fault."""

import fcntl
import os
import signal
import sqlite3
import subprocess
import time
from pathlib import Path

import pytest

from tests.guest.harness import CGROUPS, MIB, Run, enforcer, figure, processes, until


def still_enforces():
    assert "was killed" in Run("--memory 50M -- hog how=huge grow=1500").ends(137).err
    Run("--memory 50M -- hog grow=100").ends(0)


def sh(script):
    return subprocess.check_output(["sh", "-ec", script], text=True).strip()


@pytest.fixture
def stalled_disk(here):
    """A frozen file system: whoever writes to it sleeps, and no signal can wake them."""
    sh("mkdir disk; truncate -s 32M image; mkfs.ext4 -q image; mount -o loop image disk")
    sh("fsfreeze -f disk")
    yield lambda: sh("fsfreeze -u disk")
    subprocess.run("fsfreeze -u disk; umount -l disk", shell=True, capture_output=True)


def test_an_unkillable_victim_is_reported_stuck_and_the_host_moves_on(govern, stalled_disk, here):
    daemon = govern(f'[host]\nkill_window = "3s"\n[hooks]\nstuck = "cat >{here}/told"', 500)
    victim = Run("--name victim --memory 100M -- hog how=shared grow=250 mark=disk/x")
    daemon.task("victim", 250)
    until(lambda: " D " in Path(f"/proc/{processes('hog')[0]}/stat").read_text())

    # Shared memory cannot be taken from it, so the pool has to stretch for the lender.
    Run("--memory 400M -- hog grow=390").ends(0)
    assert victim.wait(30) == 137
    daemon.task("victim", state="stuck")
    status = daemon.inspect()
    (pool,), (stuck,) = status["pools"], status["tasks"]
    assert pool["reserved_bytes"] == 0
    assert pool["booked_bytes"] == stuck["used_bytes"] > 0
    still_enforces()
    assert daemon.log().count(f"kill task={stuck['id']}") == 3
    until(lambda: Path("told").exists() and stuck["id"] in Path("told").read_text())
    stalled_disk()
    assert "will not die" in victim.ends(137).err


def test_a_full_disk_costs_nothing_but_time(govern, here):
    sh("mkdir small; mount -t tmpfs -o size=1M small small")
    try:
        daemon = govern(f'[history]\npath = "{here}/small/history.db"', capacity=300, fresh=True)
        subprocess.run("cat /dev/zero >small/filler", shell=True, capture_output=True)
        still_enforces()
        until(lambda: daemon.count("history_errors"))
        Path("small/filler").unlink()
        history = sqlite3.connect("small/history.db")
        until(lambda: history.execute("SELECT count(*) FROM attempts").fetchone() == (2,))
        history.close()
    finally:
        sh("umount -l small")


def test_a_blocked_log_pipe_stops_nothing(govern):
    unread, log = os.pipe()
    os.write(log, bytes(fcntl.fcntl(log, fcntl.F_GETPIPE_SZ)))
    govern(capacity=300, stderr=log)
    still_enforces()
    os.close(log)
    os.close(unread)


def test_events_that_find_the_ring_full_are_counted_and_recovered(govern, client):
    daemon = govern()
    os.mkfifo("gate")
    gate = os.open("gate", os.O_RDWR)
    command = ["sh", "-c", "read go <gate; exec hog how=populate grow=3 hold"]
    tasks = [client.submit(command, memory="2M", max="2M", kind="ring") for _ in range(270)]
    for task in tasks:
        client.wait(task, "running")
    daemon.process.send_signal(signal.SIGSTOP)
    os.write(gate, b"\n" * len(tasks))
    pool = CGROUPS / "enforcer/pool-default/memory.stat"
    try:
        until(lambda: figure(pool, "anon ") > len(tasks) * 3 * MIB, 60)
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    assert {client.wait(task).verdict["cause"] for task in tasks} == {"max"}
    assert daemon.count("events_dropped") > 0
    os.close(gate)


@pytest.mark.parametrize("jump_s", [86400 * 400, -86400 * 400])
def test_a_clock_jump_changes_no_deadline(govern, jump_s):
    daemon = govern(capacity=300)
    first = Run("--name first --memory 250M -- hog await=done")
    daemon.task("first")
    waiter = Run("--memory 250M --wait 5m -- true")
    until(lambda: daemon.inspect()["waiting"])
    time.clock_settime(time.CLOCK_REALTIME, time.time() + jump_s)
    try:
        Run("--memory 250M --wait 2s -- true").ends(75, seconds=30)
        Path("done").touch()
        first.ends(0)
        waiter.ends(0)
        still_enforces()
    finally:
        time.clock_settime(time.CLOCK_REALTIME, time.time() - jump_s)


def test_cgroups_removed_or_changed_by_hand_are_repaired(govern):
    daemon = govern(capacity=300)
    run = Run("--name t --memory 200M -- hog await=done")
    daemon.task("t")
    cgroup = daemon.cgroup("t")
    daemon.process.send_signal(signal.SIGSTOP)
    (CGROUPS / "cgroup.procs").write_text((cgroup / "cgroup.procs").read_text())
    cgroup.rmdir()
    cgroup.parent.rmdir()
    daemon.process.send_signal(signal.SIGCONT)
    daemon.settles()
    until(lambda: "pool cgroup was removed" in daemon.log())
    still_enforces()
    Path("done").touch()
    run.ends(0)

    run = Run("--name u --memory 200M -- hog await=end")
    daemon.task("u")
    limit = daemon.cgroup("u") / "memory.high"
    limit.write_text("max")
    (limit.parent.parent / "stray").mkdir()
    until(lambda: limit.read_text() != "max\n" and "without a record" in daemon.log())
    assert daemon.count("repairs") >= 2
    Path("end").touch()
    run.ends(0)


def test_a_reused_pid_is_not_taken_for_the_owner_or_the_command(govern):
    daemon = govern(capacity=300)
    run = Run("--name t -- sh -c 'echo $$; sleep 600 & wait'")
    leader = int(run.stdout.readline())
    daemon.stop(signal.SIGKILL)
    os.kill(leader, signal.SIGKILL)
    until(lambda: " Z " in Path(f"/proc/{leader}/stat").read_text())
    run.kill()
    run.wait()
    strangers = []
    for pid in (leader, run.pid):
        until(lambda pid=pid: not Path(f"/proc/{pid}").exists())
        Path("/proc/sys/kernel/ns_last_pid").write_text(str(pid - 1))
        strangers.append(subprocess.Popen(["hog", "await=done"]))
        assert strangers[-1].pid == pid
    daemon.start()
    daemon.settles()
    still_enforces()
    Path("done").touch()
    assert [stranger.wait() for stranger in strangers] == [0, 0]
    assert enforcer("inspect t").returncode == 0
