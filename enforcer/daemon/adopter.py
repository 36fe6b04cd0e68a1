"""Finds work that the limit files say to adopt, and makes tasks of it."""

import os
from collections import defaultdict
from dataclasses import replace
from functools import partial

from enforcer.config import classify
from enforcer.config.model import AdoptRule
from enforcer.daemon import enrol, facts, farewell, log, site
from enforcer.daemon.controller import Controller
from enforcer.daemon.facts import Find
from enforcer.daemon.handle import Handle
from enforcer.daemon.lifecycle import Lifecycle
from enforcer.daemon.loop import Alarm, Lane
from enforcer.errors import Refused
from enforcer.integrations import opencue
from enforcer.kernel import process
from enforcer.kernel.cgroup import unless_gone
from enforcer.kernel.process import all_pids
from enforcer.policy.model import Request

#: Beyond this many execs of one user waiting to be looked at, a sweep takes their place.
MOST_QUEUED = 256
#: Sweeps also find what an exec never announced, such as a process moved into a unit.
SWEEP_S, SOON_S = 30.0, 0.2


class Adopter:
    def __init__(self, controller: Controller, lifecycle: Lifecycle) -> None:
        self._controller, self._lifecycle, self._loop = controller, lifecycle, controller.loop
        self._rules: tuple[AdoptRule, ...] = ()
        # A process can block whoever reads its command line, so each user's wait apart.
        self._lanes: defaultdict[int, Lane] = defaultdict(Lane)
        self._triage = Lane()
        self._sweeper = Alarm(self._loop, self._sweep)
        self._adopted: dict[int | str, Handle] = {}
        controller.after_step.append(self._follow_rules)
        lifecycle.on_enclosed = self._on_enclosed
        lifecycle.endings.on_ended.append(lambda handle, _: self._on_ended(handle))

    def _follow_rules(self, now: float) -> None:
        if (rules := self._controller.config.adopt) != self._rules:
            self._rules = rules
            self._controller.sensor.watch_execs(self._on_exec if rules else None)
            self._sweep()

    def _on_exec(self, pid: int, parent_key: int) -> None:
        if pid and len(self._triage) < MOST_QUEUED:
            self._triage.add(partial(self._sort, pid, parent_key))
        else:
            self._sweeper.within(SOON_S)

    def _sweep(self) -> None:
        def sort_all() -> None:
            for pid in all_pids():
                self._sort(pid, 0, most_queued=64 * MOST_QUEUED)

        if self._rules:
            self._sweeper.within(SOON_S if len(self._triage) else SWEEP_S)
            if not len(self._triage):
                self._triage.add(sort_all)

    def _sort(self, pid: int, parent_key: int, most_queued: int = MOST_QUEUED) -> None:
        with unless_gone():
            parent, uid = process.status(pid)
            if len(self._lanes[uid]) >= most_queued:
                self._loop.post(partial(self._sweeper.within, 5 * SOON_S))
            elif parent != os.getpid() != pid and not enrol.task_of(pid):
                self._lanes[uid].add(partial(self._examine, pid, parent_key))

    def _examine(self, pid: int, parent_key: int) -> None:
        rules = self._rules
        with unless_gone():
            known = facts.Facts(pid)
            if any(known.cgroup.startswith(f"{key}/") for key in list(self._adopted)):
                return
            if find := facts.examine(known, rules):
                self._loop.post(partial(self._adopt, find))
            elif parent_key and facts.barren(known, rules) and rules is self._rules:
                self._controller.sensor.ignore_children(parent_key)

    def _adopt(self, find: Find) -> None:
        key = find.place or find.process.pid
        if key in self._adopted:
            return
        try:
            self._lifecycle.check_room(find.user.uid)
            # With grace, a frame or a job could end as a success.
            request = replace(self._request(find), vouched=find.vouched)
            request = replace(request, grace_s=0) if find.rule.scheduler else request
            handle = self._lifecycle.submit(request, find.user.name, find.asked.command, None)
        except Refused as error:
            log.counted("adoptions_refused", "not_adopted", pid=find.process.pid, why=error.problem)
            return
        self._adopted[key] = handle
        handle.adopted_by, handle.log_path = find.rule.scheduler or "rule", find.log_path
        pool = self._controller.pools[request.pool].cgroup
        if find.place:
            path = site.mount() + find.place
            self._lifecycle.start(
                handle, partial(enrol.govern, handle, path, find.rule.members, pool)
            )
        else:
            work = partial(enrol.adopt, handle, find.process, pool)
            self._lifecycle.start(handle, work, find.process)
        log.counted("adoptions", "adopt", task=handle.task.id, rule=find.rule.name, found=key)

    def _request(self, find: Find) -> Request:
        controller = self._controller
        try:
            return classify.request_for(
                controller.config, find.asked, find.user, controller.ceilings
            )
        except Refused:
            # Naming another user's class gains nothing, not even escape.
            asked = find.asked._replace(kind=None)
            return classify.request_for(controller.config, asked, find.user, controller.ceilings)

    def _on_enclosed(self, handle: Handle) -> None:
        if handle.adopted_by and (cage := handle.cage):
            place = cage.cgroup.path.removeprefix(site.mount())
            self._adopted[handle.leader_pid or place] = handle
            lane = self._lanes[handle.task.request.user]
            lane.add(partial(farewell.prepare, handle, cage.cgroup))
            if handle.adopted_by == "opencue" and (leader := handle.leader):
                lane.add(
                    partial(enrol.gather_strays, handle, leader, cage.cgroup, opencue.FRAME_ID)
                )

    def _on_ended(self, handle: Handle) -> None:
        if handle.adopted_by:
            self._adopted = {key: each for key, each in self._adopted.items() if each is not handle}
            farewell.finish(handle, self._lanes[handle.task.request.user])
