"""A scaled-down slice of a trace, as real processes: under `batch`, and under hard limits."""

import json
import os
import subprocess
import time
from array import array
from collections import deque
from pathlib import Path

from bench.contenders import enforcer
from enforcer.policy.model import Rules
from enforcer.simulator import trace
from enforcer.simulator.baselines import HardLimits
from enforcer.simulator.governed import Governed
from enforcer.units import GIB, KIB, MIB
from tests.guest.harness import CGROUPS, oom_kills

MEMORY_SCALE, TIME_SCALE = 64, 20
POOL, SLOTS = 64 * GIB // MEMORY_SCALE, 32
TASKS, LONGEST_S, STEPS = 200, 600, 12


def scaled(job):
    """Each of a few steps takes the peak of the time that it stands for."""
    peaks = [0] * STEPS
    for second, held in zip(job.seconds, job.usage, strict=True):
        step = min(STEPS - 1, int(second / max(job.duration_s, 1) * STEPS))
        peaks[step] = max(peaks[step], held // MEMORY_SCALE)
    steps = [
        (n * job.duration_s / STEPS / TIME_SCALE, held) for n, held in enumerate(peaks) if held
    ]
    seconds, usage = array("d", [s[0] for s in steps]), array("q", [s[1] for s in steps])
    declared, duration_s = job.declared // MEMORY_SCALE, job.duration_s / TIME_SCALE
    return trace.Job(job.kind, declared, duration_s, seconds, usage)


def command(job):
    steps = zip(job.seconds, job.usage, strict=True)
    words = (f"at={second:.2f} size={held // KIB}" for second, held in steps)
    return f"exec hog {' '.join(words)} at={job.duration_s:.2f}"


def under_hard_limits(jobs):
    """In order, each in a cgroup whose memory.max is its declaration."""
    (CGROUPS / "cgroup.subtree_control").write_text("+memory")
    queue, running, began = deque(enumerate(jobs)), {}, time.monotonic()
    while queue or running:
        booked = sum(declared for _, declared, _ in running.values())
        if queue and len(running) < SLOTS and booked + queue[0][1].declared <= POOL:
            number, job = queue.popleft()
            (cgroup := CGROUPS / f"hard-{number}").mkdir()
            (cgroup / "memory.max").write_text(str(job.declared))
            script = f"echo $$ >{cgroup}/cgroup.procs; {command(job)}"
            process = subprocess.Popen(["sh", "-c", script])
            running[process.pid] = process, job.declared, cgroup
        else:
            process, _, cgroup = running.pop(os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT).si_pid)
            assert process.wait() == 0
            cgroup.rmdir()
    return time.monotonic() - began


def under_batch(jobs):
    lines = (f"--class {job.kind} --memory {job.declared} -- {command(job)}\n" for job in jobs)
    Path("/run/disk/jobs").write_text("".join(lines))
    with enforcer(limits=f"[pool.default]\ncapacity = {POOL}"):
        options = f"-j{SLOTS} --backfill --retries 10 --receipt /run/receipt /run/disk/jobs"
        subprocess.run(["enforcer", "batch", *options.split()], check=True, capture_output=True)
    return json.loads(Path("/run/receipt").read_text())


def replay(path):
    """An even sample of the trace's tasks of up to ten minutes; memory / 64, time / 20."""
    yield "POLICY REAL_S SIMULATED_S KILLS SIMULATED_KILLS KERNEL_KILLS"
    short = [job for job in trace.read(path) if job.duration_s <= LONGEST_S]
    jobs = [scaled(job) for job in short[:: max(1, len(short) // TASKS)]]
    assert all(job.declared >= 4 * MIB for job in jobs)
    setting, before = (POOL, SLOTS, 10, Rules()), oom_kills()
    real, guess = under_batch(jobs), Governed(*setting).replay(jobs, backfill=True)
    times = (f"{each:.1f}" for each in (real["makespan_s"], guess.makespan_s))
    kills = real["kills"] + real["evictions"]
    yield ["batch --backfill", *times, kills, guess.kills, oom_kills() - before]
    before = oom_kills()
    real_s, guess = under_hard_limits(jobs), HardLimits(*setting).replay(jobs)
    times = (f"{each:.1f}" for each in (real_s, guess.makespan_s))
    yield ["hard limits", *times, 0, guess.kills, oom_kills() - before]
