"""Tasks outlive the daemon, and the next daemon takes them back."""

import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from enforcer.client import Client
from tests.guest.harness import CGROUPS, Run, enforcer, guard_is_up, processes, task_cgroups, until


def held_back():
    """The cgroups that are frozen or have a soft limit."""
    found = []
    for cgroup in (*task_cgroups(), CGROUPS / "enforcer/pool-default"):
        try:
            limits = [(cgroup / name).read_text() for name in ("cgroup.freeze", "memory.high")]
        except OSError:
            continue
        found += [cgroup] * (limits != ["0\n", "max\n"])
    return found


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["crash", "restart"])
def test_the_next_daemon_takes_back_every_task(govern, number):
    daemon = govern(capacity=600)
    honest = Run("--name honest --memory 400M --priority 3 -- hog grow=50 await=go grow=340")
    borrower = Run("--name borrower --memory 100M -- hog how=huge grow=400 hold")
    brief = Run("--name brief --memory 50M -- sh -c 'hog await=down; exit 4'")
    before = daemon.task("honest", 50), daemon.task("borrower", 400), daemon.task("brief")
    waiter = Run("--memory 300M -- true")
    until(lambda: daemon.inspect()["waiting"])

    daemon.stop(number)
    # Its patience with the daemon must not depend on how fast this machine starts one.
    brief.send_signal(signal.SIGSTOP)
    Path("down").touch()
    assert enforcer("inspect").returncode == 1
    daemon.start()
    brief.send_signal(signal.SIGCONT)

    for old in before[:2]:
        new = daemon.task(old["name"])
        assert all(new[key] == old[key] for key in ("id", "reserved_bytes", "priority", "command"))
    assert "went away" not in brief.ends(4).err
    Path("go").touch()
    assert "reservation of 100M" in borrower.ends(137).err
    honest.ends(0)
    waiter.ends(0)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "hung"])
def test_without_the_daemon_nothing_is_held_back_and_the_last_line_holds(govern, number):
    daemon = govern(capacity=800)
    honest = Run("--name honest --memory 600M -- hog how=huge grow=500 await=done")
    grower = Run("--name grower --memory 20M -- hog await=down grow=150 free mark=grown")
    script = "sleep 600 & hog await=go how=populate grow=1000; : >next"
    runaway = Run(f"--name runaway --memory 50M -- sh -c '{script}'")
    daemon.task("honest", 500), daemon.task("grower"), daemon.task("runaway")
    until(guard_is_up)
    (daemon.cgroup("grower") / "cgroup.freeze").write_text("1")

    daemon.process.send_signal(number)
    Path("down").touch()
    until(lambda: not held_back(), 2)
    until(Path("grown").exists, 5)
    Path("go").touch()
    until(lambda: not processes("sleep"))
    assert not Path("next").exists()

    if number == signal.SIGSTOP:
        daemon.process.send_signal(signal.SIGCONT)
    else:
        daemon.stop()
        daemon.start()
    assert "last line" in runaway.ends(137).err
    until(lambda: daemon.cgroup("honest") in held_back())
    Path("done").touch()
    honest.ends(0)
    grower.ends(0)


def test_the_last_line_leaves_room_for_a_lender_that_keeps_charging(govern, client):
    daemon = govern(capacity=600)
    busy = "hog how=huge grow=400 hold & until [ -e done ]; do hog grow=2; done"
    honest = Run(f"--name honest --memory 500M -- sh -c '{busy}'")
    daemon.task("honest", 400)
    runaways = [
        client.submit(["hog", f"await=go{n}", f"how={how}", "grow=1000"], memory="8M")
        for n, how in enumerate(["populate", "small", "huge", "shared"] * 2)
    ]
    pids = [client.wait(task, "running").pid for task in runaways]
    until(guard_is_up)
    daemon.stop(signal.SIGKILL)
    until(lambda: not held_back())
    for n, pid in enumerate(pids):
        Path(f"go{n}").touch()
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    daemon.start()
    assert {client.wait(task).cause for task in runaways} == {"last_line"}
    Path("done").touch()
    honest.ends(0)


@pytest.mark.kernel_may_kill
def test_with_the_daemon_dead_even_the_kernel_takes_the_borrower(govern):
    daemon = govern(capacity=800)
    lender = Run("--name lender --memory 700M -- hog await=go how=huge grow=690")
    borrower = Run("--name borrower --memory 50M -- hog await=down grow=300 mark=go hold")
    daemon.task("lender"), daemon.task("borrower")
    daemon.stop(signal.SIGKILL)
    Path("down").touch()
    until(lambda: Path("go").exists() and len(processes("hog")) <= 1)
    daemon.start()
    lender.ends(0)
    assert "OOM killer" in borrower.ends(137).err
    assert daemon.count("kills_kernel") == 1


