"""Answers one client's requests."""

import json
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from enforcer import protocol
from enforcer.config import classify
from enforcer.daemon import enrol, log, views
from enforcer.daemon.connection import Connection
from enforcer.daemon.controller import Controller
from enforcer.daemon.enrol import Caller
from enforcer.daemon.handle import Handle
from enforcer.daemon.lifecycle import Lifecycle
from enforcer.daemon.loop import Lane, Workers
from enforcer.errors import EnforcerError, Refused
from enforcer.history.queries import QUERIES, Filter
from enforcer.kernel.process import Process, is_pidfd
from enforcer.policy.causes import Cause
from enforcer.policy.model import ACTIVE, State
from enforcer.protocol import MOST_ROWS, Message
from enforcer.units import quoted

#: Of the history, by one user at a time.
MOST_QUERIES = 4


class Desk:
    """What all sessions share."""

    def __init__(self, controller: Controller, lifecycle: Lifecycle) -> None:
        self.controller, self.lifecycle = controller, lifecycle
        self.clerks = Workers(controller.loop, "clerk", 2)
        self.archivists: defaultdict[int, Lane] = defaultdict(lambda: Lane(urgent=False))

    def find(self, wanted: str, uid: int) -> Handle:
        """By id; or the latest of that name, a user's own and a live one first."""
        handles, recent = self.lifecycle.handles, self.lifecycle.endings.recent
        if found := handles.get(wanted) or recent.get(wanted):
            return found
        named = [h for h in (*handles.values(), *recent.values()) if h.task.request.name == wanted]
        if not named:
            raise Refused(f"there is no task {quoted(wanted)}", "`enforcer inspect` lists them")
        return max(
            named,
            key=lambda h: (uid in (0, h.task.request.user), not h.receipt, h.task.submitted_at),
        )


