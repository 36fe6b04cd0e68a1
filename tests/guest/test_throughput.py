"""Learned sizes, retries, backfill and batch."""

import json
import signal
import sqlite3
import subprocess
import time
from pathlib import Path

import pytest

from tests.guest.harness import MIB, Run, as_user, enforcer, processes, until


def receipt():
    return json.loads(Path("receipt").read_text())


def test_auto_starts_cold_then_learns_per_user_and_remembers_across_a_crash(govern):
    daemon = govern()

    def reserved(**options):
        Path("receipt").unlink(missing_ok=True)
        Run("--class learner --receipt receipt -- hog grow=60", **options).ends(0)
        return receipt()["reserved_bytes"] / MIB

    assert reserved() == 256
    assert 60 < reserved() < 80
    assert reserved(**as_user(2001)) == 256
    history = sqlite3.connect(daemon.folder / "history.db")
    count = "SELECT count(*) FROM attempts WHERE class = 'learner'"
    until(lambda: history.execute(count).fetchone() == (3,))
    history.close()
    daemon.stop(signal.SIGKILL)
    daemon.start()
    assert 60 < reserved() < 80


def test_hundreds_of_tiny_declarations_wait_instead_of_killing(govern):
    govern(capacity=1000)
    Path("jobs").write_text("hog how=huge grow=50 sleep=3\n" * 200)
    batch = enforcer("batch -j0 --memory 1K --class tiny --receipt receipt jobs")
    assert batch.returncode == 0, batch.stderr
    assert (receipt()["succeeded"], receipt()["kills"]) == (200, 0)
    assert receipt()["work_s"] / receipt()["makespan_s"] > 8


STRICT = '[defaults]\noverboard = "0%"\n'
TWO_PART = "sh -c 'head -c 6; hog grow=130 sleep=0.3; cat'"


@pytest.mark.parametrize(
    "plumbing", ["%s <in >out", "cat in | %s | cat >out", ": >out; %s <in >>out"]
)
def test_a_retry_gets_more_memory_all_its_input_and_a_clean_output(govern, plumbing):
    govern(STRICT)
    Path("in").write_text("first\n" + "second\n" * 50_000)
    run = f"enforcer run --memory 50M --retries 2 --receipt receipt -- {TWO_PART}"
    subprocess.run(plumbing % run, shell=True, check=True, timeout=60)
    assert Path("out").read_text() == Path("in").read_text()
    assert [each["outcome"] for each in receipt()["earlier_attempts"]] == ["overboard"]
    assert 150 * MIB <= receipt()["reserved_bytes"] < 190 * MIB


def test_retries_stop_at_max_and_raise_the_class(govern):
    govern(STRICT)
    run = Run("--class leaky --memory 50M --max 400M --retries 9 -- hog grow=900").ends(137)
    assert 3 <= run.err.count("enforcer: attempt ") <= 4
    assert "passed its max of 400M" in run.err
    Run("--class leaky --receipt receipt -- true").ends(0)
    assert receipt()["reserved_bytes"] >= 400 * MIB


def test_a_client_with_many_admitted_tasks_forks_only_a_few_at_a_time(govern, client):
    govern()
    tasks = [client.submit(["hog", "hold"], memory="8M") for _ in range(60)]
    most = 0
    while any(task.state != "running" for task in tasks):
        client.poll()
        most = max(most, sum(task.state == "starting" for task in tasks))
    assert 0 < most <= 8
    client.cancel_all()
    assert {client.wait(task).status for task in tasks} == {143}


def teach(kind, mib):
    Run(f"--class {kind} --memory 400M -- hog how=huge grow={mib} sleep=1.2").ends(0)


def test_backfill_starts_on_lent_memory_goes_first_and_retries_for_free(govern):
    daemon = govern(capacity=500, fresh=True)
    teach("owner", 20), teach("filler", 200)
    owner = Run("--name owner --class owner --memory 400M -- hog await=go grow=380 await=done")
    daemon.task("owner")
    options = "--class filler --memory 300M --backfill"
    once = Run(f"--name once {options} -- hog how=huge grow=200 hold")
    again = Run(f"--name again {options} --retries 1 --receipt receipt -- hog grow=200 await=done")
    assert daemon.task("once", 200)["reserved_bytes"] == 0
    daemon.task("again", 200)
    Path("go").touch()
    assert "backfill" in once.ends(75).err
    daemon.task("owner", 380)
    Path("done").touch()
    owner.ends(0), again.ends(0)
    assert receipt()["requested_bytes"] == 300 * MIB
    assert {each["outcome"] for each in receipt()["earlier_attempts"]} == {"backfill"}


def test_backfill_is_promoted_when_a_reservation_frees_up(govern):
    daemon = govern(capacity=500)
    teach("small", 20)
    owner = Run("--name owner --class small --memory 400M -- hog await=go")
    daemon.task("owner")
    filler = Run("--name filler --class small --memory 400M --backfill -- hog await=done")
    assert daemon.task("filler")["backfill"]
    Path("go").touch()
    owner.ends(0)
    assert daemon.task("filler")["reserved_bytes"] == 400 * MIB
    until(lambda: (daemon.cgroup("filler") / "memory.low").read_text() == f"{400 * MIB}\n")
    Path("done").touch()
    filler.ends(0)


