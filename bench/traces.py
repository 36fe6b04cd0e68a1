"""Simulates traces, and variants of them, beside both baselines.

python -m bench.traces TRACE...
"""

import random
import sys
import time
from array import array
from pathlib import Path

from enforcer.cli.table import table
from enforcer.policy.leaks import Trend
from enforcer.policy.model import Rules
from enforcer.simulator import trace
from enforcer.simulator.baselines import HardLimits, NoLimits
from enforcer.simulator.governed import Governed
from enforcer.units import GIB


def halved(jobs):
    return [job._replace(declared=job.declared // 2) for job in jobs]


def leaking(jobs, seed=1):
    """One task in 200 also leaks, steadily, 8 to 40 GiB over its life."""
    chance, jobs = random.Random(seed), list(jobs)
    for index in chance.sample(range(len(jobs)), max(3, len(jobs) // 200)):
        job, leak = jobs[index], chance.uniform(8, 40) * GIB
        steps = dict(zip(job.seconds, job.usage, strict=True))
        seconds = sorted({*steps, *(job.duration_s * n / 100 for n in range(100))})
        usage, held = array("q"), 0
        for second in seconds:
            held = steps.get(second, held)
            usage.append(held + int(leak * second / max(job.duration_s, 1)))
        jobs[index] = job._replace(seconds=array("d", seconds), usage=usage)
    return jobs


def shuffled(jobs):
    return random.Random(2).sample(jobs, len(jobs))


def cases(jobs):
    """A name, the tasks, the pool in GiB, the slots, and whether to backfill."""
    yield "as recorded", jobs, 64, 32, True
    yield "no backfill", jobs, 64, 32, False
    yield "halved, leaks", leaking(halved(jobs)), 64, 32, True
    yield "halved, leaks, no backfill", leaking(halved(jobs)), 64, 32, False
    yield "shuffled", shuffled(jobs), 64, 32, True
    yield "every other task", jobs[1::2], 64, 32, True
    yield "48G, 16 slots", jobs, 48, 16, True
    yield "128G, 64 slots", jobs, 128, 64, True


def false_alarms(jobs):
    """How many tasks of a trace, none of which leaks, draw a leak warning."""

    def warned(job):
        trend = Trend(Rules().leak_window_s, 0)
        steps = zip(job.seconds, job.usage, strict=True)
        return any(trend.add(held, held > job.declared, second) for second, held in steps)

    return sum(map(warned, jobs))


def lost(result):
    return f"{result.lost_work_s / result.work_s:.2%}"


def main(paths):
    rows = []
    for path in paths:
        recorded = trace.read(path)
        print(f"{Path(path).name}: {false_alarms(recorded)} of {len(recorded)} draw a leak warning")
        for name, jobs, pool, slots, backfill in cases(recorded):
            setting = pool * GIB, slots, 10, Rules()
            began = time.monotonic()
            ours = Governed(*setting).replay(jobs, backfill)
            took = time.monotonic() - began
            hard, none = HardLimits(*setting).replay(jobs), NoLimits(*setting).replay(jobs)
            row = [Path(path).name.partition(".")[0], name, f"{ours.makespan_s:.0f}"]
            row += [f"{other.makespan_s / ours.makespan_s:.2f}x" for other in (hard, none)]
            row += [lost(ours), lost(hard), lost(none), str(ours.kills)]
            rows.append([*row, str(ours.kills_within_reservation), str(ours.failed), f"{took:.1f}"])
    header = "TRACE CASE MAKESPAN_S VS_HARD VS_NONE LOST HARD_LOST NONE_LOST"
    print("\n".join(table(header + " KILLS INNOCENT FAILED CPU_S", rows, 2)))


if __name__ == "__main__":
    main(sys.argv[1:])
