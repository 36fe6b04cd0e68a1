"""Applies the limit files' adoption rules to a process."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from string import Template
from typing import Protocol

from enforcer import protocol
from enforcer.config.classify import User, any_match, matches
from enforcer.config.model import AdoptRule
from enforcer.errors import EnforcerError
from enforcer.protocol import MOST_NAME, Submission
from enforcer.units import parse_size


class Facts(Protocol):
    """Each is read only if a rule needs it."""

    @property
    def user(self) -> User: ...
    @property
    def cgroup(self) -> str: ...
    @property
    def parent_command(self) -> str: ...
    @property
    def command(self) -> list[str]: ...
    @property
    def env(self) -> dict[str, str]: ...


def place_of(rule: AdoptRule, cgroup: str) -> str | None:
    """The cgroup to govern. The pattern is matched from the root, one level at a time, so that
    a look-alike in some user's own subtree does not count."""
    patterns, names = (rule.in_place or "").strip("/").split("/"), cgroup.strip("/").split("/")
    fits = len(names) >= len(patterns) and all(map(fnmatchcase, names, patterns))
    return "/" + "/".join(names[: len(patterns)]) if fits and names[0] else None


def kept_in_place(rules: Sequence[AdoptRule], cgroup: str) -> bool:
    """A process moved out of such a cgroup would escape its scheduler."""
    return any(place_of(rule, cgroup) for rule in rules if rule.in_place)


def concerns(rule: AdoptRule, facts: Facts) -> bool:
    """The conditions that hold alike for all children of one parent in one cgroup."""
    units = (name for name in facts.cgroup.split("/") if "." in name)
    return (
        (not rule.in_place or place_of(rule, facts.cgroup) is not None)
        and (not rule.match.unit or any_match(rule.match.unit, *units))
        and (not rule.match.parent or any_match(rule.match.parent, facts.parent_command))
    )


def rule_for(rules: Sequence[AdoptRule], facts: Facts) -> AdoptRule | None:
    for rule in rules:
        if concerns(rule, facts) and matches(rule.match, facts.user, facts.command, facts.env):
            return rule
    return None


def expand(template: str | None, env: Mapping[str, str]) -> str | None:
    """None if a variable is missing."""
    try:
        return Template(template or "").substitute(env)[-MOST_NAME:] or None
    except KeyError:
        return None


def submission_for(rule: AdoptRule, facts: Facts) -> Submission:
    """A size that cannot be read leaves the reservation to the class, and the task governed."""
    memory = None
    with suppress(EnforcerError):
        text = expand(rule.memory, facts.env)
        memory = text if text and any(parse_size(text)) else None
    return Submission(
        command=protocol.abridged(facts.command),
        env=facts.env,
        name=expand(rule.task, facts.env),
        kind=expand(rule.kind, facts.env),
        pool=rule.pool,
        memory=memory,
        at_once=True,
    )
