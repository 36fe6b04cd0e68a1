"""Turns "the worker died" into an out-of-memory error that says why."""

import json
import re
import time
from typing import Any

import ray
from ray._private.serialization import SerializationContext
from ray.experimental import internal_kv

from enforcer import explanation
from enforcer.policy.causes import OFFENCES
from enforcer.protocol import Message

#: How long a node's agent may take to publish a verdict.
PUBLISH_S = 2.0
_NAMESPACE = "enforcer"


class OutOfMemory(ray.exceptions.OutOfMemoryError):  # type: ignore[misc]
    """enforcer killed the task or actor, or could not admit it."""

    def __init__(self, receipt: Message) -> None:
        text = re.sub(r"--memory (\d+)M", r"memory=\1 * 2**20", explanation.explain(receipt))
        super().__init__(text.replace("a longer --wait, or ", "").replace("--memory", "memory"))
        self.receipt = receipt
        self.cause: str = receipt["outcome"]
        #: The `memory=` to try next, on any node; None if the task is at its class's max.
        self.next_memory: int | None = receipt["verdict"]["next_memory_bytes"]
        if self.next_memory is None and self.cause in OFFENCES - {"max"}:
            self.next_memory = receipt["peak_bytes"] * 3 // 2

    def __reduce__(self) -> tuple[type, tuple[Message]]:
        return type(self), (self.receipt,)


def publish(receipt: Message) -> None:
    internal_kv._internal_kv_put(receipt["tag"], json.dumps(receipt), True, namespace=_NAMESPACE)


def withdraw(tag: str) -> None:
    internal_kv._internal_kv_del(tag, namespace=_NAMESPACE)


def look_up(tag: str, deadline: float) -> OutOfMemory | None:
    """`tag` is the id of a task or an actor."""
    while not (found := internal_kv._internal_kv_get(tag, namespace=_NAMESPACE)):
        if time.monotonic() >= deadline:
            return None
        time.sleep(0.1)
    return OutOfMemory(json.loads(found))


def _translate(value: Any, ref: Any, deadline: float) -> Any:
    if isinstance(value, ray.exceptions.WorkerCrashedError):
        return look_up(ref.task_id().hex(), deadline) or value
    if isinstance(value, ray.exceptions.RayActorError) and value.actor_id:
        return look_up(value.actor_id, deadline) or value
    cause = value.cause if isinstance(value, ray.exceptions.RayTaskError) else None
    if isinstance(cause, OutOfMemory) and cause.receipt["tag"] == ref.task_id().hex():
        return cause
    return value


def install() -> None:
    original = SerializationContext.deserialize_objects
    if original.__module__ == __name__:
        return

    def deserialize_objects(self: Any, objects: Any, refs: Any, *more: Any, **named: Any) -> Any:
        values = original(self, objects, refs, *more, **named)
        deadline = time.monotonic() + PUBLISH_S
        return [
            _translate(value, ref, deadline) if ref and isinstance(value, Exception) else value
            for value, ref in zip(values, refs, strict=True)
        ]

    SerializationContext.deserialize_objects = deserialize_objects
