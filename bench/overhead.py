"""What being governed costs a task. Unmanaged, no daemon runs and no BPF is attached."""

import os
import shlex
import subprocess
import time
from pathlib import Path
from statistics import median

from bench.contenders import enforcer, nobody
from tests.guest.harness import ROOT
from tests.guest.test_blender import RENDER

HEADER = "WORK UNMANAGED_S ENFORCED_S MEDIAN_RATIO LEAST_RATIO WORST_RATIO"
REPORT = Path("/run/report")


def compare(works, rounds, repeats=1, limits=""):
    """Each of `works` takes a runner and returns seconds. The two sides take turns to go first,
    and each round gives one ratio."""
    samples = {name: ([], []) for name in works}
    for number in range(rounds):
        for side in (number % 2, 1 - number % 2):
            with enforcer(crowd=1, limits=limits) if side else nobody(crowd=1) as tasks:
                for name, work in works.items():
                    samples[name][side].append(median(work(tasks) for _ in range(repeats)))
    for name, (bare, enforced) in samples.items():
        ratios = [ours / theirs for ours, theirs in zip(enforced, bare, strict=True)]
        figures = (median(bare), median(enforced), median(ratios), min(ratios), max(ratios))
        yield [name, *(f"{each:.3f}" for each in figures)]


def reported(tasks, count, words, memory):
    """The seconds that each hog spent growing, and its longest pause."""
    go = Path("/run/go")
    for path in (go, REPORT):
        path.unlink(missing_ok=True)
    with REPORT.open("a") as report:
        command = ["hog", f"await={go}", *words.split(), "report", "sleep=0.5"]
        hogs = tasks.start_many(count, command, memory, stdout=report)
    go.touch()
    assert all(tasks.wait(hog, 60) == 0 for hog in hogs)
    return [[float(word) for word in line.split()] for line in REPORT.read_text().splitlines()]


def growth():
    """Taking 600 MiB in 4 KiB pages."""
    yield HEADER
    works = {
        name: lambda tasks, memory=memory: reported(tasks, 1, "grow=600", memory)[0][0]
        for name, memory in (("within its reservation", "700M"), ("to ten times it", "60M"))
    }
    yield from compare(works, rounds=5, repeats=3)


def together():
    """A hundred tasks each take three times their reservation at once."""
    yield HEADER

    def longest_pause(tasks):
        return max(pause for _, pause in reported(tasks, 100, "grow=12", "4M"))

    yield from compare({"longest pause": longest_pause}, rounds=5)


def _script(text, memory):
    def work(tasks):
        # Timed inside the task, as the cost of starting has a measure of its own.
        timed = ["bash", "-c", f"TIMEFORMAT=%R; work() ({text}); time work &>/dev/null"]
        with REPORT.open("w") as report:
            assert tasks.wait(tasks.start(timed, memory, stderr=report), 300) == 0
        return float(REPORT.read_text())

    return work


def workloads(rounds=5):
    """Each uses several times its reservation, in memory or in cache."""
    yield HEADER
    os.chdir("/run/disk")
    hog = shlex.quote(str(ROOT / "tests/workloads/hog.c"))
    scripts = {
        "Blender": RENDER % "frame",
        "C build": f"seq 12 | xargs -P2 -I% cc -O2 -pthread -o hog% {hog}",
        "reread": "dd if=big iflag=nocache count=0 && for _ in $(seq 12); do cat big; done",
    }
    warm_up = ["dd if=/dev/zero of=big bs=1M count=600 conv=fsync", *scripts.values()]
    subprocess.run(["sh", "-ec", "\n".join(warm_up)], check=True, stdout=subprocess.DEVNULL)
    yield from compare({name: _script(text, "32M") for name, text in scripts.items()}, int(rounds))
    os.remove("big")


def execs():
    """A shell that forks and execs 300 times, outside any task, with the shipped rules loaded."""
    yield HEADER
    rules = "".join((ROOT / f"cgroups/{name}.toml").read_text() for name in ("opencue", "slurm"))

    def loop(_):
        began = time.monotonic()
        subprocess.run(["sh", "-c", "for _ in $(seq 300); do hog; done"], check=True)
        return time.monotonic() - began

    yield from compare({"fork and exec": loop}, rounds=5, repeats=3, limits=rules)
