"""On each node: publishes the daemon's verdicts, and keeps Ray from sending work to a full pool."""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ray
from ray._private.state import available_resources_per_node

from enforcer.client import Client, EnforcerError
from enforcer.integrations.ray import errors
from enforcer.protocol import Message

ROUND_S = 0.25
#: A pool is full with less than this share left, whether by use or by bookings with waiters.
FULL = 0.1
#: A task here may be waiting for one that only this node can run, so a full node opens up
#: briefly now and then.
CLOSED_S, OPEN_S = 60.0, 2.0
MOST_PUBLISHED = 10_000


def is_full(pool: Message) -> bool:
    held = pool["used_bytes"] + pool["unowned_bytes"]
    return bool(pool["waiting"] or held > (1 - FULL) * pool["capacity_bytes"])


def _repeat(work: Callable[[], None]) -> None:
    while True:
        time.sleep(ROUND_S)
        try:
            work()
        except Exception:
            logging.getLogger(__name__).exception("enforcer's agent will try again")
            time.sleep(1)


class EnforcerAgent:
    """Its ballast is placement groups, which Ray removes by itself if the job dies."""

    def __init__(self) -> None:
        self._node = ray.get_runtime_context().get_node_id()
        self._ballast: list[Any] = []
        self._closed_at = 0.0
        self._published: deque[str] = deque()
        self._seen = ""
        # Balancing waits on Ray when the pool is full, which is when verdicts fall.
        for work in (self._publish, self._balance):
            threading.Thread(target=_repeat, args=[work], daemon=True).start()

    def status(self) -> Message:
        """`enforcer inspect`, cut down to this node's pool."""
        status = Client().inspect()
        pools = {pool["name"]: pool for pool in status["pools"]}
        name = os.environ.get("ENFORCER_POOL") or status["default_pool"]
        groups = ("tasks", "waiting", "residue", "kills")
        mine = {key: [task for task in status[key] if task["pool"] == name] for key in groups}
        return status | mine | {"pools": [pools[name] | {"closed": bool(self._ballast)}]}

    def _publish(self) -> None:
        with suppress(EnforcerError):
            for receipt in Client().verdicts(after=self._seen):
                errors.publish(receipt)
                self._seen = receipt["id"]
                self._published.append(receipt["tag"])
        while len(self._published) > MOST_PUBLISHED:
            errors.withdraw(self._published.popleft())

    def _balance(self) -> None:
        full, now = False, time.monotonic()
        with suppress(EnforcerError, KeyError):
            full = is_full(self.status()["pools"][0])
        if not full or now - self._closed_at > CLOSED_S + OPEN_S:
            self._closed_at = now
        if not full or now - self._closed_at > CLOSED_S:
            while self._ballast:
                ray.util.remove_placement_group(self._ballast.pop())
            return
        free = available_resources_per_node().get(self._node, {})
        if bundle := {key: free[key] for key in ("CPU", "memory") if free.get(key, 0) >= 0.001}:
            here = [{"ray.io/node-id": self._node}]
            group = ray.util.placement_group([bundle], bundle_label_selector=here)
            if group.wait(1):
                self._ballast.append(group)
            else:
                ray.util.remove_placement_group(group)
