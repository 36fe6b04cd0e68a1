"""A governor on a made-up host, with the bookkeeping that a daemon would do around it."""

from itertools import count

from enforcer.policy.governor import Governor
from enforcer.policy.model import ACTIVE, Do, HostReading, Reading, Request, Rules
from enforcer.units import MIB, Size


class Farm:
    """Sizes are in MiB."""

    def __init__(self, capacity=1000, total=100_000, **rules):
        pool = None if capacity is None else Size(capacity * MIB)
        self.governor = Governor(Rules(**rules), {"default": pool})
        self.pool = self.governor.pools["default"]
        self.total, self.outside, self.parked, self.now = total, 0, 0, 100.0
        self.actions = []
        self._ids = count()
        self.step()

    def step(self, seconds=0):
        self.now += seconds
        self.pool.demand = sum(task.demand for task in self.governor.tasks.values())
        available = (self.total - self.outside - self.parked) * MIB - self.pool.demand
        self.governor.observe_host(HostReading(self.total * MIB, available, self.parked * MIB))
        self.actions += self.governor.decide(self.now)
        while self.governor.more_to_admit:
            self.actions += self.governor.decide(self.now)

    def queue(self, memory=None, **options):
        options.setdefault("kind", f"class {next(self._ids)}")
        request = Request("t", memory=memory and int(memory * MIB), **options)
        return self.governor.submit(str(next(self._ids)), request, self.now)

    def submit(self, memory=None, using=None, **options):
        task = self.queue(memory, **options)
        self.step(0.01)
        if using:
            self.use(task, using)
        return task

    def use(self, task, mib, cache=0, residue=0, refaulting=False):
        reading = Reading(int(mib * MIB), cache * MIB, residue * MIB, refaulting)
        self.governor.observe(task, reading, self.now)
        self.step()

    def end(self, task, residue=0):
        self.governor.gone(task, residue * MIB, self.now)
        self.step()

    def complete(self, memory, using, seconds=10, **options):
        task = self.submit(memory, using, **options)
        assert task.state in ACTIVE
        self.step(seconds)
        self.end(task)
        return task

    def told(self, do=Do.KILL):
        return [task for each, task in self.actions if each is do]
