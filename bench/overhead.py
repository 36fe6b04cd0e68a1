"""What being governed costs a task, and what the daemon costs the host."""

import subprocess
import time
from pathlib import Path
from statistics import median

from bench.contenders import enforcer, nobody
from tests.guest.harness import CGROUPS, ROOT, figure

ROUNDS, REPEATS = 3, 3


def against(samples, baseline):
    """The median and the fastest, each with its ratio to the baseline's."""
    for pick in (median, min):
        yield from (f"{pick(samples):.3f}", f"{pick(samples) / pick(baseline):.3f}")


def seconds_growing(tasks, memory):
    with open("/run/report", "w") as report:
        assert not tasks.wait(tasks.start(["hog", "grow=600", "report"], memory, stdout=report))
    return [float(word) for word in Path("/run/report").read_text().split()]


def growth():
    """Taking 600 MiB in 4 KiB pages. Unmanaged, no daemon runs and no BPF is attached."""
    yield "TASK MEDIAN_S RATIO FASTEST_S RATIO WORST_PAUSE_MS"
    runs = {"unmanaged": [], "within its reservation": [], "at 10x its reservation": []}
    bare, within, beyond = runs.values()
    for _ in range(ROUNDS):
        with nobody() as tasks:
            bare += [seconds_growing(tasks, None) for _ in range(REPEATS)]
        with enforcer() as tasks:
            tasks.start(["hog", "hold"], "16M")
            time.sleep(1.5)
            for _ in range(REPEATS):
                within.append(seconds_growing(tasks, "700M"))
                beyond.append(seconds_growing(tasks, "60M"))
    for name, samples in runs.items():
        times = against([each[0] for each in samples], [each[0] for each in bare])
        yield [name, *times, f"{max(each[1] for each in samples) * 1000:.0f}"]


def wakes(pid):
    threads = Path(f"/proc/{pid}/task").iterdir()
    return sum(figure(thread / "status", "voluntary_ctxt_switches:") for thread in threads)


def footprint():
    yield "STATE DAEMON_MIB GUARD_MIB WAKES_PER_S"
    with enforcer() as tasks:
        pid = tasks.daemon.process.pid
        for state in ("idle", "one quiet task"):
            if state == "idle":
                tasks.wait(tasks.start(["hog", "grow=4000", "how=huge"], "50M"))
            else:
                tasks.start(["hog", "hold"], "16M")
            time.sleep(8)
            before = wakes(pid)
            time.sleep(20)
            guards = next(CGROUPS.glob("**/enforcer/guard/cgroup.procs")).read_text().split()
            sizes = [
                sum(figure(f"/proc/{each}/status", "VmRSS:") for each in group) / 1024
                for group in ([pid], guards)
            ]
            yield [state, *(f"{size:.1f}" for size in sizes), f"{(wakes(pid) - before) / 20:.2f}"]


def execs():
    """A shell that forks and execs 300 times, outside any task, with the shipped rules loaded."""
    yield "DAEMON MEDIAN_S RATIO FASTEST_S RATIO"
    rules = "".join((ROOT / f"cgroups/{name}.toml").read_text() for name in ("opencue", "slurm"))
    loop = ["sh", "-c", "for _ in $(seq 300); do hog; done"]
    runs = {"none": [], "watching execs": []}
    for _ in range(ROUNDS):
        for samples, contender in zip(runs.values(), (nobody(), enforcer(rules)), strict=True):
            with contender:
                time.sleep(1)
                for _ in range(REPEATS):
                    began = time.monotonic()
                    subprocess.run(loop, check=True)
                    samples.append(time.monotonic() - began)
    for name, samples in runs.items():
        yield [name, *against(samples, runs["none"])]
