"""What the daemon costs the host, with no task and with a thousand."""

import time
from pathlib import Path
from statistics import median

from bench.contenders import QUIET, SMALL_TASKS, enforcer, oomd_over, total_mib
from bench.starting import command, seconds
from tests.guest.harness import CGROUPS, figure, guards

WINDOWS, WINDOW_S = 3, 15


def _threads(pids):
    return [thread for pid in pids for thread in Path(f"/proc/{pid}/task").iterdir()]


def _cpu_s(pids):
    return sum(int((each / "schedstat").read_text().split()[0]) for each in _threads(pids)) / 1e9


def _mib(pids, key):
    return sum(figure(f"/proc/{pid}/status", key) for pid in pids) / 1024


def quiet():
    """The share of one CPU that each takes, in the same seconds and over the same cgroups."""
    yield "WITH_1000_QUIET_TASKS MEDIAN_PERCENT WORST_PERCENT"
    with enforcer(crowd=1000) as tasks:
        pool = str(next(CGROUPS.glob("**/pool-default")).relative_to(CGROUPS))
        with oomd_over(pool, total_mib(), 1) as eager, oomd_over(pool, total_mib(), 5) as lazy:
            watchers = {
                "enforcer and its guard": [tasks.daemon.process.pid, *guards()],
                "oomd, every 1 s": [eager.pid],
                "oomd, every 5 s": [lazy.pid],
            }
            time.sleep(10)
            readings = [[_cpu_s(pids) for pids in watchers.values()]]
            for _ in range(WINDOWS):
                time.sleep(WINDOW_S)
                readings.append([_cpu_s(pids) for pids in watchers.values()])
    for name, series in zip(watchers, zip(*readings, strict=True), strict=True):
        shares = [(series[n + 1] - series[n]) / WINDOW_S * 100 for n in range(WINDOWS)]
        yield [name, f"{median(shares):.2f}", f"{max(shares):.2f}"]


def footprint():
    """Memory is read after `inspect`, which leaves a cache. Idle follows a kill."""
    yield "TASKS DAEMON_MIB GUARD_MIB INSPECT_MS WORST_MS JSON_MS JSON_WORST_MS"
    with enforcer(limits=SMALL_TASKS) as tasks:
        tasks.wait(tasks.start(["hog", "how=huge", "grow=4000"], "50M"))
        time.sleep(8)
        for count, more in ((0, 0), (1, 1), (1000, 999)):
            tasks.start_many(more, QUIET, "auto")
            time.sleep(3)
            times = []
            for options in ([], ["--json"]):
                samples = seconds(command("enforcer", "inspect", *options), 8)[1:]
                times += [round(pick(samples) * 1000) for pick in (median, max)]
            # The guard's mapped files are the daemon's too.
            sizes = (_mib([tasks.daemon.process.pid], "VmRSS:"), _mib(guards(), "RssAnon:"))
            yield [count, *(f"{size:.1f}" for size in sizes), *times]
