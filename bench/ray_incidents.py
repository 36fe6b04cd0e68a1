"""Two incidents on a Ray node that has the whole guest: under Ray's monitor, or enforcer."""

import os
import subprocess
import time
from contextlib import nullcontext
from pathlib import Path

from bench import contenders
from tests.guest.harness import available_mib, oom_kills, processes, until
from tests.schedulers.ray_cluster import cluster

MIB = 1 << 20


def fate(ray, ref, timeout_s):
    try:
        ray.get(ref, timeout=timeout_s)
    except ray.exceptions.GetTimeoutError:
        return "waits"
    except ray.exceptions.RayError:
        return "killed"
    return "lives"


def leak(ray):
    """An old task's child leaks, and a small task starts later."""

    @ray.remote(max_retries=0)
    def hog(words):
        subprocess.run(["hog", *words.split()], cwd="/run/disk", check=True)

    for name in ("old", "new", "done"):
        Path("/run/disk", name).unlink(missing_ok=True)
    words = "how=huge grow=100 mark=old await=new rate=150 grow=9000"
    old = hog.options(memory=200 * MIB).remote(words)
    until(Path("/run/disk/old").exists, 200)
    new = hog.options(memory=100 * MIB).remote("grow=60 mark=new await=done")
    guilty = fate(ray, old, 200)
    Path("/run/disk/done").touch()
    return int(fate(ray, new, 60) == "killed"), f"the leaker: {guilty}"


def tiny(ray):
    """Actors that declare 1 KiB and use 400 MiB arrive, until there would be no room."""

    @ray.remote(num_cpus=0, memory=1024)
    class Tiny:
        def __init__(self):
            self.held = b"x" * (400 * MIB)

        def ping(self):
            return None

    actors = []
    for _ in range(available_mib() // 450 + 2):
        actors.append(Tiny.remote())
        if fate(ray, actors[-1].ping.remote(), 30) == "waits":
            break
    fates = [fate(ray, actor.ping.remote(), 5) for actor in actors]
    for actor in actors:
        ray.kill(actor)
    return fates.count("killed"), f"{fates.count('lives')} live, {fates.count('waits')} wait"


def ray_incidents(manager):
    """`manager` is "monitor" or "enforcer". Each needs a fresh guest."""
    import ray

    import enforcer.integrations.ray as enforced

    yield "MANAGER INCIDENT INNOCENT_KILLED KERNEL_KILLS PROCESSES_LEFT OUTCOME"
    ours = manager == "enforcer"
    with (
        contenders.enforcer(limits="[pool.a]") if ours else nullcontext(),
        cluster(["a"], 3000, monitor=None if ours else {}),
    ):
        (enforced if ours else ray).init(address=os.environ["RAY_ADDRESS"], log_to_driver=False)
        for incident in (leak, tiny):
            before = oom_kills()
            innocent, outcome = incident(ray)
            time.sleep(3)
            figures = innocent, oom_kills() - before, len(processes("hog"))
            yield [manager, incident.__name__, *figures, outcome]
        ray.shutdown()