JOBS = """\
# a comment, and a blank line

echo one; echo warning >&2
--class big --memory 50M -- echo half; hog grow=130 sleep=0.3; echo two
exit 3
--memory 10G -- echo never
"""


def test_a_batch_groups_output_retries_logs_and_counts_failures(govern):
    govern(STRICT)
    Path("jobs").write_text(JOBS)
    batch = enforcer("batch -j1 --retries 1 jobs")
    assert (batch.returncode, batch.stdout) == (2, "one\nhalf\ntwo\n")
    for said in ("warning", "line 5: exit status 3", "can never fit", "2 succeeded, 2 failed"):
        assert said in batch.stderr
    assert Path("jobs.logs/4.1.out").read_text() == "half\n"
    assert "was killed" in Path("jobs.logs/4.1.err").read_text()
    _, *log = map(json.loads, Path("jobs.logs/jobs.jsonl").read_text().splitlines())
    assert [(e["line"], e["status"]) for e in log] == [(3, 0), (4, 137), (4, 0), (5, 3), (6, 125)]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "killed"])
def test_an_interrupted_batch_resumes_where_it_was(govern, number):
    daemon = govern()
    lines = [f"echo {n} >>ran" if n < 3 else f"hog await=go; echo {n} >>ran" for n in range(8)]
    Path("jobs").write_text("\n".join(lines))
    batch = subprocess.Popen(["enforcer", "batch", "-j2", "jobs"])
    until(lambda: len(processes("hog")) == 2 and len(daemon.inspect()["waiting"]) == 3)
    children = Path(f"/proc/{batch.pid}/task/{batch.pid}/children").read_text().split()
    assert [Path(f"/proc/{pid}/comm").read_text() for pid in children] == ["sh\n"] * 2
    batch.send_signal(number)
    assert batch.wait(30) == -number
    daemon.settles()
    Path("go").touch()
    assert "5 succeeded, 0 failed, 3 done before" in enforcer("batch --resume jobs").stderr
    assert sorted(Path("ran").read_text().split()) == list("01234567")


def test_a_batch_that_cannot_start_says_so(govern):
    daemon = govern(capacity=300)
    holder = Run("--name holder --memory 300M -- hog await=done")
    daemon.task("holder")
    Path("jobs").write_text("# first\necho ran")
    with subprocess.Popen(["enforcer", "batch", "jobs"], stderr=subprocess.PIPE) as batch:
        assert b"line 2 is waiting" in batch.stderr.readline()
        Path("done").touch()
        assert b"1 succeeded" in batch.stderr.read()
    holder.ends(0)


def test_a_users_batches_leave_room_for_run(govern):
    daemon = govern()
    Path("jobs").write_text("hog await=done\n" * 600)
    command = "enforcer batch -j2 --memory 16M jobs --logs"
    batches = [subprocess.Popen([*command.split(), logs], **as_user(2001)) for logs in "ab"]
    until(lambda: time.sleep(1) or daemon.inspect()["pools"][0]["waiting"] >= 764, 90)
    Run("--memory 16M -- true", **as_user(2001)).ends(0)
    assert daemon.inspect()["pools"][0]["waiting"] == 764
    for batch in batches:
        batch.kill(), batch.wait()


def test_a_batch_on_a_pipe_starts_before_its_input_ends(govern):
    govern()
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(["enforcer", "batch"], **options) as batch:
        batch.stdin.write("cat; echo first\n")
        assert batch.stdout.readline() == "first\n"
        assert batch.communicate("echo second", timeout=30)[0] == "second\n"
    assert batch.returncode == 0


def test_retries_leave_unread_input_for_the_next_command(govern):
    govern()
    script = (
        "printf 'a\\nb\\nc\\n' | { enforcer run --retries 1 sh -c 'read x; echo got $x'; cat; }"
    )
    assert subprocess.check_output(script, shell=True, text=True) == "got a\nb\nc\n"


def test_a_bad_line_on_a_pipe_does_not_cost_the_lines_before_it(govern):
    govern()
    batch = enforcer("batch -j1", input="echo a\necho b\n--memory 4X -- echo c\necho d\n")
    assert (batch.returncode, batch.stdout) == (125, "a\nb\n")
    assert "stdin: line 3" in batch.stderr


def test_history_exports_a_trace_that_simulate_replays(govern):
    config = f"--config {govern().config}"
    Path("jobs").write_text("hog grow=40 sleep=1.2\n" * 3)
    enforcer("batch --class exported --memory 100M jobs")
    until(
        lambda: len(json.loads(enforcer(f"history {config} --class exported --json").stdout)) == 3
    )
    enforcer(f"history {config} --class exported --since 1h --user root --export trace")
    peaks = [
        max(mib for _, mib in json.loads(t)["usage"])
        for t in Path("trace").read_text().splitlines()
    ]
    assert all(40 <= peak < 45 for peak in peaks)
    assert json.loads(enforcer("simulate trace --pool 200M --json").stdout)["completed"] == 3
