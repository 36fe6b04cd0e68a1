"""Memory that is hard to see, or that a kill does not free; and grace."""

import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.guest.harness import MIB, Run, enforcer, figure, until


@pytest.fixture
def shm():
    yield Path("/dev/shm/left")
    Path("/dev/shm/left").unlink(missing_ok=True)


def test_tmpfs_residue_stays_booked_under_its_owner_until_it_is_deleted(govern, shm):
    daemon = govern(capacity=400)
    Run(f"--name writer --memory 200M -- dd if=/dev/zero of={shm} bs=1M count=150").ends(0)
    for _ in range(2):
        status = daemon.inspect()
        assert not status["tasks"]
        assert [(r["name"], r["used_bytes"]) for r in status["residue"]] == [("writer", 150 * MIB)]
        assert status["pools"][0]["booked_bytes"] == 150 * MIB
        daemon.stop()
        daemon.start()
    assert "writer" in enforcer("inspect").stdout.partition("RESIDUE")[2]
    waiter = Run("--memory 300M -- true")
    until(lambda: daemon.inspect()["waiting"])
    shm.unlink()
    waiter.ends(0)


@pytest.mark.once
def test_residues_past_the_limit_lose_their_names_but_stay_booked(govern, shm):
    daemon = govern(capacity=800)
    lines = (f"exec fallocate -l 2M {shm}{n}\n" for n in range(290))
    assert enforcer("batch -j4 --memory 16M", input="".join(lines)).returncode == 0
    status = daemon.inspect()
    assert len(status["residue"]) == 256
    assert status["pools"][0]["used_bytes"] + status["pools"][0]["unowned_bytes"] > 540 * MIB
    for file in shm.parent.glob(f"{shm.name}*"):
        file.unlink()


def test_a_tmpfs_runaway_costs_one_kill_and_no_more(govern, shm):
    daemon = govern(capacity=400)
    small = [Run(f"--name s{n} --memory 10M -- hog grow=20 await=done") for n in range(3)]
    for n in range(3):
        daemon.task(f"s{n}", 20)
    Run(f"--memory 50M -- dd if=/dev/zero of={shm} bs=1M").ends(137)
    time.sleep(2.5)
    Path("done").touch()
    for run in small:
        run.ends(0)
    shm.unlink()


def test_a_borrower_whose_death_would_free_nothing_is_passed_over(govern, shm):
    daemon = govern(capacity=600)
    script = f"dd if=/dev/zero of={shm} bs=1M count=250; hog await=done"
    holder = Run(f"--name holder --memory 20M -- sh -c '{script}'")
    borrower = Run("--name borrower --memory 50M -- hog grow=150 hold")
    daemon.task("holder", 250), daemon.task("borrower", 150)
    Run("--memory 300M -- hog sleep=2 grow=290").ends(0)
    borrower.ends(137)
    Path("done").touch()
    holder.ends(0)
    shm.unlink()


def test_swap_is_off_by_default_and_an_allowance_counts_as_demand(govern):
    daemon = govern('[[class]]\nname = "swappy"\nswap = "100M"', capacity=400)
    subprocess.run(
        "fallocate -l 300M swap; chmod 600 swap; mkswap -q swap; swapon swap", shell=True
    )
    try:
        plain = Run("--name plain --memory 50M -- hog grow=40 await=done")
        swappy = Run("--name swappy --class swappy --memory 200M -- hog grow=150 await=done")
        daemon.task("plain", 40), daemon.task("swappy", 150)
        assert (daemon.cgroup("plain") / "memory.swap.max").read_text() == "0\n"
        cgroup = daemon.cgroup("swappy")
        (cgroup / "memory.reclaim").write_text("80M")
        assert int((cgroup / "memory.swap.current").read_text()) >= 70 * MIB
        assert 148 * MIB < daemon.task("swappy")["used_bytes"] < 160 * MIB
        Path("done").touch()
        plain.ends(0), swappy.ends(0)
    finally:
        subprocess.run(["swapoff", "swap"])


SUB_CGROUPS = """
cd /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)
mkdir -p a/deep b; echo $$ >a/deep/cgroup.procs
echo +memory >cgroup.subtree_control; echo +memory >a/cgroup.subtree_control
dd if=/dev/zero of=$OLDPWD/file bs=1M count=200
: >$OLDPWD/written; hog await=$OLDPWD/go
echo $$ >b/cgroup.procs; hog grow=1000
"""


