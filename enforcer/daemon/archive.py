"""Writes ended tasks to the history, on a thread of its own."""

import sqlite3
from functools import partial

from enforcer.daemon import log
from enforcer.daemon.controller import Controller
from enforcer.daemon.handle import Handle
from enforcer.daemon.loop import Workers
from enforcer.errors import EnforcerError
from enforcer.history.store import Attempt, History
from enforcer.policy.model import Request
from enforcer.policy.sizing import Sample

#: Attempts held in memory while the disk is slow, full or missing.
MOST_UNWRITTEN = 2048
#: Attempts that end within this time share a transaction.
GATHER_S = 0.25
RETRY_S = 10.0


class Archive:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._scribe = Workers(controller.loop, "history", 1)
        self._history = History(controller.config.settings.history_path)
        self._unwritten: list[Attempt] = []
        self._busy = False

    def teach(self) -> None:
        """Gives the policy what earlier daemons learned."""
        try:
            lessons = self._history.lessons()
        except (sqlite3.Error, OSError, EnforcerError) as error:
            log.counted("history_errors", "history", problem=error)
            return
        for user, kind, peak, sustained, duration_s, declared in lessons:
            sample = Sample(peak, sustained, duration_s, declared)
            self._controller.governor.sizing.learn(Request("", user, kind), sample, 0)

    def add(self, handle: Handle, sample: Sample | None) -> None:
        assert handle.receipt
        if len(self._unwritten) >= MOST_UNWRITTEN:
            log.counters["history_dropped"] += 1
            return
        request, usage = handle.task.request, handle.timeline.points()
        self._unwritten.append(
            Attempt(handle.receipt, request.memory, sample and sample.sustained, usage)
        )
        self._write_within(GATHER_S)

    def _write_within(self, delay_s: float) -> None:
        if not self._busy:
            self._busy = True
            self._controller.loop.later(delay_s, self.write)

    def write(self) -> None:
        batch, settings = list(self._unwritten), self._controller.config.settings
        work = partial(self._history.add, batch, settings.keep_s, settings.keep_attempts)
        self._scribe.ask(work, partial(self._written, len(batch)))

    def finish(self, patience_s: float) -> None:
        """At shutdown. Writing an attempt twice stores it once."""
        if self._unwritten:
            self.write()
            self._scribe.wait(patience_s)

    def _written(self, count: int, error: Exception | None) -> None:
        self._busy = False
        if error:
            log.counted("history_errors", "history", problem=error)
        else:
            del self._unwritten[:count]
        if self._unwritten:
            self._write_within(RETRY_S if error else GATHER_S)
