"""Many users on one host."""

import json
import os
import signal
import socket
import struct
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from enforcer.client import Client, Refused
from enforcer.client.connection import Connection
from tests.guest.harness import MIB, Run, as_user, enforcer, until

ANN, BOB = as_user(2001), as_user(2002)


def test_users_see_totals_but_not_each_others_commands_and_cancel_only_their_own(govern):
    daemon = govern()
    run = Run("--name job --memory 100M -- sh -c 'sleep 600' s3cret", **ANN)
    task = daemon.task("job")
    for arguments in ("inspect --json", "inspect job", "inspect job --json"):
        assert "s3cret" in enforcer(arguments, **ANN).stdout
        seen = enforcer(arguments, **BOB).stdout
        assert task["id"] in seen
        assert "s3cret" not in seen
    snoop = f"import os; os.getxattr('{daemon.cgroup('job')}', 'user.enforcer.task')"
    assert "PermissionError" in python(snoop, **BOB).stderr
    assert "PermissionError" in python(f"open('{daemon.folder}/history.db')", **BOB).stderr

    assert "belongs to 2001" in enforcer("cancel job", **BOB).stderr
    assert enforcer("cancel job", **ANN).returncode == 0
    assert "cancelled" in run.ends(143).err


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)


LIMITS = """
[users]
max_priority = 2
max_reserved = "200M"

[[class]]
name = "urgent"
priority = 9
match.env.URGENT = "1"

[[class]]
name = "anns"
priority = 8
match.user = 2001
"""


def test_priority_and_reservations_are_capped(govern, monkeypatch):
    daemon = govern(LIMITS, capacity=800)
    assert "ceiling of 2" in Run("--priority 3 -- true", **BOB).ends(125).err
    assert "for other users" in Run("--class anns -- true", **BOB).ends(125).err
    assert "one user may reserve" in Run("--memory 201M -- true", **BOB).ends(125).err
    runs = [Run("--name ann --memory 200M -- hog await=done", **ANN)]
    monkeypatch.setenv("URGENT", "1")
    runs.append(Run("--name bob --memory 150M -- hog await=done", **BOB))
    assert (daemon.task("ann")["priority"], daemon.task("bob")["priority"]) == (8, 2)
    Run("--memory 100M --wait 1s -- true", **BOB).ends(75)
    Path("done").touch()
    for run in runs:
        run.ends(0)


def test_a_client_enrols_only_its_own_processes(govern):
    govern()
    stranger = subprocess.Popen(["hog", "await=done"], **ANN)
    for victim in (stranger.pid, 1):
        enrol = f"from enforcer.client import Client; Client().enrol({victim})"
        assert "is not yours" in python(enrol, **ANN).stderr
    assert Path(f"/proc/{stranger.pid}/cgroup").read_text() == "0::/\n"

    with Client() as client:
        task = client.enrol(stranger.pid, memory=64 * MIB)
        assert task.id in Path(f"/proc/{stranger.pid}/cgroup").read_text()
        with pytest.raises(Refused, match="already in task"):
            client.enrol(stranger.pid)
        Path("done").touch()
        assert client.wait(task).receipt["outcome"] == "finished"
    assert stranger.wait() == 0


def test_a_task_does_not_keep_its_callers_immunity(govern):
    govern()
    script = "echo -1000 >/proc/self/oom_score_adj; enforcer run cat /proc/self/oom_score_adj"
    assert subprocess.check_output(["sh", "-c", script]) == b"0\n"


def test_one_users_backlog_does_not_starve_another(govern):
    daemon = govern(capacity=400)
    Path("jobs").write_text("hog sleep=2\n" * 200)
    batch = subprocess.Popen(["enforcer", "batch", "-j0", "--memory", "200M", "jobs"], **ANN)
    until(lambda: len(daemon.inspect()["waiting"]) > 150)
    Run("--memory 200M --wait 15s -- true", **BOB).ends(0)
    batch.terminate()
    batch.wait(60)


FLOOD = """
import resource, socket, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
held = []
for _ in range(1100):
    held.append(socket.socket(socket.AF_UNIX))
    held[-1].connect(sys.argv[1])
print(held[-1].recv(200).decode(), end="", flush=True)
for peer in held[:50]:
    peer.send(b'{"op": "inspect"}\\n' * 2000)
sys.stdin.read()
"""


def test_a_flooding_user_slows_nobody_else(govern):
    daemon = govern(capacity=300)
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", FLOOD, daemon.socket], **options, **ANN) as flood:
        assert "too many connections" in flood.stdout.readline()
        Run("--memory 50M -- hog how=huge grow=1500", **BOB).ends(137, seconds=30)
        Run("--memory 50M -- true", **BOB).ends(0, seconds=30)


def test_bad_clients_lose_only_their_own_connection(govern):
    daemon = govern()
    run = Run("--name t -- hog await=done")
    daemon.task("t")

    def peer(data):
        each = socket.socket(socket.AF_UNIX)
        each.connect(daemon.socket)
        each.settimeout(30)
        with suppress(BrokenPipeError):
            each.sendall(data)
        return each

    def problem(each):
        with each, each.makefile() as replies:
            return json.loads(replies.readline())["error"]["problem"]

    began, slow = time.monotonic(), peer(b'{"op": "insp')
    peer(b'{"op": "sub').close()
    assert "larger than 32 KiB" in problem(peer(b"x" * 50_000))
    for nonsense in (b"\xff\0", b"[" * 20_000, b"[]", b'{"op": 1}'):
        assert "not understood" in problem(peer(nonsense + b"\n"))
    connection = Connection(daemon.socket, 10)
    connection.request("hello")
    with pytest.raises(Refused, match="priority"):
        connection.request("submit", priority="high")
    with open(os.devnull) as not_a_process, pytest.raises(Refused, match="not a pidfd"):
        connection.request("start", not_a_process.fileno(), task="x")
    connection.request("submit", memory="100M")
    connection.close()
    assert "did not arrive" in problem(slow)
    assert time.monotonic() - began >= 10
    assert [task["name"] for task in daemon.inspect()["tasks"]] == ["t"]
    Path("done").touch()
    run.ends(0)


def test_descriptors_that_block_whoever_closes_them_do_not_block_the_daemon(govern):
    daemon = govern(capacity=300)
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        for count in (1, 3, 6):
            lingering = [socket.create_connection(deaf.getsockname()) for _ in range(count)]
            for each in lingering:
                each.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 600))
                each.send(bytes(1 << 23), socket.MSG_DONTWAIT)
            daemon.process.send_signal(signal.SIGSTOP)
            with socket.socket(socket.AF_UNIX) as peer:
                peer.connect(daemon.socket)
                socket.send_fds(peer, [b'{"op": "start"}\n'], [s.fileno() for s in lingering])
                for each in lingering:
                    each.close()
            daemon.process.send_signal(signal.SIGCONT)
        Run("--memory 50M -- hog how=huge grow=1500").ends(137, seconds=30)


def test_a_task_cannot_take_every_pid(govern):
    govern()
    script = "cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/pids.max /proc/sys/kernel/pid_max"
    limit, most = map(int, Run(f"-- sh -c '{script}'", **ANN).ends(0).out.split())
    assert 1000 < limit <= most / 3
