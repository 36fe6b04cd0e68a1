"""What being governed costs a task, and what the daemon costs the host."""

import time
from pathlib import Path
from statistics import median

from bench.contenders import enforcer, nobody
from tests.guest.harness import CGROUPS, figure

ROUNDS, REPEATS = 5, 3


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
        row = [name]
        for pick in (median, min):
            ours, theirs = (pick(each[0] for each in group) for group in (samples, bare))
            row += [f"{ours:.3f}", f"{ours / theirs:.3f}"]
        yield [*row, f"{max(each[1] for each in samples) * 1000:.0f}"]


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
