"""Reports each decision: a line in the log, and the recent ones for `inspect`."""

import heapq
import time
from collections import deque

from enforcer import explanation
from enforcer.daemon import log, views
from enforcer.daemon.handle import Handle
from enforcer.policy import victims
from enforcer.policy.causes import EVICTIONS, OFFENCES
from enforcer.policy.ledger import Pool
from enforcer.policy.model import Do
from enforcer.protocol import Message

_UNSAID = (Do.ADJUST, Do.MARK, Do.WARN, Do.SWITCH)
_WORDS = {Do.GIVE_UP: "stuck", Do.SPARE: "would_kill"}


class Journal:
    def __init__(self) -> None:
        self.kills: deque[Message] = deque(maxlen=20)
        self.decisions: deque[Message] = deque(maxlen=20)

    def note(self, what: str, handle: Handle, **more: object) -> None:
        task = handle.task
        who = {"task": task.id, "name": task.request.name, "user": handle.user_name}
        log.event(what, **who, reserved=task.reserved, demand=task.demand, **more)
        self.decisions.append({"at": round(time.time(), 3), "what": what, **who, **more})

    def report(self, do: Do, handle: Handle, pool: Pool, now: float) -> None:
        task = handle.task
        routine = (do is Do.KILL and not task.verdict) or (do is Do.BACK and not handle.cage)
        if routine or do in _UNSAID:
            return
        more: Message = {"attempt": task.kill_attempts} if do is Do.KILL else {}
        verdict = task.would_be if do is Do.SPARE else task.verdict
        if verdict and (do is Do.SPARE or not handle.reported):
            others = (other for other in pool.entries if other is not task)
            largest = heapq.nlargest(3, others, key=lambda other: other.demand)
            handle.rivals = handle.rivals or [views.rival(other) for other in largest]
            next_up = victims.debtors(pool.borrowers, now)[:3]
            handle.runners_up = handle.runners_up or [views.rival(other) for other in next_up]
            receipt = views.receipt(handle, now)
            more = {"cause": verdict.cause, "why": explanation.reason(receipt)}
            handle.reported = do is not Do.SPARE
            if do is Do.SPARE:
                log.counters["would_be_kills"] += 1
            elif verdict.cause in OFFENCES | EVICTIONS:
                log.counters[f"kills_{verdict.cause}"] += 1
                self.kills.append(receipt)
        self.note(_WORDS.get(do, do.name.lower()), handle, **more)
