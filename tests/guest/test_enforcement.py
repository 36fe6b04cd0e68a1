"""Loans, recalls and kills. Every test also checks that the kernel's OOM killer stayed idle."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.guest.harness import MIB, Run, available_mib, figure, free_mib, processes, until


def test_a_task_borrows_from_idle_neighbours_without_stalling(govern):
    daemon = govern(capacity=800)
    idle = [Run(f"--name idle{n} --memory 200M -- hog grow=40 await=done") for n in range(3)]
    for n in range(3):
        daemon.task(f"idle{n}", 40)
    grower = Run("--name grower --memory 200M -- hog grow=580 await=done")
    task = daemon.task("grower", 580)

    pool = daemon.inspect()["pools"][0]
    assert pool["reserved_bytes"] == pool["capacity_bytes"] == 800 * MIB
    assert task["borrowed_bytes"] >= 380 * MIB
    assert daemon.task("idle0")["lent_bytes"] > 150 * MIB
    cgroup = daemon.cgroup("grower")
    assert int((cgroup / "memory.high").read_text()) >= task["used_bytes"]
    assert figure(cgroup / "memory.events", "high ") == 0
    events = daemon.inspect("grower")["events"]
    assert events["stall_us"] == 0
    assert 0 < events["wakes"] < 20
    Path("done").touch()
    for run in (*idle, grower):
        run.ends(0)


RUNAWAYS = {
    "small pages": "grow=2000",
    "huge pages": "how=huge grow=2000",
    "MAP_POPULATE": "how=populate grow=1500",
    "mlock": "how=mlock grow=1500",
    "shared": "how=shared grow=1500",
    "32 threads": "threads=32 grow=2000",
    "50 children": "fork=50 grow=20 hold",
}


@pytest.mark.parametrize("runaway", RUNAWAYS.values(), ids=RUNAWAYS)
def test_only_the_runaway_dies_and_it_dies_whole(govern, runaway):
    daemon = govern(capacity=900)
    honest = Run("--name honest --memory 700M -- hog how=huge grow=600 await=done")
    daemon.task("honest", 600)

    script = f"sleep 600 & hog {runaway}; : >next"
    killed = Run(f"--name runaway --memory 100M -- sh -c '{script}'").ends(137)

    assert not Path("next").exists()
    assert len(processes("hog")) == 1
    assert not processes("sleep")
    assert "reservation of 100M" in killed.err
    assert "honest 60" in killed.err
    assert "--memory" in killed.err
    kill = daemon.inspect()["kills"][-1]
    assert kill["name"] == "runaway"
    # These two run through the brake, so the last line may get to them before the daemon.
    if kill["outcome"] != "last_line" or not ("populate" in runaway or "mlock" in runaway):
        assert kill["outcome"] == "pool"
        assert "hog (pid" in killed.err or "shared" in runaway
    assert 280 * MIB < kill["verdict"]["demand_bytes"] < 370 * MIB
    Path("done").touch()
    honest.ends(0)


@pytest.mark.parametrize("how", ["small", "huge", "populate"])
def test_a_lender_takes_its_reservation_back_at_full_speed(govern, how):
    daemon = govern(capacity=900)
    lender = Run(f"--name lender --memory 800M -- hog await=go how={how} grow=780")
    daemon.task("lender")
    borrower = Run("--name borrower --memory 100M -- hog how=huge grow=800 hold")
    daemon.task("borrower", 800)
    Path("go").touch()
    borrower.ends(137)
    lender.ends(0)


def test_an_old_leaking_tree_dies_and_the_small_newcomer_lives(govern):
    daemon = govern(capacity=600)
    script = "(setsid hog grow=200 await=go rate=200 grow=2000 &); sleep 600"
    old = Run(f"--name old --memory 300M -- sh -c '{script}'")
    daemon.task("old", 200)
    new = Run("--name new --memory 100M -- hog grow=60 mark=go await=done")
    old.ends(137)
    assert len(processes("hog")) == 1
    assert not processes("sleep")
    Path("done").touch()
    new.ends(0)


def test_streaming_a_file_in_a_full_pool_kills_nobody_and_wakes_seldom(govern):
    daemon = govern(capacity=500)
    full = Run("--name full --memory 436M -- hog how=huge grow=425 await=done")
    daemon.task("full", 425)
    wakes = daemon.count("wakes")
    script = "dd if=/dev/zero of=big bs=1M count=512 conv=fsync && cat big big >/dev/null"
    Run(f"--memory 64M --receipt receipt -- sh -c '{script}'").ends(0)
    assert daemon.count("wakes") - wakes < 40
    assert json.loads(Path("receipt").read_text())["peak_bytes"] < 48 * MIB
    Path("done").touch()
    full.ends(0)


def test_cache_is_granted_from_idle_memory(govern):
    daemon = govern(capacity=900)
    script = "dd if=/dev/zero of=big bs=1M count=300; : >written; hog await=done"
    run = Run(f"--name reader --memory 32M -- sh -c '{script}'")
    until(Path("written").exists)
    task = daemon.task("reader")
    assert task["cache_bytes"] > 290 * MIB
    assert task["borrowed_bytes"] == 0
    Path("done").touch()
    run.ends(0)


def test_of_forty_small_offenders_the_fewest_die(govern, client):
    daemon = govern(capacity=600)
    command = ["hog", "await=go", "grow=20", "await=done"]
    tasks = [client.submit(command, memory="8M", kind="forty") for _ in range(40)]
    for task in tasks:
        client.wait(task, "running")
    Path("go").touch()

    def all_grown():
        client.poll(0.3)
        live = daemon.inspect()["tasks"]
        # The kernel's counters lag by up to 64 pages for each CPU.
        return all(t["used_bytes"] >= 19 * MIB and t["state"] == "running" for t in live)

    until(all_grown, 60)
    Path("done").touch()
    statuses = [client.wait(task).status for task in tasks]
    # Each holds a little over 20 MiB, so 29 fit.
    assert set(statuses) == {0, 137}
    assert statuses.count(0) >= 28


def test_of_two_borrowers_racing_for_the_last_memory_one_finishes(govern):
    daemon = govern(capacity=600)
    runs = [Run(f"--name r{n} --memory 50M -- hog await=go grow=450 sleep=2") for n in range(2)]
    for n in range(2):
        daemon.task(f"r{n}")
    Path("go").touch()
    assert sorted(run.wait(60) for run in runs) == [0, 137]


def test_the_lowest_priority_borrower_goes_first(govern):
    daemon = govern(capacity=600)
    low = Run("--name low --memory 50M --priority -1 -- hog how=huge grow=200 hold")
    daemon.task("low", 200)
    Run("--memory 50M -- hog grow=500").ends(0)
    low.ends(137)


def test_growth_outside_any_task_recalls_loans_first(govern):
    daemon = govern()
    honest = Run("--name honest --memory 400M -- hog how=huge grow=350 await=done")
    borrower = Run("--name borrower --memory 50M -- hog how=huge grow=500 hold")
    daemon.task("honest", 350)
    daemon.task("borrower", 500)
    outside = subprocess.Popen(["hog", f"grow={free_mib() + 100}", "mark=grown", "await=done"])
    assert "floor" in borrower.ends(137).err
    until(Path("grown").exists)
    Path("done").touch()
    honest.ends(0)
    assert outside.wait() == 0


def test_a_runaway_on_an_unconfigured_host_gets_nearly_all_of_it(govern):
    govern()
    spare = available_mib() - 128
    Run("--memory 100M --receipt receipt -- hog how=huge grow=4000").ends(137)
    peak = json.loads(Path("receipt").read_text())["peak_bytes"] // MIB
    assert peak > spare - 100


LIMITS = """
[[class]]
name = "capped"
max = "200M"