class Session:
    def __init__(self, desk: Desk, connection: Connection) -> None:
        self._desk, self._connection = desk, connection
        self._controller, self._lifecycle = desk.controller, desk.lifecycle
        self._uid = connection.uid
        self._caller: Caller | None = None
        self._handles: dict[str, Handle] = {}

    def handle(self, line: bytes) -> None:
        operations: dict[str, Callable[[Message], Message | None]] = {
            "hello": self._hello,
            "submit": self._submit,
            "start": self._start,
            "attach": self._attach,
            "tag": self._tag,
            "leave": self._leave,
            "verdicts": self._verdicts,
            "cancel": self._cancel,
            "inspect": self._inspect,
            "history": self._history,
        }
        try:
            message = protocol.decode_request(line)
            if message["op"] not in operations:
                raise Refused(f"unknown op {quoted(message['op'])}", "upgrade the daemon")
            reply = operations[message["op"]](message)
        except Exception as error:
            self._reply(error)
        else:
            if reply is not None:
                self._reply(reply)

    def close(self) -> None:
        for handle in list(self._handles.values()):
            if handle.listener == self._tell:
                self._lifecycle.hang_up(handle)
        self._handles.clear()

    def _reply(self, result: Message | Exception) -> None:
        if isinstance(result, Exception):
            error = result if isinstance(result, EnforcerError) else Refused("internal error")
            reply = {"error": {"problem": error.problem, "fix": error.fix}}
            self._connection.reply(protocol.encode(reply))
            if error is not result:
                raise result
        else:
            self._connection.reply(protocol.encode({"reply": result}))

    def _tell(self, event: Message) -> None:
        if event["event"] in ("ended", "failed"):
            self._handles.pop(event["task"], None)
        self._connection.send(event)

    def _known_caller(self) -> Caller:
        if self._caller is None:
            raise Refused("the client has not introduced itself", 'send {"op": "hello"} first')
        return self._caller

    def _hello(self, message: Message) -> None:
        def identified(caller: Caller | Exception) -> None:
            if isinstance(caller, Exception):
                return self._reply(caller)
            self._caller = caller
            wanted = classify.variables(self._controller.config)
            return self._reply({"env": wanted, "inside": caller.inside})

        self._desk.clerks.ask(
            partial(
                enrol.identify,
                self._connection.pid,
                self._uid,
                dict(self._lifecycle.endings.places),
            ),
            identified,
        )

    def _submit(self, message: Message) -> Message:
        caller, asked = self._known_caller(), protocol.submission(message)
        self._lifecycle.check_room(caller.uid, can_wait=bool(asked.slots and self._handles))
        user = classify.User(caller.uid, caller.name)
        request = classify.request_for(
            self._controller.config, asked, user, self._controller.ceilings
        )
        handle = self._lifecycle.submit(request, caller.name, asked.command, self._tell)
        self._handles[handle.task.id], handle.tag = handle, asked.tag
        return {"task": handle.task.id}

    def _start(self, message: Message) -> Message:
        if not self._connection.passed_fds:
            raise Refused("no process came with the request", "pass its pidfd with SCM_RIGHTS")
        fd = self._connection.passed_fds.popleft()
        if not is_pidfd(fd):
            self._connection.discard(fd)
            raise Refused("the descriptor is not a pidfd", "pass one from pidfd_open")
        try:
            leader = Process.from_fd(fd)
        except ProcessLookupError:
            raise Refused("the process has ended, or cannot be seen from here") from None
        handle = self._handles.get(protocol.field(message, "task"))
        if not handle or handle.task.state not in ACTIVE or handle.cage or handle.starting:
            raise Refused("no such task is waiting to be started on this connection")
        caller, pool = self._known_caller(), self._controller.pools[handle.task.request.pool]
        move = partial(
            enrol.move_in, handle, leader, caller, pool.cgroup, self._controller.config.adopt
        )
        self._lifecycle.start(handle, move, leader, caller.process)
        return {}

    def _own_task(self, message: Message) -> Handle:
        handle = self._lifecycle.handles.get(protocol.field(message, "task"))
        if not (handle and handle.leader and handle.leader.pid == self._connection.pid):
            raise Refused("the calling process does not lead that task")
        if handle.adopted_by or handle.owner_pid or handle.left or handle.task.state not in ACTIVE:
            raise Refused("only a running task that a process made of itself allows that")
        return handle

    def _tag(self, message: Message) -> Message:
        self._own_task(message).tag = protocol.field(message, "tag")
        return {}

    def _leave(self, message: Message) -> None:
        handle = self._own_task(message)
        handle.listener = None
        self._handles.pop(handle.task.id, None)
        self._lifecycle.leave(handle, lambda error: self._reply(error or {}))

    def _verdicts(self, message: Message) -> Message:
        receipts = [
            each for each in self._lifecycle.endings.verdicts if self._uid in (0, each["uid"])
        ]
        ids = [each["id"] for each in receipts]
        after = protocol.field(message, "task")
        return {"receipts": receipts[ids.index(after) + 1 if after in ids else 0 :]}

    def _attach(self, message: Message) -> Message:
        """After a restart, a task's owner asks to hear of it again."""
        task_id = protocol.field(message, "task")
        handle, ended = (
            self._lifecycle.handles.get(task_id),
            self._lifecycle.endings.recent.get(task_id),
        )
        if handle and (
            task_id in self._handles
            or self._connection.pid == (handle.owner_pid or handle.leader_pid)
        ):
            self._handles[task_id] = handle
            self._lifecycle.attach(handle, self._tell)
        elif ended and ended.task.request.user == self._uid:
            self._tell({"event": "ended", "task": task_id, "receipt": views.ended(ended)})
        else:
            return {"known": False}
        return {"known": True}

    def _cancel(self, message: Message) -> Message:
        found = self._desk.find(protocol.field(message, "task") or "", self._uid)
        task = found.task
        if self._uid not in (0, task.request.user):
            raise Refused(f"task {task.id} belongs to {found.user_name}", "ask its owner, or root")
        if task.state in (State.RESIDUE, State.ENDED):
            raise Refused(f"task {task.id} has already ended")
        self._lifecycle.stop(found, Cause.CANCELLED)
        return {"task": task.id}

    def _history(self, message: Message) -> Message | None:
        path, name = self._controller.config.settings.history_path, protocol.field(message, "query")
        if name is None:
            return {"path": path}
        lane = self._desk.archivists[self._uid]
        if name not in QUERIES or len(lane) >= MOST_QUERIES:
            raise Refused("the query is unknown, or too many are waiting")
        fields = {key: protocol.field(message, key) for key in Filter._fields if key != "uid"}
        fields["most"] = min(fields["most"] or MOST_ROWS, MOST_ROWS)

        def answer() -> None:
            try:
                rows = map(json.dumps, QUERIES[name](path, Filter(**fields, uid=self._uid)))
                reply = partial(
                    self._connection.reply, f'{{"reply":{{"rows":[{",".join(rows)}]}}}}\n'.encode()
                )
            except Exception as error:
                reply = partial(self._reply, error)
            self._controller.loop.post(reply)

        lane.add(answer)
        return None

    def _inspect(self, message: Message) -> Message | None:
        controller, uid = self._controller, self._uid
        controller.step()
        if wanted := protocol.field(message, "task"):
            found = self._desk.find(wanted, uid)
            over = found.receipt and found.task.state in (State.RESIDUE, State.ENDED)
            return views.seen_by(views.ended(found) if over else views.detail(found), uid)
        extra = {
            "tier": controller.sensor.tier,
            "default_pool": controller.config.default_pool,
            "kills": [views.seen_by(kill, uid) for kill in controller.journal.kills],
            "decisions": list(controller.journal.decisions),
            "counters": log.counters,
        }
        ids = {name: group.identity for name, group in controller.pools.items()}
        status = views.status(controller.governor, controller.handles, ids, extra, uid)
        self._connection.reply(b'{"reply":' + status.encode() + b"}\n")
        return None
