"""Looks at a process that may be work to adopt. All of it can block, for as long as the
process's owner likes."""

import os
import pwd
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from enforcer.config import adoption
from enforcer.config.classify import User
from enforcer.config.model import AdoptRule
from enforcer.daemon import enrol
from enforcer.integrations import opencue, slurm
from enforcer.kernel import cgroup, files, process
from enforcer.kernel.process import Process
from enforcer.protocol import Submission


class Facts:
    def __init__(self, pid: int) -> None:
        self.process = Process(pid)
        self.parent, self._uid = process.status(pid)
        self.cgroup = cgroup.path_of(pid)

    def above(self) -> "Facts | None":
        """Its parent or, for an orphan, the leader of its session."""
        pid = self.parent if self.parent > 1 else os.getsid(self.process.pid)
        with suppress(ProcessLookupError):
            return Facts(pid) if 1 < pid != self.process.pid else None
        return None

    @cached_property
    def user(self) -> User:
        return User(self._uid, enrol.user_name(self._uid))

    @cached_property
    def parent_command(self) -> str:
        return " ".join(files.words(self.parent, "cmdline"))[:4096] if self.parent else ""

    @cached_property
    def command(self) -> list[str]:
        return files.words(self.process.pid, "cmdline")

    @cached_property
    def env(self) -> dict[str, str]:
        return {key: value[:4096] for key, value in files.environment(self.process.pid).items()}


class Find(NamedTuple):
    process: Process
    rule: AdoptRule
    user: User
    asked: Submission
    vouched: bool
    #: The cgroup to govern in place.
    place: str | None
    log_path: str | None


def examine(facts: Facts, rules: tuple[AdoptRule, ...]) -> Find | None:
    rule = adoption.rule_for(rules, facts) if facts.process.pid != 1 else None
    if rule is None or not any(facts.command) or enrol.task_of(facts.process.pid):
        return None
    if not rule.in_place and adoption.kept_in_place(rules, facts.cgroup):
        return None
    # A child inherits what made its parent match: the task starts at the topmost.
    while not rule.in_place and (above := facts.above()):
        if enrol.task_of(above.process.pid):
            return None  # That one's family is being gathered.
        if adoption.rule_for([rule], above) is None:
            break
        facts = above
    asked, user = adoption.submission_for(rule, facts), facts.user
    # Only root may say on whose behalf it runs; and a setuid program's child is not root's word.
    parent_uid = process.status(facts.parent).uid if facts.parent else 0
    if not user.uid and parent_uid:
        user = User(parent_uid, enrol.user_name(parent_uid))
    vouched = not user.uid or bool(rule.in_place or (rule.match.parent and not parent_uid))
    if not user.uid and (name := adoption.expand(rule.user, facts.env)):
        with suppress(KeyError, ValueError):
            user = User(pwd.getpwnam(name).pw_uid, name)
    place = adoption.place_of(rule, facts.cgroup) if rule.in_place else None
    if rule.scheduler == "slurm" and place:
        asked = asked._replace(memory=slurm.memory_of(place))
    log_path = opencue.log_path(facts.env) if rule.scheduler == "opencue" else None
    return (
        Find(facts.process, rule, user, asked, vouched, place, log_path)
        if facts.process.alive()
        else None
    )


def barren(facts: Facts, rules: tuple[AdoptRule, ...]) -> bool:
    """Whether no other child of this process's parent need be looked at."""
    if any(adoption.concerns(rule, facts) for rule in rules) or facts.parent <= 1:
        return False
    return cgroup.path_of(facts.parent) == facts.cgroup
