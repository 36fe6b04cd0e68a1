"""The step that is taken after every wake: observe, decide, act."""

import os
import time
from collections.abc import Callable
from functools import partial

from enforcer.config.model import Config
from enforcer.daemon import act, log, observe, pools, tree
from enforcer.daemon.handle import Handle
from enforcer.daemon.journal import Journal
from enforcer.daemon.loop import Alarm, Loop, Workers, shielded
from enforcer.daemon.pools import PoolGroup
from enforcer.daemon.sensor import Sensor
from enforcer.daemon.site import Site
from enforcer.errors import EnforcerError
from enforcer.kernel.cgroup import Cgroup
from enforcer.policy.governor import Governor
from enforcer.policy.model import ACTIVE, Do, State

#: Frees pass no probe, so while there are tasks the books are refreshed this often.
TICK_S = 1.1
#: And this often while a release is in flight.
RELEASE_TICK_S = 0.05


class Controller:
    def __init__(self, loop: Loop, config: Config, site: Site) -> None:
        self.loop, self.config, self.site = loop, config, site
        claimed = {name: pools.claim(site.root, name) for name in config.pools}
        self.governor = Governor(config.rules, config.pools)
        self.handles: dict[str, Handle] = {}
        self.journal = Journal()
        self.chores = Workers(loop, "chores", 2)
        self._reapers = Workers(loop, "reaper", 2)
        self.sensor = self._choose_sensor()
        self.pools: dict[str, PoolGroup] = {}
        for name, cgroup in claimed.items():
            self.open_pool(name, cgroup)
        if site.enclosures:
            self.sensor.watch_enclosure(site.enclosures[-1][0])
        #: Called at the end of each step, and with each action once it is carried out.
        self.after_step: list[Callable[[float], None]] = []
        self.on_action: list[Callable[[Do, Handle], None]] = []
        self._tick = Alarm(loop, self.wake)
        self._awake, self._stepping = True, False

    def _choose_sensor(self) -> Sensor:
        why = "the limit file turns BPF off"
        if self.config.settings.bpf:
            try:
                from enforcer.daemon.sensor_bpf import BpfSensor

                return BpfSensor(self.loop, self.wake, self._unthrottle, os.cpu_count() or 1)
            except OSError as error:
                why = f"BPF is not available ({error.strerror or error})"
        from enforcer.daemon.sensor_events import EventsSensor

        log.say(f"{why}: reaction is slower, and there is no last line")
        return EventsSensor(self.loop, self.wake, self._unthrottle)

    def open_pool(self, name: str, cgroup: Cgroup) -> None:
        old = self.pools.get(name)
        self.pools[name] = PoolGroup(self.governor.pools[name], cgroup, self.sensor, self.chores)
        if old:
            old.watch.close()
            self.pools[name].elsewhere = old.elsewhere

    def reconfigure(self, config: Config) -> None:
        old, new = self.config.settings, config.settings
        fixed = (old.cgroup, old.bpf, old.history_path) == (new.cgroup, new.bpf, new.history_path)
        if not fixed or self.pools.keys() - config.pools.keys():
            raise EnforcerError(
                "a reload cannot remove a pool, or change cgroup, bpf or the history's path",
                "restart the daemon; tasks keep running",
            )
        added = {n: pools.claim(self.site.root, n) for n in config.pools if n not in self.pools}
        self.config = config
        self.governor.configure(config.rules, config.pools)
        for name, cgroup in added.items():
            self.open_pool(name, cgroup)
        for handle in self.handles.values():
            self.follow_mode(handle)
        self.wake()

    def follow_mode(self, handle: Handle) -> None:
        observe = self.config.observes(handle.task.request.rule)
        self.governor.switch(handle.task, observe, time.monotonic())

    @property
    def ceilings(self) -> dict[str, int]:
        return {name: pool.ceiling for name, pool in self.governor.pools.items()}

    def wake(self) -> None:
        """Has a step taken before the loop next sleeps."""
        self._awake = True

    @property
    def at_rest(self) -> bool:
        """Whether every decision so far has been carried out."""
        return not (self._awake or self._stepping)

    def reapply(self) -> None:
        """Writes every limit again, after the guard has lifted them."""
        for group in self.pools.values():
            group.forget()
        for handle in self.handles.values():
            if handle.cage and handle.task.state in ACTIVE:
                handle.cage.high.forget()
                self.sensor.woken.add(handle.task.id)
        self.wake()

    def step_if_awake(self) -> None:
        if self._awake:
            self.step()
            if self._awake:
                self.loop.later(0, self.wake)

    def step(self) -> None:
        self._awake, self._stepping = False, True
        governor, now = self.governor, time.monotonic()
        if governor.tasks:
            self._tick.within(TICK_S)
        woken = self._observe(now)
        actions = governor.decide(now)
        # Kills first; their paperwork, and everything else, after.
        actions.sort(key=lambda action: action.do is not Do.KILL)
        pairs = [(do, self.handles[task.id]) for do, task in actions]
        for do, handle in pairs:
            shielded(partial(self._perform, do, handle))
        for handle in woken:
            if handle.cage and handle.task.state in (*ACTIVE, State.STOPPING):
                act.adjust(handle, handle.cage)
        for group in self.pools.values():
            group.apply(governor.host)
        pools = governor.pools.values()
        self.sensor.arm_host(governor.host.room(pools) if governor.tasks else None)
        for do, handle in pairs:
            shielded(partial(self.journal.report, do, handle, governor.pool_of(handle.task), now))
            for listener in self.on_action:
                shielded(partial(listener, do, handle))
        self._awake = self._awake or governor.more_to_admit
        if any(pool.frozen or pool.returning(now) for pool in pools):
            self._tick.within(RELEASE_TICK_S)
        for callback in self.after_step:
            shielded(partial(callback, now))
        self._stepping = False

    def _observe(self, now: float) -> list[Handle]:
        governor, handles = self.governor, self.handles
        woken = [handles[task_id] for task_id in self.sensor.woken if task_id in handles]
        self.sensor.woken.clear()
        exact = set(woken)
        for task_id, demand, usage in self.sensor.scan():
            handle = handles[task_id]
            if handle in exact or handle.task.state is State.ENDED:
                continue
            if demand is None or not observe.roughly(governor, handle, demand, usage, now):
                exact.add(handle)
        for handle in exact:
            if handle.task.state is not State.ENDED:
                observe.exactly(governor, handle, now)
        self.read_totals()
        for handle in woken:
            if handle.cage and handle.cage.watch.hit_last_line():
                self.judge_kernel_kill(handle, now)
        # Nobody dies on a guess: look again at each suspect, and then at the totals.
        while suspects := {handles[task.id] for task in governor.suspects(now)} - exact:
            # Nothing announces that memory taken before an adoption has been freed.
            suspects |= {
                h for group in self.pools.values() for h in group.elsewhere if h.prior
            } - exact
            for handle in suspects:
                observe.exactly(governor, handle, now)
            exact |= suspects
            self.read_totals()
        return woken

    def read_totals(self) -> None:
        for name, group in self.pools.items():
            try:
                group.read()
            except FileNotFoundError:
                log.repair("pool cgroup was removed", pool=name)
                self.open_pool(name, pools.claim(self.site.open_root(), name))
        self.governor.observe_host(self.site.read(self.governor.host))

    def judge_kernel_kill(self, handle: Handle, now: float) -> None:
        if handle.cage and (cause := observe.killed_in_kernel(handle.cage)):
            observe.last_look(handle, handle.cage)
            self.governor.stop(handle.task, cause, now)
            self.wake()

    def _perform(self, do: Do, handle: Handle) -> None:
        task, cage = handle.task, handle.cage
        if cage is None:
            return
        match do:
            case Do.KILL:
                act.kill(handle, cage, self._reapers)
            case Do.STOP:
                act.stop(handle, cage, self._reapers)
            case Do.ADJUST:
                act.adjust(handle, cage)
            case Do.BACK:
                act.back(handle, cage)
            case Do.SPARE:
                act.testify(handle, cage)
            case Do.SWITCH:
                act.switch(handle, cage, self.chores)
            case Do.MARK if not task.request.observe:
                act.mark(task, cage, self.chores)
            case Do.FREEZE | Do.THAW:
                cage.cgroup.freeze(do is Do.FREEZE)

    def _unthrottle(self, task_id: str) -> None:
        handle = self.handles[task_id]
        if handle.cage and handle.task.state is State.RUNNING and not handle.task.request.observe:
            tree.unthrottle(handle.cage.cgroup)
