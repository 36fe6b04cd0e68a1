"""Keeps the daemon's queue fed with a batch's lines, and retries those that it kills."""

import os
import select
import time
from collections import deque
from collections.abc import Callable
from itertools import chain
from typing import NamedTuple, cast

from enforcer.batch.journal import Journal
from enforcer.batch.lines import Line, Reader
from enforcer.client.child import Launch
from enforcer.client.client import Client, Options, submission
from enforcer.client.task import Task
from enforcer.errors import NoDaemon, Refused
from enforcer.policy.causes import Attempts
from enforcer.protocol import TOO_MANY_TASKS

#: How many lines the daemon gets to choose among, beyond those running.
LOOK_AHEAD = 512


class Job(NamedTuple):
    line: Line
    attempts: Attempts
    logs: str = ""


class Plan(NamedTuple):
    jobs: int
    retries: int
    options: Options
    env: dict[str, str]


class Runner:
    def __init__(self, client: Client, reader: Reader, journal: Journal, plan: Plan) -> None:
        self._client, self._reader, self._journal, self._plan = client, reader, journal, plan
        self._pending: deque[Job] = deque()
        self._active: dict[Task, Job] = {}
        self._group = os.urandom(6).hex()
        self._window = 1 if plan.jobs == 1 else plan.jobs + LOOK_AHEAD * (not client.unmanaged)
        self._retry_at, self._active_at = 0.0, time.monotonic()
        self.total = self.skipped = 0
        #: Set it to start nothing more.
        self.stopping = False

    def add(self, lines: list[Line]) -> None:
        for line in lines:
            if (line.command, line.repeat) in self._journal.done:
                self.skipped += 1
                continue
            self.total += 1
            backfill = self._plan.options.get("backfill", False)
            self._pending.append(Job(line, Attempts(self._plan.retries, backfill)))

    def run(self, report: Callable[[Job, Task, bool], None], tick: Callable[[], None]) -> None:
        """`report` gets each ended attempt, and whether it is the line's last."""
        reader = self._reader
        while self._active or (not self.stopping and (self._pending or not reader.ended)):
            # A few at a time, so that the first lines start while the rest are being queued.
            for _ in range(8):
                if self._pending and self._has_room():
                    self._submit(self._pending.popleft(), report)
            hungry = self._has_room() and not self._pending and not reader.ended
            over = not self._active and (self.stopping or (reader.ended and not self._pending))
            timeout_s = 0 if over or (self._pending and self._has_room()) else 0.5
            if self._active:
                self._active_at = time.monotonic()
            for task in self._client.poll(timeout_s, reader.fd if hungry else None):
                if task.state == "ended" and task in self._active:
                    self._ended(self._active.pop(task), task, report)
            if hungry and select.select([reader.fd], [], [], 0)[0]:
                self.add(reader.read())
            tick()

    def held_up(self) -> Line | None:
        """The next line, if none is running."""
        if any(task.state != "waiting" for task in self._active):
            return None
        return next((job.line for job in chain(self._active.values(), self._pending)), None)

    def stop(self) -> None:
        """Ends the running attempts and withdraws the rest."""
        self.stopping = True
        self._client.cancel_all()

    def _submit(self, job: Job, report: Callable[[Job, Task, bool], None]) -> None:
        plan, line, attempts = self._plan, job.line, job.attempts
        options = cast(Options, {**plan.options, **line.options, "backfill": attempts.backfill})
        options["memory"] = attempts.memory or options.get("memory")
        job = job._replace(logs=job.logs or self._journal.new_logs(line))
        asked = submission(["sh", "-c", line.command], options)
        shell = plan.env.get("SHELL") or "/bin/sh"
        streams = (os.devnull, job.logs + ".out", job.logs + ".err")
        launch = Launch([shell, "-c", line.command], streams, plan.env)
        task = Task(asked._replace(group=self._group, slots=plan.jobs), launch)
        try:
            self._active[self._client.add(task)] = job
        except NoDaemon:
            self.stopping = True
        except Refused as error:
            in_time = self._active or time.monotonic() - self._active_at < asked.wait_s
            if error.problem.startswith(TOO_MANY_TASKS) and in_time:
                self._retry_at = time.monotonic() + 0.5
                self._pending.appendleft(job)
            else:
                task.state, task.error = "ended", error
                self._ended(job, task, report)

    def _has_room(self) -> bool:
        held_off = self.stopping or time.monotonic() < self._retry_at
        return len(self._active) < self._window and not held_off

    def _ended(self, job: Job, task: Task, report: Callable[[Job, Task, bool], None]) -> None:
        if isinstance(task.error, NoDaemon):
            self.stopping = True
        if self.stopping and task.returncode is None:
            return
        verdict = None if self.stopping else task.verdict
        again = bool(verdict and job.attempts.again(verdict["cause"], verdict["next_memory_bytes"]))
        if again:
            self._pending.appendleft(job._replace(logs=""))
        # A line counts as done only once its output has been passed on.
        report(job, task, not again)
        self._journal.record(job.line, job.logs, task)
