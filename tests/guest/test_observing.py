"""Observe mode, warnings, hooks, and the commands that explain."""

import json
import os
import pty
import shutil
import signal
import subprocess
import tarfile
import urllib.parse
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

from enforcer.client.connection import Connection
from tests.guest.harness import (
    BUILD,
    CGROUPS,
    MIB,
    ROOT,
    Run,
    as_user,
    enforcer,
    figure,
    guard_is_up,
    processes,
    until,
)

OBSERVE = '[host]\nmode = "observe"\n'


def says(arguments, **options):
    done = enforcer(arguments, **options)
    assert done.returncode == 0, done.stderr
    if "--json" in arguments:
        return json.loads(done.stdout)
    assert max(map(len, done.stdout.splitlines())) <= 80, done.stdout
    return done.stdout


def test_observe_mode_limits_delays_and_kills_nothing_until_a_reload(govern):
    daemon = govern(OBSERVE, capacity=400)
    honest = Run("--name honest --memory 300M -- hog grow=200 await=done")
    daemon.task("honest", 200)
    small = Run("--name small --memory 10M -- hog grow=30 await=done")
    over = Run("--name over --memory 300M --max 350M --wait 0 -- hog how=populate grow=700 hold")
    assert daemon.task("over", 700)["would_be"]["demand_bytes"] < 400 * MIB
    for name in ("high", "max"):
        for cgroup in (daemon.cgroup("over"), CGROUPS / "enforcer/pool-default"):
            assert (cgroup / f"memory.{name}").read_text() == "max\n"
    assert {Path(f"/proc/{pid}/oom_score_adj").read_text() for pid in processes("hog")} == {"0\n"}
    assert "would have been" in says("explain over")
    assert not daemon.task("honest")["would_be"]
    assert Run("-- sh -c 'hog await=done >&- 2>&- & exit 5'").ends(5).err == ""
    until(lambda: len(processes("hog")) == 4)
    never_started = Connection(daemon.socket, 10)
    never_started.request("hello"), never_started.request("submit", name="never")
    daemon.task("never", state="starting")
    never_started.close()
    until(lambda: daemon.inspect("never")["state"] == "ended")

    assert daemon.reload('[pool.default]\ncapacity = "400M"')
    over.ends(137)
    assert int((daemon.cgroup("honest") / "memory.high").read_text()) >= 300 * MIB
    Path("done").touch()
    honest.ends(0), small.ends(0)


def test_a_dry_run_daemon_kills_nothing_that_it_takes_back(govern):
    daemon = govern()
    run = Run("--name t --memory 20M --max 100M -- hog await=go grow=200 await=done")
    daemon.task("t")
    daemon.stop()
    run.kill()
    daemon.start(prefix=["sh", "-c", 'exec "$@" --dry-run', "sh"])
    Path("go").touch()
    assert daemon.task("t", 200)["would_be"]["cause"] == "max"
    Path("done").touch()
    daemon.settles()
    daemon.stop()


@pytest.mark.kernel_may_kill
def test_the_report_sets_would_be_kills_beside_the_kernels(govern):
    daemon = govern('[[class]]\nname = "trial"\nmode = "observe"', fresh=True)
    Run("--class trial --name runaway --memory 50M -- hog how=huge grow=4000").ends(-9)
    Path("jobs").write_text("hog grow=20\n" * 3)
    enforcer("batch --memory 500M --class 'lazy [1]' jobs", **as_user(2001))
    Run("--memory 20M --max 30M -- hog grow=90").ends(137)
    until(lambda: len(says("history --json")) == 5)
    assert says("report --json")["kills"] == {"would_be": 1, "kernel": 1, "both": 1, "enforced": 1}
    assert len(says("history --json", **as_user(2001))) == 3
    assert "no task" in enforcer("explain nobody", **as_user(2001)).stderr
    assert "(host)" in says("history --class trial --since 1h")

    text = says("report --html page.html")
    assert "would: host" in text
    assert daemon.reload(text.partition("their own:")[2])
    Run("--class 'lazy [1]' --receipt receipt -- true", **as_user(2001)).ends(0)
    assert json.loads(Path("receipt").read_text())["reserved_bytes"] == 32 * MIB


def test_explain_tells_the_rule_the_runners_up_and_the_timeline_even_after_a_restart(govern):
    daemon = govern(capacity=500)
    others = [Run("--name honest --memory 300M -- hog grow=200 await=done")]
    others.append(Run("--name favoured --priority 1 --memory 10M -- hog grow=90 await=done"))
    daemon.task("honest", 200), daemon.task("favoured", 90)
    tree = says("inspect honest")
    assert all(word in tree for word in ("PROCESS", "hog", "wakes", "stall_us"))
    Run("--name guilty --memory 50M --receipt receipt -- hog rate=100 grow=900").ends(137)
    told = says("explain guilty")
    for part in ("rule:    pool", "limit 500M", "freed:", "--memory", "###", "reserved"):
        assert part in told
    assert "higher priority" in told.partition("favoured  ")[2].splitlines()[0]
    assert "within its reservation" in told
    receipt = json.loads(Path("receipt").read_text())
    assert says("explain guilty --json").items() <= receipt.items()
    Path("done").touch()
    for run in others:
        run.ends(0)
    daemon.stop()
    assert says(f"explain guilty --config {daemon.config}") == told


