"""Work that nobody started through enforcer."""

import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from enforcer.client import Client, Refused
from tests.guest.harness import CGROUPS, MIB, as_user, enforcer, guard_is_up, processes, until

RULES = """
[[adopt]]
name = "jobs"
match.env.JOB = "*"
memory = "${JOB_MIB}M"
class = "${KIND}"
task = "${JOB}"
user = "${FOR}"
"""


def job(name, mib, script, kind="plain", **options):
    env = os.environ | {"JOB": name, "JOB_MIB": str(mib), "KIND": kind, "FOR": "daemon"}
    return subprocess.Popen(["sh", "-c", script], env=env, stderr=subprocess.PIPE, **options)


def adopts_and_kills_whole(daemon):
    honest = job("honest", 400, "hog grow=300 await=done")
    assert daemon.task("honest", 295)["reserved_bytes"] == 400 * MIB
    script = "(hog hold &); hog hold & hog sleep=1 grow=1500; : >next"
    runaway = job("runaway", 50, script, start_new_session=True)
    assert runaway.wait(60) == -signal.SIGKILL
    assert b"reservation of 50M" in runaway.stderr.read()
    until(lambda: len(processes("hog")) == 1)
    assert not Path("next").exists()
    Path("done").touch()
    assert honest.wait() == 0


def test_an_exec_is_adopted_with_the_children_that_it_has_forked_meanwhile(govern):
    adopts_and_kills_whole(govern(RULES, capacity=600))


def test_without_bpf_the_process_connector_finds_it(govern):
    daemon = govern("[host]\nbpf = false\n" + RULES, capacity=600, fresh=True)
    connector_groups = r"(?m)^\S+ +11 +\d+ +0*1 "
    until(lambda: re.search(connector_groups, Path("/proc/net/netlink").read_text()))
    time.sleep(2)
    began = time.monotonic()
    probe = job("probe", 10, "hog hold")
    daemon.task("probe")
    assert time.monotonic() - began < 5
    probe.kill()
    adopts_and_kills_whole(daemon)


def test_what_ran_before_the_rule_is_found_and_its_memory_is_booked_to_it(govern):
    daemon = govern(capacity=600)
    early = job("early", 100, "hog grow=200 fork=2 mark=grown await=go free await=done")
    until(Path("grown").exists)
    assert daemon.reload(RULES + '[pool.default]\ncapacity = "600M"')
    assert daemon.task("early", 195)["used_bytes"] < 215 * MIB
    assert len((daemon.cgroup("early") / "cgroup.procs").read_text().split()) == 4
    daemon.stop(signal.SIGKILL)
    daemon.start()
    daemon.task("early", 195)
    assert job("late", 450, "hog sleep=1 grow=440").wait(60) == 0
    assert early.wait(10) == -signal.SIGKILL


def test_memory_taken_in_the_moment_before_adoption_is_not_lost_from_the_books(govern):
    daemon = govern(RULES)
    quick = job("quick", 400, "exec hog how=populate grow=300 await=done")
    assert daemon.task("quick", 296)["used_bytes"] < 310 * MIB
    Path("done").touch()
    assert quick.wait() == 0


def test_an_overbooked_host_starts_everything_and_shows_what_is_not_backed(govern):
    daemon = govern(RULES, capacity=500)
    backed = job("backed", 400, "hog await=go grow=390 await=done")
    daemon.task("backed")
    extra = job("extra", 300, "hog grow=200 hold")
    task = daemon.task("extra", 195)
    assert (task["backed"], task["reserved_bytes"], task["requested_bytes"]) == (
        False,
        0,
        300 * MIB,
    )
    assert "unbacked" in enforcer("inspect").stdout
    Path("go").touch()
    assert b"did nothing wrong" in extra.communicate(timeout=60)[1]

    later = job("later", 300, "hog hold")
    assert not daemon.task("later")["backed"]
    Path("done").touch()
    assert backed.wait() == 0
    until(lambda: daemon.task("later")["backed"])
    later.kill()


FORGEABLE = """
[users]
max_reserved = "100M"
[[class]]
name = "vip"
priority = 9
match.user = "daemon"
"""


def test_forged_variables_gain_no_priority_no_name_and_no_larger_reservation(govern):
    daemon = govern(RULES + FORGEABLE)
    jobs = [
        job("forged", 900, "hog hold", "vip", **as_user(2001)),
        job("real", 50, "hog hold", "vip"),
    ]
    forged, real = daemon.task("forged"), daemon.task("real")
    assert (forged["uid"], forged["priority"], forged["reserved_bytes"]) == (2001, 0, 100 * MIB)
    assert (real["user"], real["priority"]) == ("daemon", 9)
    for each in jobs:
        each.kill()


@pytest.fixture
def unit():
    (CGROUPS / "cgroup.subtree_control").write_text("+memory")
    (path := CGROUPS / "render.service").mkdir()
    (path / "memory.high").write_text(f"{1500 * MIB}")
    yield path
    (path / "cgroup.kill").write_text("1")
    until(lambda: not (path / "cgroup.procs").read_text())
    path.rmdir()


IN_PLACE = """
[[adopt]]
name = "unit"
match.unit = "render.service"
in_place = "/render.*"
memory = "100M"
task = "render"
"""


def test_a_cgroup_governed_in_place_is_not_hunted_as_an_outsider(govern, unit):
    limits = '[host]\noutside = "kill"\n' + IN_PLACE.replace("100M", "1200M")
    daemon = govern(limits)
    script = f"echo $$ >{unit}/cgroup.procs; exec hog how=huge grow=1100 await=done"
    service = subprocess.Popen(["sh", "-c", script])
    daemon.task("render", 1090)
    assert subprocess.run(["hog", "how=huge", "rate=200", "grow=900"]).returncode == -signal.SIGKILL
    Path("done").touch()
    assert service.wait(30) == 0


@pytest.mark.parametrize("ending", ["killed", "released"])
def test_a_cgroup_is_governed_in_place_and_gets_its_own_limits_back(govern, unit, ending):
    daemon = govern(IN_PLACE, capacity=400)
    script = f"echo $$ >{unit}/cgroup.procs; exec hog grow=150 await=go grow=900"
    service = subprocess.Popen(["sh", "-c", script])
    assert daemon.task("render", 145)["borrowed_bytes"] >= 45 * MIB
    assert Path(f"/proc/{service.pid}/cgroup").read_text() == "0::/render.service\n"
    assert int((unit / "memory.high").read_text()) < 400 * MIB
    with Client() as client, pytest.raises(Refused, match="another scheduler"):
        client.enrol(service.pid)
    until(guard_is_up)
    daemon.stop(signal.SIGKILL)
    until(lambda: (unit / "memory.high").read_text() == f"{1500 * MIB}\n", 5)
    if ending == "killed":
        daemon.start().task("render", 145)
        Path("go").touch()
        assert service.wait(30) == -signal.SIGKILL
        daemon.settles()
    else:
        assert enforcer("release").returncode == 0
        assert service.poll() is None
    limits = [(unit / f"memory.{name}").read_text() for name in ("high", "low", "swap.max")]
    assert limits == [f"{1500 * MIB}\n", "0\n", "max\n"]