[[class]]
name = "strict"
memory = "100M"
overboard = "60%"
match.env.LAYER = "comp*"
"""


def test_max_and_overboard_hold_on_an_idle_host(govern, monkeypatch):
    daemon = govern(LIMITS)
    Run("--class capped --memory 50M -- hog grow=190").ends(0)
    capped = Run("--class capped --memory 50M --max 1G -- hog grow=260 hold").ends(137)
    assert "max of 200M" in capped.err
    assert "cannot help" in capped.err
    Run("--memory 100M -- hog grow=300").ends(0)
    monkeypatch.setenv("LAYER", "comp_main")
    Run("-- hog grow=150").ends(0)
    assert "overboard limit of 160M" in Run("-- hog grow=200 hold").ends(137).err
    assert daemon.inspect()["kills"][-1]["class"] == "strict"


def test_a_grant_shrinks_back_after_the_demand(govern):
    daemon = govern()
    run = Run("--name t --memory 100M -- hog how=huge grow=600 await=go free await=done")
    high = daemon.task("t", 600)["granted_bytes"]
    adjustment = Path(f"/proc/{processes('hog')[0]}/oom_score_adj")
    until(lambda: adjustment.read_text() == "1000\n")
    Path("go").touch()
    until(lambda: adjustment.read_text() == "0\n")
    limit = daemon.cgroup("t") / "memory.high"
    until(lambda: 100 * MIB <= int(limit.read_text()) < high - 100 * MIB)
    Path("done").touch()
    run.ends(0)
