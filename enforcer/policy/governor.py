"""The policy's one door. Tell it what happened, then call `decide` and do as it says."""

import heapq
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice

from enforcer.policy import departures, negotiation, shortage
from enforcer.policy.admission import Admission, refuse_the_impossible
from enforcer.policy.causes import OFFENCES, Cause
from enforcer.policy.host import Host
from enforcer.policy.leaks import Trend
from enforcer.policy.ledger import Pool
from enforcer.policy.model import (
    ACTIVE,
    IMPLAUSIBLE,
    LEADS_TO,
    Action,
    Do,
    HostReading,
    Reading,
    Request,
    Rules,
    State,
    Task,
    Verdict,
)
from enforcer.policy.queue import Queue
from enforcer.policy.shortage import Sentence
from enforcer.policy.sizing import Sample, Sizing
from enforcer.units import MIB, Size

#: Less than this is not worth keeping a cgroup for; the pool's demand still includes it.
LEAST_RESIDUE = MIB
#: Nor are the smallest, past this many in a pool.
MOST_RESIDUES = 256
ADMIT_S = 1.0
#: Keeps one decision short, however many wait.
STARTS_AT_ONCE = 16


class Governor:
    def __init__(self, rules: Rules, pools: Mapping[str, Size | None]) -> None:
        self.host = Host()
        self.sizing = Sizing(rules)
        self.pools: dict[str, Pool] = {}
        self.queues: dict[str, Queue] = {}
        self.tasks: dict[str, Task] = {}
        #: Whether the last decision wants a process outside every task killed.
        self.hunt = False
        self._actions: list[Action] = []
        #: Read since the last decision, and whether their cache is refaulting.
        self._fresh: dict[Task, bool] = {}
        self._negotiator = negotiation.Negotiator()
        self._unsettled: dict[Task, None] = {}
        self._deadlines: list[tuple[float, str]] = []
        self._admit_at = 0.0
        self.configure(rules, pools)

    def configure(self, rules: Rules, pools: Mapping[str, Size | None]) -> None:
        self.rules = self.sizing.rules = rules
        for name, capacity in pools.items():
            self.pools.setdefault(name, Pool(name, capacity)).configured = capacity
            self.queues.setdefault(name, Queue())
        self.observe_host(self.host.reading)
        self._admit_at = 0.0

    # What happened.

    def observe_host(self, reading: HostReading) -> None:
        """Set each pool's `demand` and `cache` first."""
        self.host.update(reading, self.rules)
        self.host.share_out(self.pools.values())

    def observe(self, task: Task, reading: Reading, now: float) -> None:
        task.accrue(now)
        task.demand, task.cache, task.residue, refaulting = reading
        task.peak = max(task.peak, task.demand)
        if task.demand >= task.level + MIB:
            task.level, task.grew_at = task.demand, now
        elif task.demand <= task.level - MIB:
            task.level = task.demand
            if task.state is State.DYING:
                task.changed_at = now
        if task.state is State.RESIDUE and task.demand < LEAST_RESIDUE:
            self._end(task, now)
        elif task.state in ACTIVE or task.state is State.STOPPING:
            self._fresh[task] = refaulting or self._fresh.get(task, False)
            self._follow_trend(task, now)
        self.pool_of(task).post(task)

    def submit(self, task_id: str, request: Request, now: float) -> Task:
        """Queues a task, unless it could never start."""
        pool, size = self.pools[request.pool], request.memory or 0
        self._admit_at = 0.0
        if request.at_once or request.observe:
            task = self.tasks[task_id] = Task(task_id, request, now)
            size, task.expected = self.sizing.plan(task, pool, now)
            task.size = min(size, request.max, self.rules.cap_of(request.user, pool.ceiling))
            self._start(task, now)
            self._actions.append(Action(Do.ADMIT, task))
            return task
        refuse_the_impossible(request, pool, self.rules)
        task = self.tasks[task_id] = Task(task_id, request, now)
        task.size = size or self.sizing.plan(task, pool, now)[0]
        self.queues[pool.name].add(task)
        heapq.heappush(self._deadlines, (now + request.wait_s, task_id))
        return task

    def take_on(self, task: Task, now: float) -> None:
        """Books a task that is running already."""
        self.tasks[task.id] = task
        started_at = task.started_at
        self._start(task, now)
        task.started_at = started_at
        if task.verdict:
            self._execute(task, task.verdict.cause, now)

    def stop(self, task: Task, cause: Cause, now: float) -> None:
        """Ends a task for a reason that the policy could not see for itself."""
        if task.state is State.WAITING:
            self.queues[task.request.pool].remove(task)
            task.verdict = Verdict(cause, limit=self.pool_of(task).capacity)
            self._end(task, now)
            self._actions.append(Action(Do.TURN_AWAY, task))
        elif task.request.observe and cause is not Cause.CANCELLED:
            return
        elif task.state in ACTIVE:
            self._condemn(task, Sentence(cause, self.pool_of(task).capacity), now)
        elif cause in OFFENCES:
            self.finish(task, now)

    def give_up_reservation(self, task: Task) -> None:
        """Its work is done. Whatever it still runs is on borrowed memory."""
        if task.state in ACTIVE:
            self._unsettled.pop(task, None)
            task.size = task.reserved = task.expected = 0
            self.pool_of(task).post(task)
            self._fresh.setdefault(task, False)
            self._admit_at = 0.0

    def finish(self, task: Task, now: float) -> None:
        """The task's command has ended: whatever it left running goes too."""
        if task.state is State.STOPPING or (task.state in ACTIVE and not task.request.observe):
            self._order(Do.KILL, task, now)

    def switch(self, task: Task, observe: bool, now: float) -> None:
        """Between being observed and being enforced."""
        if observe == task.request.observe or task.state not in (*ACTIVE, State.WAITING):
            return
        task.request, task.would_be = replace(task.request, observe=observe), None
        if task.state is State.WAITING:
            self.queues[task.request.pool].remove(task)
            self._start(task, now)
            self._actions.append(Action(Do.ADMIT, task))
        elif task.state is State.FROZEN:
            self._order(Do.THAW, task, now)
        self.pool_of(task).post(task)
        self._fresh.setdefault(task, False)
        self._actions.append(Action(Do.SWITCH, task))

    def gone(self, task: Task, residue: int, now: float, failed: bool = False) -> Sample | None:
        """No process is left. Returns what its class learned, if anything."""
        sample = None
        if task.state in (State.RESIDUE, State.ENDED):
            return None
        if not (task.verdict or task.would_be) and task.peak and not failed:
            task.accrue(now)
            sample = Sample(task.peak, task.sustained, now - task.started_at, task.request.memory)
            self.sizing.learn(task.request, sample, now)
        self.sizing.habits(task.request).running.pop(task, None)
        task.demand = task.residue = residue
        if residue < LEAST_RESIDUE:
            self._end(task, now)
        else:
            others = [each for each in self.pool_of(task).immovable if each.state is State.RESIDUE]
            if len(others) >= MOST_RESIDUES:
                self._end(min(others, key=lambda each: each.demand), now)
            task.move(State.RESIDUE, now)
            self.pool_of(task).post(task)
        self._admit_at = 0.0
        return sample

    # What to do.

    def suspects(self, now: float) -> list[Task]:
        """Those whom `decide` would condemn, so that the caller can look at them again first."""
        return list(self._plan(now).sentences)

    def decide(self, now: float) -> list[Action]:
        sentences, self.hunt = self._plan(now)
        for task, sentence in sentences.items():
            self._condemn(task, sentence, now)
        for pool in self.pools.values():
            if pool.leaving or pool.frozen:
                for do, task in departures.follow_up(pool, self.host, self.rules, now):
                    self._order(do, task, now)
        if now >= self._admit_at:
            self._admit(now)
        while self._deadlines and self._deadlines[0][0] <= now:
            late = self.tasks.get(heapq.heappop(self._deadlines)[1])
            if late and late.state is State.WAITING:
                self.stop(late, Cause.TIMEOUT, now)
        self._actions += self._negotiator.round(self._fresh, self.pools, now)
        self._fresh.clear()
        actions, self._actions = self._actions, []
        return actions

    @property
    def more_to_admit(self) -> bool:
        """Whether `decide` should be called again at once."""
        return not self._admit_at

    @property
    def anyone_waits(self) -> bool:
        """To start, or to be backed."""
        return any(self.queues[name].tasks or pool.unbacked for name, pool in self.pools.items())

    def pool_of(self, task: Task) -> Pool:
        return self.pools[task.request.pool]

    def room_for(self, task: Task) -> int:
        """How much more it can take before it is killed, if no other task moves."""
        pool = self.pool_of(task)
        most = max(task.reserved, task.demand + pool.capacity - pool.demand)
        return max(
            0, min(most, task.request.max, negotiation.overboard_at(task) or most) - task.demand
        )

    def _follow_trend(self, task: Task, now: float) -> None:
        """Warns once, and again each time the leaker has doubled."""
        task.trend = task.trend or Trend(self.rules.leak_window_s, now)
        leak = task.trend.add(task.demand, task.demand > task.size, now)
        if leak and (not task.leak or leak.demand > 2 * task.leak.demand):
            task.leak = leak
            self._actions.append(Action(Do.WARN, task))
        elif task.leak and task.demand < task.leak.demand // 4:
            task.leak = None

    def _plan(self, now: float) -> shortage.Plan:
        fresh = [task for task in self._fresh if task.state in ACTIVE and not task.would_be]
        return shortage.plan(self.pools.values(), self.host, self.rules, fresh, now)

    def _condemn(self, task: Task, sentence: Sentence, now: float) -> None:
        cause, pool = sentence.cause, self.pool_of(task)
        # One killed in the kernel has already lost its memory.
        demand = task.peak if cause in (Cause.LAST_LINE, Cause.KERNEL) else task.demand
        if (
            cause in (Cause.POOL, Cause.HOST, Cause.LAST_LINE)
            and task.reserved < task.size >= demand
        ):
            cause = Cause.BACKFILL if task.backfill else Cause.UNBACKED
        next_memory: int | None = task.size
        if cause in OFFENCES:
            next_memory = self.sizing.next_memory(task, pool)
            self.sizing.raise_class(task.request, next_memory or task.peak)
        verdict = Verdict(cause, demand, sentence.limit, sentence.shortage, next_memory)
        if task.request.observe and cause is not Cause.CANCELLED:
            task.would_be = verdict
            pool.post(task)
            self._actions.append(Action(Do.SPARE, task))
            return
        task.verdict = verdict
        self.host.freed += task.demand - task.residue
        self._execute(task, sentence.cause, now)

    def _execute(self, task: Task, cause: Cause, now: float) -> None:
        if task.request.grace_s and cause not in (Cause.LAST_LINE, Cause.KERNEL):
            if task.state is State.FROZEN:
                self._order(Do.THAW, task, now)
            self._order(Do.STOP, task, now)
        else:
            self._order(Do.KILL, task, now)

    def _admit(self, now: float) -> None:
        self._admit_at = now + ADMIT_S
        for task in list(self._unsettled):
            if task.state not in ACTIVE or self.sizing.settle(task, now):
                del self._unsettled[task]
                self.pool_of(task).post(task)
        for pool in self.pools.values():
            queue = self.queues[pool.name]
            if not (queue.tasks or pool.unbacked):
                continue
            admission = Admission(pool, queue, self.sizing, now)
            for task in admission.promotions():
                pool.post(task)
                negotiation.negotiate(task, pool, refaulting=False)
                self._fresh.setdefault(task, False)
                self._actions.append(Action(Do.BACK, task))
            for number, task in enumerate(islice(admission.starts(), STARTS_AT_ONCE), 1):
                queue.remove(task)
                self._start(task, now)
                self._actions.append(Action(Do.ADMIT, task))
                if number == STARTS_AT_ONCE:
                    self._admit_at = 0.0
        if len(self._deadlines) > 2 * len(self.tasks) + 64:
            self._deadlines = sorted(item for item in self._deadlines if item[1] in self.tasks)

    def _start(self, task: Task, now: float) -> None:
        task.move(State.RUNNING, now)
        task.started_at = task.read_at = now
        pool = self.pool_of(task)
        pool.post(task)
        negotiation.negotiate(task, pool, refaulting=False)
        self.sizing.habits(task.request).running[task] = None
        if task.size < max(IMPLAUSIBLE, task.expected):
            self._unsettled[task] = None

    def _order(self, do: Do, task: Task, now: float) -> None:
        if do is Do.KILL:
            task.kill_attempts, task.attempted_at = task.kill_attempts + 1, now
        if task.state is not LEADS_TO[do]:
            task.move(LEADS_TO[do], now)
        self.pool_of(task).post(task)
        self._actions.append(Action(do, task))

    def _end(self, task: Task, now: float) -> None:
        task.move(State.ENDED, now)
        self.pool_of(task).post(task)
        del self.tasks[task.id]
        self._admit_at = 0.0