def test_watch_draws_on_a_terminal_and_is_plain_in_a_pipe(govern):
    daemon = govern()
    run = Run("--name grower --memory 20M -- hog rate=10 grow=900")
    daemon.task("grower", 30)

    def frames(stdout, reader, **env):
        watch = subprocess.Popen(
            ["enforcer", "inspect", "--watch"], stdout=stdout, env=os.environ | env
        )
        seen = b""
        while b"M/s" not in seen:
            seen += os.read(reader, 4096)
        watch.send_signal(signal.SIGINT)
        assert watch.wait() == 130
        os.close(stdout), os.close(reader)
        return seen

    assert b"\x1b[33m+++" in frames(*pty.openpty()[::-1])
    assert b"\x1b[3" not in frames(*pty.openpty()[::-1], NO_COLOR="1")
    piped = frames(*os.pipe()[::-1])
    assert b"\x1b" not in piped
    assert b"#++" in piped
    assert b"admit grower" in piped
    assert max(map(len, piped.splitlines())) <= 80
    run.kill()


def hooks(here, **commands):
    lines = [f"{name} = '{command}'" for name, command in commands.items()]
    return "[hooks]\n" + "\n".join(lines).replace("HERE", str(here)) + "\n"


def events(name):
    with suppress(FileNotFoundError):
        return [json.loads(line) for line in Path(name).read_text().splitlines()]
    return []


def test_a_slow_leak_draws_a_warning_that_names_the_process(govern, here):
    limits = '[host]\nleak_window = "10s"\n' + hooks(here, warning="cat >>HERE/warnings")
    daemon = govern(limits, capacity=900)
    shutil.copy(shutil.which("hog"), "leaker")
    script = "hog how=huge grow=200 hold & ./leaker sleep=2 rate=20 grow=600 hold"
    run = Run(f"--name old --memory 800M -- sh -c '{script}'")
    steady = Run("--name steady --memory 50M -- hog grow=40 hold")
    (warning,) = until(lambda: events("warnings"), 60)
    leak = warning["task"]["leak"]
    assert (warning["task"]["name"], leak["process"]["name"]) == ("old", "leaker")
    assert 15 * MIB < leak["bytes_per_s"] < 25 * MIB
    assert 5 < leak["seconds_left"] < 35
    assert "leaker (pid" in says("inspect")
    assert "leaker (pid" in says("explain old")
    assert "leaker (pid" in daemon.log()
    run.kill(), steady.kill()


def test_hooks_get_their_events_and_a_hung_one_delays_nothing(govern, here):
    record = "cat >>HERE/events"
    limits = hooks(here, kill=record + "; sleep 600", host_full=record, host_free=record)
    daemon = govern(limits + 'timeout = "20s"', capacity=300)
    for _ in range(2):
        Run("--name '$(touch pwned)' --memory 50M -- hog grow=900").ends(137)
    assert "killed after" not in daemon.log()
    until(lambda: len(events("events")) == 6)
    seen = events("events")
    assert [e["event"] for e in seen if "pool" in e] == ["host_full", "host_free"] * 2
    assert {e["task"]["verdict"]["cause"] for e in seen if e["event"] == "kill"} == {"pool"}
    until(lambda: daemon.log().count("killed after 20 s") == 2, 60)
    assert not Path("pwned").exists()


def test_the_kill_hook_runs_even_across_a_crash(govern, here):
    daemon = govern(
        hooks(here, kill="[ -e HERE/up ] && cat >>HERE/kills || sleep 20"), capacity=300
    )
    Run("--name before --memory 50M -- hog grow=900").ends(137)
    during = Run("--name during --memory 50M -- hog await=down how=populate grow=900")
    daemon.task("during")
    until(guard_is_up)
    daemon.stop(signal.SIGKILL)
    Path("down").touch()
    until(lambda: not processes("hog"))
    Path("up").touch()
    daemon.start()
    during.wait(60)
    until(lambda: sorted(e["task"]["name"] for e in events("kills")) == ["before", "during"])


def test_doctor_names_rivals_and_its_bundle_holds_no_environment(govern, monkeypatch):
    daemon = govern('[hooks]\nkill = "true s3cret"')
    run = Run("--name t -- env TOKEN=s3cret hog await=done", env=os.environ | {"KEY": "s3cret"})
    daemon.task("t")
    assert {each["level"] for each in says("doctor --json")} == {"ok"}

    for name in ("earlyoom", "raylet"):
        shutil.copy(shutil.which("hog"), name)
    rivals = [subprocess.Popen([f"./{name}", "await=done"]) for name in ("earlyoom", "raylet")]
    Path("cgroup.conf").write_text("ConstrainRAMSpace = yes\r\n")
    monkeypatch.setenv("SLURM_CONF", f"{os.getcwd()}/slurm.conf")
    told = says(f"doctor --bundle bundle.tgz --config {daemon.config}")
    for fix in ("disable --now earlyoom", "refresh_ms=0", "ConstrainRAMSpace=no"):
        assert fix in told
    with tarfile.open("bundle.tgz") as bundle:
        content = b"".join(bundle.extractfile(each).read() for each in bundle)
    assert b"MemAvailable" in content
    assert b'"granted_bytes"' in content
    assert b"hook kill" in content
    assert b"s3cret" not in content
    Path("done").touch()
    assert [each.wait() for each in (run, *rivals)] == [0, 0, 0]


