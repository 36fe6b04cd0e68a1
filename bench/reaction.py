"""How far a full-speed runaway takes the host under its floor, and how low the floor can be."""

import os
import random
import subprocess
import time
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from bench import contenders
from bench.contenders import HOST_WIDE, chosen, label, total_mib
from tests.guest.harness import MIB, available_mib, oom_kills

FLOOR_MIB, REPEATS = 200, 3
FLOORS_MIB, RUNAWAYS = (8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512), 50
#: Where each acts at its defaults, from the host's memory. The others have no floor.
DEFAULT_FLOORS = {
    contenders.enforcer: lambda total: max(total // 20, 128),
    contenders.earlyoom: lambda total: total // 10,
    contenders.nohang: lambda total: total // 20,
    contenders.ray_monitor: lambda total: total // 20,
}


def lowest_available_mib(tasks, words):
    """While a hog does that. Also returns whether anyone killed it."""
    go, done = Path("/run/go"), Path("/run/done")
    for mark in (go, done):
        mark.unlink(missing_ok=True)
    task = tasks.start(["hog", f"await={go}", *words.split()], "16M")
    watcher = ["chrt", "-f", "1", "hog", f"watch={done}"]
    with subprocess.Popen(watcher, stdout=subprocess.PIPE) as watch:
        # The pause keeps the runaway from falling into step with a peer's polls.
        time.sleep(0.2 + random.random())
        go.touch()
        status = tasks.wait(task)
        done.touch()
        assert status != 0
        return int(watch.stdout.read()) / 1024, status is not None


def _runaways(contender, floor, crowd):
    before, cells, hung = oom_kills(), [], 0
    line = floor or DEFAULT_FLOORS.get(contender, lambda _: None)(total_mib())
    with contender(floor, crowd) as tasks:
        for how in ("small", "huge"):
            runs = [lowest_available_mib(tasks, f"how={how} grow=4000") for _ in range(REPEATS)]
            hung += sum(not killed for _, killed in runs)
            under = [max(0, round((line or 0) - lowest)) for lowest, _ in runs]
            cells += [median(under), max(under)] if line else ["-", "-"]
    return [label(contender, floor), crowd, line or "-", *cells, oom_kills() - before, hung]


def breach(names=""):
    """MiB under the floor, with 4 KiB pages and with huge ones."""
    yield "CONTENDER TASKS FLOOR MEDIAN WORST HUGE_MEDIAN HUGE_WORST KERNEL_KILLS NOT_KILLED"
    for contender in chosen(HOST_WIDE, names):
        yield _runaways(contender, None, 1)
        for crowd in (1, 100, 1000):
            yield _runaways(contender, FLOOR_MIB, crowd)
    for contender in chosen([contenders.enforcer_watched], names):
        yield _runaways(contender, FLOOR_MIB, 100)
    for contender in chosen([contenders.memory_max], names):
        yield _runaways(contender, None, 1)
    for contender in chosen([contenders.ray_monitor], names):
        for floor in (None, FLOOR_MIB):
            yield _runaways(contender, floor, 1)


@contextmanager
def _leaving(mib):
    """Takes the rest of the host's memory, so that each runaway is over sooner."""
    ballast = os.memfd_create("ballast")
    try:
        os.posix_fallocate(ballast, 0, (available_mib() - mib) * MIB)
        yield
    finally:
        os.close(ballast)


def _stops_them_all(tasks):
    before = oom_kills()
    for how in islice(cycle(("populate", "huge", "small")), RUNAWAYS):
        time.sleep(random.random() / 10)
        status = tasks.wait(tasks.start(["hog", f"how={how}", "grow=4000"], "16M"))
        if status is None or oom_kills() > before:
            return "was not killed" if status is None else "kernel kill"
    return None


def margin(names=""):
    """The lowest floor that keeps the kernel from killing, and what a slow task then leaves."""
    yield "CONTENDER FLOOR MEDIAN_UNUSED_MIB WORST_UNUSED_MIB FAILURE_AT_THE_FLOOR_BELOW"
    for contender in chosen(HOST_WIDE, names):
        failure, cells = "-", ["none", "-", "-"]
        for floor in FLOORS_MIB:
            with _leaving(floor + 400), contender(floor) as tasks:
                if fault := _stops_them_all(tasks):
                    failure = fault
                    if fault == "was not killed":
                        break
                    continue
                slowly = "how=huge grow=250 how=small rate=30 grow=4000"
                unused = [lowest_available_mib(tasks, slowly)[0] for _ in range(REPEATS)]
                cells = [floor, round(median(unused)), round(max(unused))]
                break
        yield [label(contender, True), *cells, failure]
