"""Takes tasks through admission, start and end, across restarts of the daemon."""

import os
import select
import signal
import time
from contextlib import suppress
from itertools import islice

from enforcer import protocol
from enforcer.client.child import Child
from enforcer.client.connection import Connection
from enforcer.client.task import Task
from enforcer.errors import EnforcerError, NoDaemon, Refused
from enforcer.kernel import files
from enforcer.protocol import Message

PATIENCE_S = 10.0
RETRY_S = 0.2
#: How many times the patience a task that is queued, or was killed, waits for a restart.
QUEUED, KILLED = 6, 2
#: Until it is let go, each is a copy of this process, in no task.
MOST_STARTING = 8


class Tracker:
    def __init__(self, socket: str | None = None, patience_s: float = PATIENCE_S) -> None:
        self._path, self._patience_s = socket or protocol.socket_path(), patience_s
        self._connection: Connection | None = None
        self._hello: Message = {}
        self._tasks: dict[Task, None] = {}
        self._by_id: dict[str, Task] = {}
        self._changed: dict[Task, None] = {}
        #: Admitted and not yet running, in order. The first few have been forked.
        self._at_the_gate: dict[Task, None] = {}
        #: Tasks given up half started, whose receipts the daemon would keep for us.
        self._stale: list[str] = []
        self._retry_at = 0.0
        #: Set it to run commands without a daemon. It is set inside a task, which they join.
        self.unmanaged = False

    def add(self, task: Task) -> Task:
        if not self.unmanaged and not self._tasks:
            self.connect()
        task.wait_until = time.monotonic() + task.asked.wait_s
        self._tasks[task] = None
        try:
            self._send(task)
        except NoDaemon:
            self._disconnect()
        except Refused:
            del self._tasks[task]
            raise
        return task

    def connect(self, patience_s: float | None = None) -> str | None:
        """Waits briefly for a daemon. Returns the task that this process is in, if any."""
        deadline = time.monotonic() + (self._patience_s if patience_s is None else patience_s)
        while self._connection is None:
            try:
                self._reconnect()
            except NoDaemon:
                self._disconnect()
                if time.monotonic() >= deadline:
                    raise
                time.sleep(RETRY_S)
        inside: str | None = self._hello["inside"]
        return inside

    def poll(self, timeout_s: float | None = None, also: int | None = None) -> list[Task]:
        """Does what is due, and returns the tasks that changed. It waits for a change, for
        `timeout_s`, or for the descriptor `also` to be readable."""
        try:
            self._take_events()
            if not self._changed:
                self._sleep(timeout_s, also)
                self._take_events()
            if self._connection is None and self._tasks and not self.unmanaged:
                self._retry()
        except NoDaemon:
            self._disconnect()
        self._give_up_overdue()
        changed, self._changed = list(self._changed), {}
        return changed

    def _ask(self, op: str, **fields: object) -> Message:
        if self._connection:
            try:
                return self._connection.request(op, **fields)
            except NoDaemon:
                self._disconnect()
        connection = Connection(self._path, self._patience_s)
        try:
            return connection.request(op, **fields)
        finally:
            connection.close()

    def _send(self, task: Task) -> None:
        if self.unmanaged:
            self._admitted(task)
            return self._started(task)
        task.overdue_at = task.wait_until + self._patience_s
        if self._connection is None:
            raise NoDaemon("the daemon is away")
        source = task.launch.env if task.launch and task.launch.env is not None else os.environ
        asked = task.asked._replace(
            env={key: source[key][:256] for key in self._hello["env"] if key in source},
            wait_s=max(0, task.wait_until - time.monotonic()),
        )
        task.id = self._connection.request("submit", **asked._asdict())["task"]
        self._by_id[task.id] = task
        return None

    def _sleep(self, timeout_s: float | None, also: int | None) -> None:
        now, poller = time.monotonic(), select.poll()
        times = [task.overdue_at for task in self._tasks if task.overdue_at is not None]
        if self._connection:
            poller.register(self._connection, select.POLLIN)
        elif self._tasks and not self.unmanaged:
            times.append(self._retry_at)
        if timeout_s is not None:
            times.append(now + timeout_s)
        running = {
            task.child.fd: task
            for task in self._tasks
            if task.child and task.state == "running" and task.overdue_at is None
        }
        for fd in [*running, *([] if also is None else [also])]:
            poller.register(fd, select.POLLIN)
        ready = dict(poller.poll(min(max(0, min(times) - now), 3600) * 1000 if times else None))
        for fd in ready.keys() & running.keys():
            if running[fd].id:
                end = os.waitid(os.P_PIDFD, fd, os.WEXITED | os.WNOWAIT)
                killed = end and end.si_code == os.CLD_KILLED and end.si_status == signal.SIGKILL
                running[fd].overdue_at = time.monotonic() + self._patience_s * (
                    KILLED if killed else 1
                )
            else:
                self._end(running[fd])
        if self._connection and self._connection.fileno() in ready:
            self._connection.receive()

    def _take_events(self) -> None:
        while self._connection:
            if self._connection.events:
                self._take(self._connection.events.popleft())
                continue
            first = islice(self._at_the_gate, MOST_STARTING)
            due = [task for task in first if task.state == "waiting" and not task.cancelled]
            if not due:
                return
            self._admitted(due[0])

    def _take(self, event: Message) -> None:
        if (task := self._by_id.get(event["task"])) is None:
            return
        self._changed[task] = None
        match event["event"]:
            case "waiting":
                task.queue = event
            case "admitted":
                self._at_the_gate[task] = None
            case "started":
                task.cgroup = event["cgroup"]
                self._started(task)
            case "failed":
                self._end(task, Refused(event["problem"], event["fix"]))
            case "ended" if self._missed_its_turn(task, event["receipt"]):
                self._withdraw(task)
                self._send_again(task)
            case "ended":
                task.receipt = event["receipt"]
                self._end(task)

    def _missed_its_turn(self, task: Task, receipt: Message) -> bool:
        """It was admitted while this process was stopped or busy, and has time to queue again."""
        in_time = time.monotonic() < task.wait_until and not task.cancelled
        return receipt["outcome"] == "timeout" and bool(receipt["duration_s"]) and in_time

    def _withdraw(self, task: Task) -> None:
        if task.child:
            task.child.collect()
        self._by_id.pop(task.id, None)
        self._at_the_gate.pop(task, None)
        task.id, task.state, task.child = "", "waiting", None

    def _send_again(self, task: Task) -> None:
        try:
            if self._connection:
                self._send(task)
        except Refused as error:
            self._end(task, error)

    def _admitted(self, task: Task) -> None:
        task.state = "starting"
        try:
            if task.launch:
                task.child = Child(task.launch)
                task.pid = task.child.pid
            if self._connection and task.id:
                fd = os.pidfd_open(task.pid or 0)
                try:
                    self._connection.request("start", fd, task=task.id)
                finally:
                    os.close(fd)
        except Refused as error:
            # If it was stopped meanwhile, the receipt that says why is on its way.
            if self._ask("inspect", task=task.id)["state"] == "starting":
                self._abort(task, error)
        except OSError as error:
            self._abort(task, EnforcerError(f"the task could not be started: {error.strerror}"))

    def _abort(self, task: Task, error: EnforcerError) -> None:
        with suppress(EnforcerError):
            if task.id:
                self._ask("cancel", task=task.id)
        self._end(task, error)

    def _started(self, task: Task) -> None:
        if task.state == "starting":
            task.state, task.overdue_at = "running", None
            self._at_the_gate.pop(task, None)
            self._changed[task] = None
            if task.child:
                task.child.release()

    def _end(self, task: Task, error: EnforcerError | None = None) -> None:
        if child := task.child:
            stuck = bool(task.receipt and task.receipt["state"] == "stuck")
            returncode = child.collect(block=not stuck)
            task.returncode, task.child = returncode if child.released else None, None
        task.state, task.error = "ended", error
        self._changed[task] = None
        self._by_id.pop(task.id, None)
        self._at_the_gate.pop(task, None)
        del self._tasks[task]

    def _disconnect(self) -> None:
        """Running tasks go on. The others will be asked for again."""
        connection, self._connection = self._connection, None
        if connection:
            connection.close()
            for event in connection.events:
                self._take(event)
        for task in self._tasks:
            if task.state != "running":
                self._stale += [task.id] * (task.state == "starting")
                self._withdraw(task)
                latest = time.monotonic() + self._patience_s * QUEUED
                task.overdue_at = min(task.overdue_at or latest, latest)

    def _retry(self) -> None:
        if time.monotonic() >= self._retry_at:
            self._retry_at = time.monotonic() + RETRY_S
            self._reconnect()

    def _reconnect(self) -> None:
        connection = Connection(self._path, self._patience_s)
        self._hello = connection.request("hello")
        self.unmanaged = self.unmanaged or bool(self._hello["inside"] and not self._by_id)
        self._connection = connection
        while self._stale:
            connection.request("attach", task=self._stale.pop())
        for task in list(self._tasks):
            if task.cancelled and task.state == "waiting":
                self._end(task)
            elif not task.id and task.state == "waiting":
                self._send_again(task)
            elif task.id and not connection.request("attach", task=task.id)["known"]:
                del self._by_id[task.id]
                task.id, task.overdue_at = "", None
                if task.child is None:
                    self._end(task)
            elif task.cancelled:
                with suppress(Refused):
                    connection.request("cancel", task=task.id)

    def _give_up_overdue(self) -> None:
        now = time.monotonic()
        for task in [t for t in self._tasks if t.overdue_at is not None and t.overdue_at <= now]:
            try:
                if self._connection and self._connection.request("attach", task=task.id)["known"]:
                    task.overdue_at = now + self._patience_s
                    continue
            except NoDaemon:
                self._disconnect()
            if task.state != "ended":
                with suppress(OSError):
                    task.notice = files.notice(task.cgroup) if task.cgroup else None
                gone = NoDaemon("the daemon went away before the task started", "start it again")
                self._end(task, None if task.state == "running" else gone)
