"""What a batch shows: each job's output once it has ended, a progress bar, and a receipt."""

import shutil
import sys
import time
from contextlib import suppress
from math import inf
from typing import IO

from tqdm import tqdm

from enforcer.batch.runner import Job, Runner
from enforcer.client.task import Task
from enforcer.policy.causes import EVICTIONS, OFFENCES
from enforcer.protocol import Message
from enforcer.units import format_duration, format_size, printable

#: How long nothing may run before the user is told why.
PATIENCE_S = 3.0


def _copy(path: str, stream: IO[bytes]) -> None:
    with suppress(FileNotFoundError), open(path, "rb") as file:
        shutil.copyfileobj(file, stream)
    stream.flush()


class Report:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._began = time.monotonic()
        self._complain_at = self._began + PATIENCE_S
        tqdm.monitor_interval = 0  # No thread: this process forks.
        self._bar = tqdm(unit="job", disable=None, leave=False, dynamic_ncols=True, smoothing=0.05)
        self._failed: list[int] = []
        self._succeeded = self._kills = self._evictions = self._peak = 0
        self._work_s = self._lost_s = 0.0

    def tick(self) -> None:
        self._bar.total = self._runner.total
        self._bar.update(0)
        line, now = self._runner.held_up(), time.monotonic()
        if line is None:
            self._complain_at = now + PATIENCE_S
        elif now >= self._complain_at:
            self._complain_at = inf
            text = f"line {line.number} is waiting for room; see `enforcer inspect`"
            self._bar.write(f"enforcer: {text}", sys.stderr)

    def attempt_ended(self, job: Job, task: Task, last: bool) -> None:
        receipt = task.receipt or {}
        outcome, duration_s = receipt.get("outcome"), receipt.get("duration_s", 0)
        self._peak = max(self._peak, receipt.get("peak_bytes", 0))
        self._kills += outcome in OFFENCES
        self._evictions += outcome in EVICTIONS
        self._work_s += duration_s
        self._lost_s += duration_s if task.verdict else 0
        number, trouble = job.line.number, task.explanation or task.error
        with self._bar.external_write_mode():
            if last:
                _copy(job.logs + ".out", sys.stdout.buffer)
                _copy(job.logs + ".err", sys.stderr.buffer)
                if task.status and not trouble:
                    trouble = f"exit status {task.status}"
            elif outcome in OFFENCES:
                trouble = f"killed ({outcome}); again with {format_size(job.attempts.memory or 0)}"
            else:
                trouble = "evicted; again"
            if trouble:
                print(f"enforcer: line {number}: {trouble}", file=sys.stderr, flush=True)
        if task.explanation:
            with open(job.logs + ".err", "a") as log:
                print(f"enforcer: {task.explanation}", file=log)
        if last:
            self._succeeded += not task.status
            self._failed += [number] * bool(task.status)
            self._bar.update()

    def receipt(self) -> Message:
        self._bar.close()
        return {
            "succeeded": self._succeeded,
            "failed_lines": sorted(self._failed),
            "not_run": self._runner.total - self._succeeded - len(self._failed),
            "skipped": self._runner.skipped,
            "kills": self._kills,
            "evictions": self._evictions,
            "makespan_s": round(time.monotonic() - self._began, 3),
            "work_s": round(self._work_s, 3),
            "lost_work_s": round(self._lost_s, 3),
            "peak_bytes": self._peak,
        }


def summary(receipt: Message, folder: str) -> str:
    failed = receipt["failed_lines"]
    counts = [f"{receipt['succeeded']} succeeded", f"{len(failed)} failed"]
    for key, label in (("not_run", "not run"), ("skipped", "done before")):
        counts += [f"{receipt[key]} {label}"] * bool(receipt[key])
    lines = [
        f"{', '.join(counts)} in {format_duration(receipt['makespan_s'])}",
        f"  memory: {receipt['kills']} killed, {receipt['evictions']} evicted,"
        f" {format_duration(receipt['lost_work_s'])} of {format_duration(receipt['work_s'])} lost,"
        f" largest peak {format_size(receipt['peak_bytes'])}",
        f"  logs: {printable(folder)}",
    ]
    if failed:
        lines.append(
            f"  failed lines: {' '.join(map(str, failed[:10]))}{' ...' * (len(failed) > 10)}"
        )
    if failed or receipt["not_run"]:
        lines.append("  --resume runs what has not succeeded")
    return "\n".join(lines)
