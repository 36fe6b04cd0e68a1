"""Runs the operator's commands on events, each with the event as JSON on its standard input."""

import json
import os
import signal
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial

from enforcer.daemon import log, views
from enforcer.daemon.controller import Controller
from enforcer.daemon.endings import Endings
from enforcer.daemon.handle import Handle
from enforcer.daemon.loop import Lane
from enforcer.kernel import files
from enforcer.policy.model import Do
from enforcer.protocol import Message

AT_ONCE, MOST_QUEUED = 4, 256
#: The shares of its capacity above which a pool is full, and below which it is free again.
FULL, FREE = 0.9, 0.8
#: The most that poll() can wait.
LONGEST_S = 24 * 86400
#: A hook must not inherit the daemon's immunity.
_SHELL = 'echo 0 >/proc/self/oom_score_adj; exec /bin/sh -c "$0"'


class Hooks:
    def __init__(self, controller: Controller, endings: Endings, spool: str) -> None:
        """Kill events wait in `spool` until their hook has run, so that a crash loses none."""
        self._controller, self._spool = controller, spool
        self._lanes: defaultdict[str, list[Lane]] = defaultdict(
            lambda: [Lane(urgent=False) for _ in range(AT_ONCE)]
        )
        self._full: set[str] = set()
        self._pending: set[str] = set()
        self._overflowed = False
        controller.on_action.append(self._on_action)
        controller.after_step.append(self._watch_pools)
        endings.on_ended.append(lambda handle, _: self._killed(handle))
        self._resume()

    def warn(self, view: Message) -> None:
        self._fire("warning", {"task": view})

    def _on_action(self, do: Do, handle: Handle) -> None:
        if do is Do.KILL:
            self._killed(handle)
        elif do is Do.GIVE_UP:
            self._fire("stuck", {"task": views.receipt(handle, time.monotonic())})

    def _killed(self, handle: Handle) -> None:
        if not (handle.task.verdict and handle.cage) or handle.hooked:
            return
        handle.hooked = True
        if self._controller.config.settings.on_kill and handle.task.id not in self._pending:
            event = _event("kill", {"task": views.receipt(handle, time.monotonic())})
            with suppress(OSError):
                os.makedirs(self._spool, 0o700, exist_ok=True)
                with open(f"{self._spool}/{handle.task.id}", "wb") as file:
                    file.write(event)
            self._queue("kill", event, handle.task.id)

    def _resume(self) -> None:
        """Queues what waits in the spool: after a crash, or once a full queue has room."""
        with suppress(FileNotFoundError):
            for task_id in sorted(set(os.listdir(self._spool)) - self._pending):
                self._queue("kill", files.read(f"{self._spool}/{task_id}"), task_id)

    def _watch_pools(self, now: float) -> None:
        for pool in self._controller.governor.pools.values():
            was_full = pool.name in self._full
            if was_full != (pool.demand > pool.capacity * (FREE if was_full else FULL)):
                self._full ^= {pool.name}
                figures = {"capacity_bytes": pool.capacity, "used_bytes": pool.demand}
                name = "host_free" if was_full else "host_full"
                log.event(name, pool=pool.name, **figures)
                self._fire(name, {"pool": {"name": pool.name, **figures}})

    def _fire(self, name: str, fields: Message) -> None:
        if getattr(self._controller.config.settings, f"on_{name}"):
            self._queue(name, _event(name, fields), None)

    def _queue(self, name: str, event: bytes, task_id: str | None) -> None:
        # Full and free share one lane, so that they arrive in order.
        lane = (
            self._lanes["host"][0] if name.startswith("host") else min(self._lanes[name], key=len)
        )
        if len(lane) < MOST_QUEUED:
            self._pending |= {task_id} if task_id else set()
            lane.add(partial(self._run, name, event, task_id))
        elif task_id:
            self._overflowed = True
        else:
            log.counted("hooks_dropped", "hook_dropped", hook=name)

    def _run(self, name: str, event: bytes, task_id: str | None) -> None:
        settings = self._controller.config.settings
        if command := getattr(settings, f"on_{name}"):
            failure = _execute(command, event, min(settings.hook_timeout_s, LONGEST_S))
            if failure:
                log.counted("hooks_failed", "hook_failed", hook=name, task=task_id, why=failure)
        if task_id:
            with suppress(OSError):
                os.unlink(f"{self._spool}/{task_id}")
            self._controller.loop.post(partial(self._done, task_id))

    def _done(self, task_id: str) -> None:
        self._pending.discard(task_id)
        if self._overflowed and not self._pending:
            self._overflowed = False
            self._resume()


def _event(name: str, fields: Message) -> bytes:
    event = {"event": name, "at": round(time.time(), 3), "host": os.uname().nodename, **fields}
    return json.dumps(event).encode() + b"\n"


def _execute(command: str, event: bytes, timeout_s: float) -> str | None:
    """Returns what went wrong."""
    import subprocess

    try:
        hook = subprocess.Popen(
            ["/bin/sh", "-c", _SHELL, command], stdin=subprocess.PIPE, start_new_session=True
        )
        try:
            hook.communicate(event, timeout_s)
        except subprocess.TimeoutExpired:
            os.killpg(hook.pid, signal.SIGKILL)
            hook.communicate(timeout=timeout_s)
            return f"killed after {timeout_s:g} s"
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return f"exit status {hook.returncode}" if hook.returncode else None
