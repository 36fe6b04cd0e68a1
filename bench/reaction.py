"""How far a full-speed runaway pushes the host under its floor, and whom that costs."""

import random
import subprocess
import time
from pathlib import Path
from statistics import median

from bench.contenders import CONTENDERS, FLOOR_MIB
from tests.guest.harness import oom_kills

REPEATS = 5


def lowest_available_mib(tasks, how):
    done = Path("/run/done")
    done.unlink(missing_ok=True)
    watcher = ["chrt", "-f", "1", "hog", f"watch={done}"]
    with subprocess.Popen(watcher, stdout=subprocess.PIPE) as watch:
        # The pause keeps the runaway from falling into step with a peer's polls.
        time.sleep(1 + random.random())
        assert tasks.wait(tasks.start(["hog", f"how={how}", "grow=4000"], "100M"))
        done.touch()
        return int(watch.stdout.read()) / 1024


def breach():
    yield "CONTENDER PAGES MEDIAN_BREACH_MIB WORST_BREACH_MIB MOST_LEFT_UNUSED_MIB KERNEL_KILLS"
    for name, contender in CONTENDERS.items():
        with contender() as tasks:
            for how in ("small", "huge"):
                before = oom_kills()
                under = [FLOOR_MIB - lowest_available_mib(tasks, how) for _ in range(REPEATS)]
                figures = (median(under), max(under), -min(under))
                yield [
                    name,
                    how,
                    *(f"{max(0, each):.0f}" for each in figures),
                    oom_kills() - before,
                ]


def victims():
    """An honest task of 1,100 MiB beside a runaway."""
    yield "CONTENDER HONEST_KILLED OF KERNEL_KILLS"
    for name, contender in CONTENDERS.items():
        killed, before, done = 0, oom_kills(), Path("/run/done")
        with contender() as tasks:
            for _ in range(3):
                done.unlink(missing_ok=True)
                honest = tasks.start(["hog", "how=huge", "grow=1100", f"await={done}"], "1200M")
                time.sleep(3)
                tasks.wait(tasks.start(["hog", "how=huge", "grow=4000"], "100M"))
                done.touch()
                killed += tasks.wait(honest) != 0
        yield [name, killed, 3, oom_kills() - before]