PROMETHEUS = f"""
rule_files: [{ROOT}/packaging/alerts.yml]
global: {{scrape_interval: 2s, evaluation_interval: 2s}}
scrape_configs: [{{job_name: enforcer, static_configs: [{{targets: ["127.0.0.1:9757"]}}]}}]
"""


def query(expression):
    url = "http://127.0.0.1:9090/api/v1/query?" + urllib.parse.urlencode({"query": expression})
    with suppress(OSError), urllib.request.urlopen(url) as answer:
        return [float(each["value"][1]) for each in json.load(answer)["data"]["result"]]
    return []


def test_prometheus_scrapes_the_metrics_and_every_panel_and_alert_finds_its_series(govern):
    daemon = govern(capacity=300)
    Path("prometheus.yml").write_text(PROMETHEUS)
    tools = BUILD / "peers/usr/bin"
    servers = [subprocess.Popen(["enforcer", "metrics"], **as_user(2001))]
    options = (
        "--config.file=prometheus.yml --storage.tsdb.path=. --web.listen-address=127.0.0.1:9090"
    )
    servers.append(subprocess.Popen([tools / "prometheus", *options.split()]))
    try:
        Run("--name 'x\"} 1' --memory 50M -- hog grow=900").ends(137)
        kills = [daemon.count("kills_pool")]
        until(lambda: query('enforcer_kills_total{cause="pool"}') == kills, 90)
        assert " 0100007F:261D " in Path("/proc/net/tcp").read_text()
        with urllib.request.urlopen("http://127.0.0.1:9757/metrics") as page:
            text = page.read()
        subprocess.run([tools / "promtool", "check", "metrics"], input=text, check=True)
        for panel in json.loads((ROOT / "packaging/dashboard.json").read_text())["panels"]:
            for target in panel["targets"]:
                until(lambda target=target: query(target["expr"].replace("$instance", ".*")))
        for word in (ROOT / "packaging/alerts.yml").read_text().replace("(", " ").split():
            assert not word.startswith("enforcer_") or query(word.partition("[")[0]), word
        daemon.stop()
        until(lambda: query('ALERTS{alertname="EnforcerDown"}'))
    finally:
        for server in servers:
            server.kill()
            server.wait()


@pytest.fixture
def restless_pages():
    """The kernel copies pages all the time, to make huge ones and to compact."""
    pause = Path("/sys/kernel/mm/transparent_hugepage/khugepaged/scan_sleep_millisecs")
    usual, counters = pause.read_text(), ("thp_collapse_alloc ", "pgmigrate_success ")
    before = [figure("/proc/vmstat", key) for key in counters]
    pause.write_text("1000")
    loop = "while sleep 2; do echo 1 >/proc/sys/vm/compact_memory; done"
    with subprocess.Popen(loop, shell=True) as compactor:
        yield
        compactor.kill()
    pause.write_text(usual)
    assert all(figure("/proc/vmstat", key) > n for key, n in zip(counters, before, strict=True))


def test_trace_names_the_leaking_function_and_pythons_stack(govern, restless_pages):
    daemon = govern()
    Path("grow.py").write_text(
        "import time\ndef hoard(kept):\n while True:\n"
        "  kept.append(b'x' * 500_000); time.sleep(0.3)\nhoard([])"
    )
    run = Run("--name t -- sh -c 'python grow.py & leak'")
    daemon.task("t", 5)
    hide = "mount -t tmpfs none /usr/lib/python3/dist-packages/bcc; enforcer trace t"
    assert "apt install python3-bpfcc" in subprocess.getoutput(f"unshare -m sh -c '{hide}'")
    assert "apt install linux-headers-" in enforcer("trace t").stderr

    kernel = BUILD / "linux-6.1"
    links = f"mkdir -p /lib/modules; ln -s {kernel}/lib/modules/* /lib/modules"
    subprocess.run(f"{links}; ln -s {kernel}/usr/src/* /usr/src", shell=True, check=True)
    found = says("trace t --duration 8s --folded folded --json")
    top = found["stacks"][0]
    assert (top["process"], top["frames"][1:3]) == ("leak", ["forget_to_free", "main"]), found
    assert 15 * MIB < top["bytes"] < 35 * MIB
    churn = [each["bytes"] for each in found["stacks"] if "churn_and_free" in each["frames"]]
    assert sum(churn) < 4 * MIB
    assert ";main;forget_to_free;" in Path("folded").read_text()
    assert "hoard (grow.py:" in str(found["python"])
    run.kill()
