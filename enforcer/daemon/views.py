"""The JSON that clients see."""

import json
from collections.abc import Iterable, Mapping

from enforcer.daemon.handle import Handle
from enforcer.policy.governor import Governor
from enforcer.policy.ledger import Pool
from enforcer.policy.model import ACTIVE, State, Task, Verdict
from enforcer.protocol import Message

#: A class's default name is taken from the command line.
PRIVATE = ("command", "class")
MOST_WAITING_SHOWN = 1000


def seen_by(view: Message, uid: int) -> Message:
    if uid in (0, view["uid"]):
        return view
    return {key: value for key, value in view.items() if key not in PRIVATE}


def _verdict(handle: Handle, verdict: Verdict | None) -> Message | None:
    if verdict is None:
        return None
    return {
        "cause": verdict.cause.value,
        "demand_bytes": verdict.demand,
        "limit_bytes": verdict.limit,
        "shortage_bytes": verdict.shortage,
        "next_memory_bytes": verdict.next_memory,
        "processes": handle.processes or [],
        "rivals": handle.rivals or [],
        "runners_up": handle.runners_up or [],
    }


def _identity(handle: Handle) -> Message:
    task, request = handle.task, handle.task.request
    return {
        "id": task.id,
        "name": request.name,
        "state": "starting" if task.state in ACTIVE and not handle.cage else task.state.value,
        "uid": request.user,
        "user": handle.user_name,
        "class": request.kind,
        "command": handle.command,
        "pool": request.pool,
        "priority": request.priority,
        "backfill": task.backfill and task.started_at > 0,
        "submitted_at": round(handle.submitted, 3),
        "requested_bytes": task.size,
        "reserved_bytes": task.reserved,
        "peak_bytes": task.peak,
        "tag": handle.tag,
        "observed": request.observe,
        "would_be": _verdict(handle, task.would_be),
        "leak": handle.leak if task.leak else None,
    }


def live(handle: Handle) -> Message:
    task = handle.task
    promised = task.state in ACTIVE or task.state is State.STOPPING
    return _identity(handle) | {
        "reserved_bytes": task.reserved * promised,
        "granted_bytes": task.granted * promised,
        "used_bytes": task.demand,
        "cache_bytes": task.cache,
        "borrowed_bytes": max(0, task.over) * promised,
        "backed": task.reserved >= task.size,
        "lent_bytes": max(0, -task.over) * promised,
    }


def detail(handle: Handle) -> Message:
    view = live(handle) | {"timeline": handle.timeline.points()}
    view["verdict"] = _verdict(handle, handle.task.verdict)
    view["waited_s"] = max(0, handle.task.started_at - handle.task.submitted_at)
    if cage := handle.cage:
        view |= {"cgroup": cage.cgroup.path, "events": cage.watch.counts()}
    return view


def rival(task: Task) -> Message:
    return {
        "id": task.id,
        "name": task.request.name,
        "state": task.state.value,
        "priority": task.request.priority,
        "backfill": task.backfill,
        "requested_bytes": task.size,
        "reserved_bytes": task.reserved,
        "used_bytes": task.demand,
    }


def receipt(handle: Handle, now: float) -> Message:
    task, verdict = handle.task, handle.task.verdict
    started_at = task.started_at or now
    return _identity(handle) | {
        "outcome": verdict.cause.value if verdict else "finished",
        "wait_status": handle.wait_status,
        "waited_s": round(started_at - task.submitted_at, 3),
        "duration_s": round(now - started_at, 3),
        "verdict": _verdict(handle, verdict),
        "oom_kills": handle.oom_kills,
        "residue_bytes": task.demand if task.state in (State.RESIDUE, State.STUCK) else 0,
    }


def ended(handle: Handle) -> Message:
    assert handle.receipt
    return handle.receipt | {"timeline": handle.timeline.points()}


def queue_place(governor: Governor, task: Task) -> Message:
    pool = governor.pool_of(task)
    return {
        "pool": pool.name,
        "requested_bytes": max(task.size, task.expected),
        "free_bytes": max(0, pool.free),
        "others_waiting": len(governor.queues[pool.name].tasks) - 1,
    }


def _pool(pool: Pool, governor: Governor, identity: str) -> Message:
    promised = [
        task for task, entry in pool.entries.items() if entry.reserved or task.state in ACTIVE
    ]
    used = sum([task.demand for task in pool.entries])
    borrowed = sum([task.over for task in pool.borrowers])
    return {
        "name": pool.name,
        "id": identity,
        "capacity_bytes": pool.capacity,
        "reserved_bytes": pool.reserved,
        "unbacked_bytes": sum([task.size - task.reserved for task in pool.unbacked]),
        "booked_bytes": pool.booked,
        "granted_bytes": sum([task.granted for task in promised]),
        "used_bytes": used,
        "cache_bytes": pool.cache,
        "borrowed_bytes": borrowed,
        "unowned_bytes": max(0, pool.demand - used),
        "waiting": len(governor.queues[pool.name].tasks),
    }


def _encoded(handles: Iterable[Handle], uid: int) -> str:
    """Only a task whose figures have moved is encoded again."""
    parts = []
    for handle in handles:
        task = handle.task
        figures = (
            *(task.state, task.size, task.reserved, task.granted, task.demand, task.cache),
            *(task.peak, task.request.observe, task.would_be, task.leak, handle.leak, handle.tag),
        )
        if handle.view[0] != figures or not handle.cage:
            view = live(handle)
            handle.view = (figures if handle.cage else (), json.dumps(view), "")
        if uid in (0, task.request.user):
            parts.append(handle.view[1])
            continue
        if not handle.view[2]:
            handle.view = (*handle.view[:2], json.dumps(seen_by(live(handle), uid)))
        parts.append(handle.view[2])
    return f"[{','.join(parts)}]"


def status(
    governor: Governor,
    handles: Mapping[str, Handle],
    pool_ids: Mapping[str, str],
    extra: Message,
    uid: int,
) -> str:
    """The whole of `inspect`, already encoded."""
    host = governor.host
    groups: dict[str, list[Handle]] = {"tasks": [], "waiting": [], "residue": []}
    for task in governor.tasks.values():
        group = "waiting" if task.state is State.WAITING else "tasks"
        groups["residue" if task.state is State.RESIDUE else group].append(handles[task.id])
    del groups["waiting"][MOST_WAITING_SHOWN:]
    head = {
        "host": {
            "total_bytes": host.reading.total,
            "available_bytes": host.reading.available,
            "floor_bytes": host.floor,
        },
        "pools": [_pool(pool, governor, pool_ids[pool.name]) for pool in governor.pools.values()],
        **extra,
    }
    lists = "".join(f', "{key}": {_encoded(group, uid)}' for key, group in groups.items())
    return json.dumps(head)[:-1] + lists + "}"