def test_sub_cgroups_count_towards_their_task_and_their_cache_does_not(govern):
    daemon = govern(capacity=400)
    Path("script").write_text(SUB_CGROUPS)
    run = Run("--name t --memory 50M -- sh -e script")
    until(Path("written").exists)
    task = daemon.task("t")
    assert task["peak_bytes"] < 30 * MIB < 190 * MIB < task["cache_bytes"]
    Path("go").touch()
    run.ends(137)
    assert daemon.inspect()["kills"][-1]["outcome"] == "pool"


def test_a_task_whose_main_thread_has_exited_is_still_seen_and_killed(govern):
    govern(capacity=400)
    Run("--memory 50M -- hog behead grow=200 sleep=1").ends(0)
    Run("--memory 50M -- hog behead grow=1000").ends(137)


def test_memory_on_every_numa_node_is_seen(govern):
    daemon = govern(capacity=600)
    nodes = len(list(Path("/sys/devices/system/node").glob("node[0-9]*")))
    assert nodes == 2, "the guest must be started with --numa"
    writes = (f"taskset -c {n} dd if=/dev/zero of=f{n} bs=1M count=120" for n in range(2))
    script = f"{'; '.join(writes)}; : >written; hog await=go; taskset -c 1 hog grow=1000"
    run = Run(f"--name t --memory 50M -- sh -c '{script}'")
    until(Path("written").exists)
    by_node = next(
        line.split()[1:]
        for line in (daemon.cgroup("t") / "memory.numa_stat").read_text().splitlines()
        if line.startswith("file ")
    )
    assert all(int(each.partition("=")[2]) > 50 * MIB for each in by_node)
    assert daemon.task("t")["peak_bytes"] < 30 * MIB
    Path("go").touch()
    run.ends(137)


GRACE = '[[class]]\nname = "saver"\nstop_signal = "USR1"\ngrace = "%s"\n'
SAVER = """trap 'sleep 1; : >saved; exit 0' USR1; hog grow=300 hold & wait"""


def test_a_class_with_grace_saves_its_work_and_still_counts_as_killed(govern):
    daemon = govern(GRACE % "30s" + 'max = "290M"')
    Path("script").write_text(SAVER)
    Run("--class saver --memory 100M -- sh script").ends(137, seconds=20)
    assert Path("saved").exists()
    assert daemon.inspect()["kills"][-1]["outcome"] == "max"


def test_grace_runs_out(govern):
    govern(GRACE % "2s" + 'overboard = "10%"')
    Run("""--class saver --memory 20M -- sh -c 'trap "" USR1; hog grow=30 hold'""").ends(137, 20)


def test_grace_holds_other_borrowers_still_and_ends_when_a_lender_needs_the_memory(govern):
    daemon = govern(GRACE % "10m", capacity=600)
    lender = Run("--name lender --memory 400M -- hog await=go grow=390")
    deaf = Run(
        """--name deaf --class saver --memory 20M -- sh -c 'trap "" USR1; hog grow=450 hold'"""
    )
    daemon.task("lender"), daemon.task("deaf", 450)
    other = Run("--name other --memory 20M -- hog rate=100 grow=190 await=done")
    daemon.task("deaf", state="stopping"), daemon.task("other", state="frozen")
    assert figure(daemon.cgroup("other") / "cgroup.events", "frozen ") == 1
    Path("go").touch()
    deaf.ends(137, seconds=20)
    lender.ends(0)
    Path("done").touch()
    other.ends(0)


def test_a_memfd_is_not_taken_for_a_file_that_would_outlive_its_task(govern):
    daemon = govern(capacity=600)
    fill = "import os, time; f = os.memfd_create('f'); os.posix_fallocate(f, 0, 300 << 20)"
    holder = Run(f'--name holder --memory 30M -- python -c "{fill}; time.sleep(600)"')
    small = Run("--name small --memory 50M -- hog grow=60 await=done")
    daemon.task("holder", 300), daemon.task("small", 60)
    Run("--memory 300M -- hog sleep=2 grow=290").ends(0)
    holder.ends(137)
    Path("done").touch()
    small.ends(0)


@pytest.mark.once
def test_a_stopped_task_does_not_look_successful_even_if_no_daemon_comes_back(govern):
    daemon = govern(GRACE % "60s" + 'overboard = "0%"')
    script = 'trap "hog mark=told await=down; exit 0" USR1; hog grow=30 hold & wait'
    run = Run(f"--name t --class saver --memory 20M -- sh -c '{script}'", user=2001)
    until(Path("told").exists, 60)
    daemon.stop(signal.SIGKILL)
    Path("down").touch()
    assert "was stopped (overboard)" in run.ends(137).err
    daemon.start()