def test_a_second_daemon_on_the_same_pool_is_refused(govern):
    daemon = govern()
    env = os.environ | {"ENFORCER_SOCKET": "/run/other.sock"}
    second = enforcer(f"daemon --config {daemon.config}", env=env)
    assert second.returncode == 1
    assert "another daemon already governs pool default" in second.stderr
    assert daemon.answers()


def test_run_without_a_daemon_says_so_or_goes_on_unprotected(here, monkeypatch):
    monkeypatch.setenv("ENFORCER_SOCKET", "/run/nobody.sock")
    refused, unprotected = Run("-- touch ran"), Run("--or-unprotected -- sh -c 'exit 3'")
    assert "no daemon answers" in refused.ends(125).err
    assert not Path("ran").exists()
    assert "unprotected" in unprotected.ends(3).err


def test_release_leaves_no_cgroup_and_no_bpf_and_kills_nothing(govern):
    daemon = govern()
    run = Run("--name t --memory 10M --exec -- hog grow=50 await=done grow=200")
    daemon.task("t", 50)
    assert "another daemon" in enforcer("release").stderr
    daemon.stop()
    assert "1 tasks" in enforcer("release").stdout
    assert not (CGROUPS / "enforcer").exists()
    assert Path(f"/proc/{run.pid}/oom_score_adj").read_text() == "0\n"
    until(lambda: "on_charge" not in subprocess.check_output(["bpftool", "prog"], text=True))
    Path("done").touch()
    run.ends(0)


#: Forks a daemon, already imported, for each line read. It lets 200 starts fit in a test.
NURSERY = """
import os, sys
import enforcer.daemon.main, enforcer.daemon.sensor_bpf
for _ in sys.stdin:
    if not (pid := os.fork()):
        enforcer.daemon.main.serve(sys.argv[1])
    print(pid, flush=True)
    os.waitpid(pid, 0)
"""


class Load(threading.Thread):
    """Keeps honest tasks and borrowers running that, together, overflow the pool."""

    def __init__(self):
        super().__init__(daemon=True)
        self.stopping, self.ended, self.stuck = False, [], True

    def run(self):
        chance, live = random.Random(3), {}
        kinds = {
            "honest": lambda: f"how=huge sleep={chance.random()} grow=85 sleep=1",
            "runaway": lambda: f"how={chance.choice(['huge', 'small'])} rate=150 grow=1500",
        }
        with Client(patience_s=120) as client:
            while live or not self.stopping:
                for name in ("honest 1", "honest 2", "honest 3", "runaway 1"):
                    if name not in live.values() and not self.stopping:
                        words = kinds[name.split()[0]]().split()
                        live[client.submit(["hog", *words], memory="100M", name=name)] = name
                for task in client.poll(1):
                    if task.state == "ended":
                        self.ended.append((live.pop(task).split()[0], task.status))
        self.stuck = False


@pytest.mark.once
@pytest.mark.kernel_may_kill
@pytest.mark.timeout(1500)
def test_the_daemon_is_killed_or_stopped_at_random_moments_under_load(govern):
    daemon = govern(capacity=400, fresh=True)
    daemon.stop()
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with daemon.log_file.open("a") as log:
        command = [sys.executable, "-c", NURSERY, daemon.config]
        daemon.process = nursery = subprocess.Popen(command, stderr=log, **options)

    def start():
        nursery.stdin.write("\n")
        return int(nursery.stdout.readline())

    chance, load, pid = random.Random(200), Load(), start()
    until(daemon.answers, 60)
    load.start()
    for _ in range(int(os.environ.get("ENFORCER_FAULTS", 25))):
        time.sleep(chance.uniform(0, 0.6))
        if chance.random() < 0.3:
            os.kill(pid, signal.SIGKILL)
            pid = start()
            # Sometimes the next blow lands while it is starting, or taking tasks back.
            if chance.random() < 0.7:
                until(daemon.answers, 60)
            else:
                time.sleep(chance.uniform(0, 3))
        else:
            os.kill(pid, signal.SIGSTOP)
            time.sleep(chance.choice([0.02, 0.1, 0.3, 0.8, 2]))
            os.kill(pid, signal.SIGCONT)
    load.stopping = True
    load.join(120)
    try:
        assert not load.stuck
        assert set(load.ended) == {("honest", 0), ("runaway", 137)}
        daemon.settles()
        assert " bug " not in daemon.log().replace("\n", " ")
    finally:
        os.kill(pid, signal.SIGTERM)
        nursery.communicate(timeout=30)
        daemon.process = None
