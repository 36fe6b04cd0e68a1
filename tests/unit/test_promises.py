"""The six promises, under any order of events."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from enforcer import explanation
from enforcer.daemon import views
from enforcer.daemon.handle import Handle
from enforcer.errors import Refused
from enforcer.policy import shortage, victims
from enforcer.policy.causes import OFFENCES, Cause
from enforcer.policy.model import ACTIVE, LEAVING, Do, State
from enforcer.units import MIB, UNLIMITED, Size
from tests.unit.farm import Farm

pick = st.integers(0, 50)
HOLDING = (*ACTIVE, State.STOPPING)


class Promises(RuleBasedStateMachine):
    @initialize(capacity=st.sampled_from([None, 1000]))
    def boot(self, capacity):
        self.farm = Farm(capacity, total=1500, user_cap=Size(700 * MIB), kill_window_s=30)
        self.governor, self.pool = self.farm.governor, self.farm.pool
        self.all, self.checked, self.reserved = [], 0, 0

    def among(self, *states):
        return [task for task in self.all if task.state in states]

    def choose(self, index, *states):
        tasks = self.among(*states)
        return tasks[index % len(tasks)] if tasks else None

    @rule(
        memory=st.sampled_from([None, 0.001, 20, 100, 250, 500, 2000]),
        user=st.integers(0, 2),
        kind=st.sampled_from("ab"),
        priority=st.integers(-1, 1),
        backfill=st.booleans(),
        grace_s=st.sampled_from([0, 0, 5]),
        overboard=st.sampled_from([None, None, 0.5]),
        max=st.sampled_from([UNLIMITED, UNLIMITED, 600 * MIB]),
        wait_s=st.sampled_from([0, 10, 1000]),
    )
    def submit(self, memory, **options):
        try:
            self.all.append(self.farm.submit(memory, **options))
        except Refused:
            assert memory == 2000

    @precondition(lambda self: self.among(*HOLDING))
    @rule(index=pick, mib=st.integers(0, 900), cache=st.integers(0, 300), shm=st.booleans())
    def use(self, index, mib, cache, shm):
        self.farm.use(self.choose(index, *HOLDING), mib, cache, residue=mib // 2 * shm)

    @rule(index=pick, leaves=st.booleans())
    def end(self, index, leaves):
        """Also of tasks that have already ended: a release may be reported twice."""
        if task := self.choose(index, *ACTIVE, *LEAVING, State.STUCK, State.RESIDUE, State.ENDED):
            self.farm.end(task, task.residue // MIB * leaves)

    @rule(index=pick)
    def cancel(self, index):
        if task := self.choose(index, *State):
            self.governor.stop(task, Cause.CANCELLED, self.farm.now)
            self.farm.step()

    @rule(index=pick)
    def delete_residue(self, index):
        if task := self.choose(index, State.RESIDUE):
            self.farm.use(task, 0)

    @rule(mib=st.sampled_from([0, 0, 300, 1000]))
    def outside(self, mib):
        self.farm.outside = mib
        self.farm.step()

    @rule(seconds=st.sampled_from([0.1, 2, 11, 100]))
    def wait(self, seconds):
        self.farm.step(seconds)

    @invariant()
    def each_new_verdict_is_just(self):
        actions, self.checked = self.farm.actions[self.checked :], len(self.farm.actions)
        host = self.governor.host
        for do, task in actions:
            if do not in (Do.KILL, Do.STOP) or task.changed_at != self.farm.now:
                continue
            verdict = task.verdict
            # 4: there is a verdict before any signal, and it can be told.
            told = explanation.explain(views.receipt(Handle(task, "u", [], 0), self.farm.now))
            assert ("--memory" in told.replace("\n    ", " ")) == (
                verdict.cause is not Cause.CANCELLED
            )
            if verdict.cause in (Cause.POOL, Cause.HOST, Cause.BACKFILL):
                assert verdict.demand > task.reserved  # 1
                assert verdict.shortage > 0  # 2
            if verdict.cause in OFFENCES and verdict.next_memory:
                assert verdict.demand < verdict.next_memory <= task.request.max
            if verdict.cause is Cause.BYSTANDER and not task.request.grace_s:
                assert host.reading.available < host.floor

    @invariant()
    def growth_is_granted_ahead(self):
        """2"""
        for task in self.among(*ACTIVE):
            assert task.reserved <= task.granted <= task.request.max
            assert task.granted >= min(task.demand + 32 * MIB, task.request.max)
            assert task.line <= task.granted

    @invariant()
    def no_shortage_is_left_while_a_borrower_could_end_it(self):
        """3"""
        host, now = self.governor.host, self.farm.now
        short = shortage.excess(self.pool, host) - self.pool.returning(now)
        if short > 0 and self.pool.capacity:
            assert all(victims.relief(task, now) < short for task in self.pool.borrowers)
        for task in self.among(*ACTIVE):
            assert task.marked == (task.over > 0)
        limits = host.limits(self.pool, None)
        assert limits.wall > limits.last_line > limits.brake > limits.base
        assert limits.base >= min(self.pool.demand, self.pool.reserved)

    @invariant()
    def nothing_waits_past_its_deadline(self):
        """5"""
        now = self.farm.now
        for task in self.among(State.WAITING):
            assert now < task.submitted_at + task.request.wait_s
        for task in self.among(State.FROZEN):
            assert self.pool.leaving
            assert task.over > 0
            assert task.frozen_s + now - task.changed_at < 10
        for task in self.among(State.STOPPING):
            assert now - task.changed_at < task.request.grace_s
        assert all(task.kill_attempts <= 3 for task in self.all)

    @invariant()
    def the_books_balance(self):
        """6"""
        pool = self.pool
        assert pool.reserved == sum(task.reserved for task in self.among(*HOLDING))
        assert pool.reserved <= max(pool.capacity, self.reserved)
        self.reserved = pool.reserved
        assert pool.reserved <= pool.booked == sum(pool.booked_by_user.values())
        assert all(booked > 0 for booked in pool.booked_by_user.values())
        for user in (1, 2):
            mine = [task for task in self.among(*HOLDING) if task.request.user == user]
            assert sum(task.reserved for task in mine) <= 700 * MIB
        assert set(self.governor.tasks.values()) == set(self.all) - set(self.among(State.ENDED))

    def teardown(self):
        if not hasattr(self, "farm"):
            return
        for task in self.among(State.WAITING):
            self.governor.stop(task, Cause.CANCELLED, self.farm.now)
        for task in self.all:
            self.farm.end(task)
        for task in self.among(State.RESIDUE):
            self.farm.use(task, 0)
        pool = self.pool
        assert (pool.reserved, pool.booked, self.governor.tasks) == (0, 0, {})
        assert not any(value for value in vars(pool).values() if isinstance(value, dict))


TestPromises = Promises.TestCase
TestPromises.settings = settings(
    max_examples=300,
    stateful_step_count=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
