"""In each worker: makes the Ray task or actor that it runs a task of the local daemon."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ray
from ray._private import worker as internals

from enforcer.client import Client, EnforcerError, Task
from enforcer.client.client import submission
from enforcer.integrations.ray import errors
from enforcer.kernel.process import private_bytes
from enforcer.policy.causes import OFFENCES
from enforcer.policy.model import IMPLAUSIBLE
from enforcer.protocol import MOST_NAME
from enforcer.units import MIB

#: Moving between cgroups takes some 20 ms, so a worker keeps its task this long for another
#: call of the same function, unless the last one left this much behind.
LINGER_S, LEFTOVERS = 0.2, 8 * MIB
WAIT = "10m"
PREALLOCATE = "RAY_preallocate_plasma_memory"
#: How long to run unprotected before trying a missing daemon again.
BACK_OFF_S = 30.0


class Lease:
    def __init__(self) -> None:
        self._client = Client()
        self._lock = threading.Lock()
        self._task: Task | None = None
        self._terms: tuple[str, int] | None = None
        self._size_at_start = 0
        self._idle_since: float | None = None
        self._retry_at = 0.0
        #: A preallocated object store is charged to no task.
        preallocated = os.environ.get(PREALLOCATE) in ("1", "true")
        self._store_bytes = 0 if preallocated else None
        self._idle = threading.Event()
        #: Why the current call must not run.
        self.refusal: errors.OutOfMemory | None = None
        threading.Thread(target=self._leave_when_idle, daemon=True).start()

    def begin(self, name: str, memory: int, tag: str, is_actor: bool) -> None:
        with self._lock:
            self._idle_since = self.refusal = None
            if (
                is_actor and self._terms and self._terms[0] == tag
            ) or time.monotonic() < self._retry_at:
                return
            terms = (tag if is_actor else name), memory
            try:
                kept = private_bytes(os.getpid()) - self._size_at_start
                if not (self._task and terms == self._terms and kept < LEFTOVERS):
                    self._leave()
                    self._enrol(name, memory, tag)
                    self._terms = terms if self._task else None
                else:
                    self._client.tag(self._task, tag)
            except EnforcerError as error:
                self._retry_at = time.monotonic() + BACK_OFF_S
                print(f"enforcer: {error.problem}; running unprotected", file=sys.stderr)

    def end(self) -> None:
        self._idle_since = time.monotonic()
        self._idle.set()

    def _enrol(self, name: str, memory: int, tag: str) -> None:
        if self._store_bytes is None:
            here = ray.get_runtime_context().get_node_id()
            node = next(node for node in ray.nodes() if node["NodeID"] == here)
            self._store_bytes = int(node["Resources"].get("object_store_memory", 0))
        pool, name = os.environ.get("ENFORCER_POOL"), name[:MOST_NAME]
        asked = submission([], {"name": name, "kind": name, "pool": pool, "wait": WAIT})
        # Ray has made room for a real request. One of next to nothing waits for real room.
        asked = asked._replace(memory=f"{max(memory, 1)}B", at_once=memory >= IMPLAUSIBLE)
        asked = asked._replace(tag=tag, shared_bytes=self._store_bytes)
        task = self._client.wait(self._client.add(Task(asked, None, os.getpid())), "running")
        if task.receipt and task.verdict:
            self.refusal = errors.OutOfMemory(task.receipt)
        elif task.id:
            self._task, self._size_at_start = task, private_bytes(os.getpid())

    def _leave(self) -> None:
        if self._task:
            self._client.leave(self._task)
        self._task = self._terms = None

    def _leave_when_idle(self) -> None:
        while self._idle.wait():
            time.sleep(LINGER_S)
            with self._lock, suppress(EnforcerError):
                if self._idle_since is None:
                    self._idle.clear()
                elif time.monotonic() - self._idle_since >= LINGER_S:
                    self._leave()
                    self._idle.clear()


def install() -> None:
    """Ray's `worker_process_setup_hook`. Ray has no public hook round a task, so this wraps the
    function that retitles the worker, and the first one called where an error is the task's."""
    errors.install()
    lease = Lease()
    retitle, log_start = internals._changeproctitle, internals.Worker.record_task_log_start

    @contextmanager
    def bracket(title: str, *more: Any, **named: Any) -> Iterator[None]:
        context, name = ray.get_runtime_context(), title.removeprefix("ray::")
        actor = context.get_actor_id()
        if not name.startswith("EnforcerAgent"):
            memory = int(context.get_assigned_resources().get("memory", 0))
            name = name.rpartition(".")[0] or name if actor else name
            lease.begin(name, memory, actor or context.get_task_id(), bool(actor))
        try:
            with retitle(title, *more, **named):
                yield
        finally:
            if not actor:
                lease.end()

    def record_task_log_start(self: Any, task_id: Any, attempt: int, *more: Any) -> Any:
        if lease.refusal:
            raise lease.refusal
        if attempt and not ray.get_runtime_context().get_actor_id():
            # Ray takes a kill for a crash, and would run an offender again with the same request.
            earlier = errors.look_up(task_id.hex(), time.monotonic() + errors.PUBLISH_S)
            if earlier and earlier.cause in OFFENCES:
                raise earlier
        return log_start(self, task_id, attempt, *more)

    internals._changeproctitle = bracket
    internals.Worker.record_task_log_start = record_task_log_start
