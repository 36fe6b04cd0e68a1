"""`enforcer run` behaves as the command alone would."""

import json
import os
import pty
import random
import re
import select
import signal
import subprocess
import time
from pathlib import Path

import pytest

from enforcer.cli import main
from tests.guest.harness import ROOT, Run, as_user, enforcer, processes, until
from tests.manual import examples


def test_the_command_starts_in_its_cgroup_as_the_caller(govern):
    govern()
    script = "cat /proc/self/cgroup /proc/self/oom_score_adj -; id -u; pwd; echo oops >&2; exit 7"
    run = enforcer(f"run -- sh -c '{script}'", input="piped\n", **as_user(1234))
    cgroup, *rest = run.stdout.splitlines()
    assert "/enforcer/pool-default/" in cgroup
    assert rest == ["0", "piped", "1234", os.getcwd()]
    assert (run.stderr, run.returncode) == ("oops\n", 7)


def test_environment_descriptors_and_signal_state_are_untouched(govern):
    govern()
    probe = ["sh", "-c", "env; ls /proc/self/fd; grep '^Sig[BI]' /proc/self/status"]
    env = {"PATH": os.environ["PATH"], "ODD": "a=b\n\udcff"}
    with open("extra", "w") as extra:
        options = {"env": env, "pass_fds": [extra.fileno()], "stdin": subprocess.DEVNULL}
        bare = subprocess.check_output(["nohup", *probe], **options)
        assert subprocess.check_output(["nohup", "enforcer", "run", *probe], **options) == bare


def test_failures_to_start_read_as_in_a_shell(govern):
    govern()
    assert "command not found" in Run("-- no-such-thing").ends(127).err
    Path("script").write_text("echo no shebang $1\n")
    Run("-- ./script").ends(126)
    Path("script").chmod(0o755)
    assert Run("-- ./script here").ends(0).out == "no shebang here\n"
    Run("-- sh -c 'kill -SEGV $$'").ends(-signal.SIGSEGV)


def test_leftovers_end_with_the_command(govern):
    govern()
    Run("-- sh -c 'setsid sleep 600 & echo started'").ends(0)
    assert not processes("sleep")


def test_a_terminal_and_one_ctrl_c_reach_the_command(govern):
    govern()
    script = 'trap "echo caught; go=1" INT; test -t 0 && echo ready'
    script += '; until [ "$go" ]; do sleep 0.1; done; sleep 1; echo bye; exit 3'
    pid, terminal = pty.fork()
    if not pid:
        os.execvp("enforcer", ["enforcer", "run", "--", "sh", "-c", script])
    seen = bytearray()

    def shows(word):
        if select.select([terminal], [], [], 0.1)[0]:
            seen.extend(os.read(terminal, 1000))
        return word in seen

    until(lambda: shows(b"ready"))
    os.write(terminal, b"\x03")
    until(lambda: shows(b"bye"))
    assert seen.count(b"caught") == 1
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 3
    os.close(terminal)


def test_a_signal_to_run_is_passed_on(govern):
    govern()
    run = Run("""-- sh -c 'trap "exit 9" TERM; : >ready; sleep 600 & wait'""")
    until(Path("ready").exists)
    run.terminate()
    run.ends(9)


def test_a_task_waits_its_turn_visibly_and_not_for_ever(govern):
    daemon = govern(capacity=500)
    first = Run("--name first --memory 400M -- hog await=done")
    daemon.task("first")
    assert "not admitted" in Run("--memory 200M --wait 1s -- touch ran").ends(75).err
    assert "can never fit" in Run("--memory 501M -- touch ran").ends(125).err
    assert not Path("ran").exists()

    second = Run("--name second --memory 200M -- touch ran")
    assert "waiting up to" in second.stderr.readline()
    shown = enforcer("inspect").stdout
    assert "second" in shown.partition("WAITING")[2]
    assert max(map(len, shown.splitlines())) <= 80
    Path("done").touch()
    first.ends(0)
    second.ends(0)
    assert Path("ran").exists()


def test_exec_leaves_no_wrapper(govern):
    daemon = govern()
    run = Run("--name alone --exec -- hog grow=20 await=done")
    daemon.task("alone", 20)
    assert processes("hog") == [run.pid]
    Path("done").touch()
    run.ends(0)


def test_a_nested_run_is_part_of_the_task_around_it(govern):
    govern(capacity=300)
    inner = "enforcer run --memory 300M -- cat /proc/self/cgroup"
    run = Run(f"--memory 300M -- sh -c 'cat /proc/self/cgroup; {inner}'").ends(0)
    outer, nested = run.out.splitlines()
    assert outer == nested


def test_inside_an_opencue_frame_a_memory_kill_is_33(govern, monkeypatch):
    govern('[defaults]\noverboard = "10%"')
    monkeypatch.setenv("CUE_FRAME_ID", "x")
    Run("--memory 20M -- hog grow=100 hold").ends(33)


def test_a_hostile_name_stays_text(govern):
    daemon = govern()
    name = "../\x1b[2J\nkill x=1\udcff"
    run = subprocess.Popen(["enforcer", "run", "--name", name, "--", "hog", "await=done"])
    daemon.task(name)
    assert json.loads(enforcer("inspect --json").stdout)["tasks"][0]["name"] == name
    assert "\x1b" not in enforcer("inspect").stdout + daemon.log()
    assert "\nkill x" not in daemon.log()
    Path("done").touch()
    assert run.wait() == 0


def test_a_bad_reload_keeps_the_old_rules(govern):
    daemon = govern(capacity=500)
    assert not daemon.reload('[pool.default]\ncapacty = "600M"')
    assert daemon.inspect()["pools"][0]["capacity_bytes"] == 500 << 20
    until(lambda: "did you mean" in daemon.log())
    assert daemon.reload('[pool.default]\ncapacity = "600M"')
    assert daemon.inspect()["pools"][0]["capacity_bytes"] == 600 << 20


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_run_can_be_interrupted_or_killed_at_any_moment(govern):
    """Forks `run` once imported, so that the signals land in its work and not in Python's start."""
    daemon = govern(capacity=300)
    main.get_command(None, "run")
    chance = random.Random(8)
    admitted = daemon.log().count("admit ")
    for _ in range(100):
        pids = []
        for _ in range(3):
            if not (pid := os.fork()):
                try:
                    main(["run", "--memory", "120M", "--", "sh", "-c", "hog hold & hog sleep=0.1"])
                finally:
                    os._exit(1)
            pids.append(pid)
        for pid in chance.sample(pids, 3):
            time.sleep(chance.uniform(0, 0.17))
            os.kill(pid, chance.choice([signal.SIGINT, signal.SIGTERM, signal.SIGKILL]))
        for pid in pids:
            os.waitpid(pid, 0)
    assert daemon.log().count("admit ") - admitted > 50
    daemon.settles()
    until(lambda: not processes("hog"))


def test_the_manuals_python_example_runs(govern):
    govern()
    (example,) = examples("python", "python")
    assert "passed its max" in subprocess.check_output(["python", "-c", example], text=True)


@pytest.mark.once
def test_the_demo_prints_what_the_readme_shows(govern):
    govern().stop()
    printed = subprocess.check_output(["sh", ROOT / "docs/demo.sh"], stderr=subprocess.STDOUT)

    def without_figures(text):
        return " ".join(re.sub(r"\S*\d\S*|\b[a-z]{12}\b", "", text).split())

    for shown in examples("README", "text")[0].partition("\n")[2].split("\n\n"):
        assert without_figures(shown) in without_figures(printed.decode())
