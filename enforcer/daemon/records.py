"""What the next daemon needs to take a task back, kept on the task's own cgroup."""

import json
import time
from dataclasses import asdict, fields

from enforcer.daemon.handle import Handle
from enforcer.kernel.cgroup import Cgroup
from enforcer.policy.causes import Cause
from enforcer.policy.model import Request, Task, Verdict

NOTE = "task"
#: Fields may be added under the same version: readers skip those that they do not know.
VERSION = 1

_TASK_FIELDS = ("submitted_at", "started_at", "size", "reserved", "expected", "peak")
_HANDLE_FIELDS = (
    *("user_name", "command", "submitted", "processes", "rivals", "leader_pid", "owner_pid"),
    *("origin", "left", "tag", "adopted_by", "prior", "log_path"),
)


def encode(handle: Handle) -> bytes:
    task = handle.task
    record = {
        "version": VERSION,
        "request": {each.name: getattr(task.request, each.name) for each in fields(Request)},
        "verdict": task.verdict and asdict(task.verdict),
        "would_be": task.would_be and asdict(task.would_be),
        **{key: getattr(task, key) for key in _TASK_FIELDS},
        **{key: getattr(handle, key) for key in _HANDLE_FIELDS},
    }
    return json.dumps(record).encode()


def decode(task_id: str, content: bytes) -> Handle:
    record = json.loads(content)
    if record["version"] != VERSION:
        raise ValueError(f"record version {record['version']}")
    known = {each.name for each in fields(Request)}
    request = Request(**{key: value for key, value in record["request"].items() if key in known})
    task = Task(task_id, request, **{key: record[key] for key in _TASK_FIELDS})
    for key in ("verdict", "would_be"):
        if verdict := record.get(key):
            setattr(task, key, Verdict(**verdict | {"cause": Cause(verdict["cause"])}))
    return Handle(task, **{key: record[key] for key in _HANDLE_FIELDS if key in record})


def improvise(cgroup: Cgroup, pool: str, now: float) -> Handle:
    """For a cgroup without a readable record: its memory.low still holds the reservation."""
    reserved = cgroup.limit("memory.low") or 0
    request = Request(cgroup.name, kind="unknown", pool=pool, memory=reserved)
    task = Task(cgroup.name, request, now, started_at=now, size=reserved, reserved=reserved)
    return Handle(task, "root", [], time.time())
