"""Many tasks, honest and runaway. No wrong kill, and nothing that grows: `make soak`."""

import os
import random
import sys
import time
from collections import Counter

from enforcer.client import Client
from tests.guest.harness import CGROUPS, Daemon, figure, oom_kills

AT_ONCE, CHECKPOINTS = 10, 10
#: How often, what it runs, and the statuses that it may end with. Each reserves 24M of 300M.
MIX = {
    "brief": (50, "true", {0}),
    "honest": (30, "exec hog how=huge grow=16 sleep=0.1", {0}),
    "writer": (10, "echo $$ >file.$$", {0}),
    "orphans": (5, "hog hold & exit 3", {3}),
    "borrower": (4, "exec hog how=huge grow=60", {0, 137}),
    "runaway": (0.5, "hog how=huge grow=2000; exit 0", {137}),
    "populate": (0.5, "hog how=populate grow=1000; exit 0", {137}),
}


def vitals(daemon):
    pid = daemon.process.pid
    return {
        "rss_kib": figure(f"/proc/{pid}/status", "VmRSS:"),
        "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
        "dying_cgroups": figure(CGROUPS / "cgroup.stat", "nr_dying_descendants"),
    }


def main(count=10_000):
    os.chdir("/run/disk")
    daemon = Daemon("/run/disk/soak").start('[pool.default]\ncapacity = "300M"')
    chance, outcomes, seen, began = random.Random(1), Counter(), [], time.monotonic()
    with Client() as client:
        for checkpoint in range(1, CHECKPOINTS + 1):
            kinds = chance.choices(list(MIX), [m[0] for m in MIX.values()], k=count // CHECKPOINTS)
            live = {}
            while kinds or live:
                while kinds and len(live) < AT_ONCE:
                    kind = kinds.pop()
                    live[client.submit(["sh", "-c", MIX[kind][1]], memory="24M", kind=kind)] = kind
                for task in client.poll():
                    if task.state == "ended":
                        outcomes[live.pop(task), task.status] += 1
            daemon.settles()
            seen.append(vitals(daemon))
            took_s = round(time.monotonic() - began)
            print(checkpoint * count // CHECKPOINTS, "tasks,", took_s, "s:", seen[-1], flush=True)
    print(sorted(outcomes.items()), daemon.inspect()["counters"], sep="\n")
    daemon.stop()
    assert oom_kills() == 0
    assert all(status in MIX[kind][2] for kind, status in outcomes)
    early, late = seen[:3], seen[-3:]
    for key, slack in (("rss_kib", 1024), ("descriptors", 4), ("dying_cgroups", 150)):
        assert min(each[key] for each in late) <= max(each[key] for each in early) + slack, key
    print("soak passed")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
