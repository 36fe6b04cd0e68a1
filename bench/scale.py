"""What a thousand tasks cost."""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from bench import reaction
from bench.contenders import FLOOR_MIB, earlyoom, enforcer
from tests.guest.harness import figure

QUIET_S = 30


def timed(action, repeats=7):
    samples = []
    for _ in range(repeats):
        began = time.monotonic()
        action()
        samples.append(time.monotonic() - began)
    return median(samples)


def command(*words):
    return lambda: subprocess.run(words, check=True, stdout=subprocess.DEVNULL)


def cpu_s(pid):
    threads = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def starting():
    yield "STARTING_ONE_TASK MEDIAN_MS"
    with enforcer() as tasks:
        tasks.start(["hog", "hold"], "16M")
        time.sleep(2)
        ways = {
            "python -c pass": command(sys.executable, "-c", "pass"),
            "enforcer run -- true": command("enforcer", "run", "--", "true"),
            "Python client": lambda: tasks.wait(tasks.start(["true"], "16M")),
            "systemd-run --scope": command("systemd-run", "--quiet", "--scope", "true"),
        }
        for name, action in ways.items():
            yield [name, f"{timed(action) * 1000:.0f}"]


def thousand():
    """Each quiet task holds under half a MiB."""
    yield "CONTENDER TASKS BREACH_MIB WORST_MIB RSS_MIB CPU_PERCENT INSPECT_MS JSON_MS"
    limits = f'[host]\nfloor = "{FLOOR_MIB}M"\n[sizing]\ncold_start = "512K"\nminimum = "512K"'
    for name, contender in (("enforcer", enforcer(limits)), ("earlyoom", earlyoom())):
        with contender as tasks:
            started = 0
            for count in (1, 1000):
                for _ in range(count - started):
                    tasks.start(["hog", "hold"], "auto")
                started, own = count, ["-"] * 4
                if name == "enforcer":
                    time.sleep(3)
                    pid = tasks.daemon.process.pid
                    before = cpu_s(pid)
                    time.sleep(QUIET_S)
                    own = [figure(f"/proc/{pid}/status", "VmRSS:") / 1024]
                    own.append((cpu_s(pid) - before) / QUIET_S * 100)
                    for options in ([], ["--json"]):
                        own.append(timed(command("enforcer", "inspect", *options), 5) * 1000)
                    own = [f"{each:.2f}" for each in own]
                under = [
                    FLOOR_MIB - reaction.lowest_available_mib(tasks, "small") for _ in range(3)
                ]
                yield [name, count, *(f"{max(0, pick(under)):.0f}" for pick in (median, max)), *own]
