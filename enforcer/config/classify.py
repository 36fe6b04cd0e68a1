"""Turns what a client asks for into a request to the policy, by the limit files' classes."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from enforcer.config.model import Config, Match, TaskClass
from enforcer.config.tool import script_of, tool_of
from enforcer.config.values import suggest
from enforcer.errors import Refused
from enforcer.policy.model import IMPLAUSIBLE, Request
from enforcer.protocol import Submission
from enforcer.units import UNLIMITED, parse_reservation, parse_size, quoted


class User(NamedTuple):
    uid: int
    name: str


def any_match(patterns: Iterable[str], *texts: str) -> bool:
    return any(fnmatchcase(text, pattern) for pattern in patterns for text in texts)


def _open_to(match: Match, user: User) -> bool:
    return not match.user or any_match(match.user, user.name, str(user.uid))


def matches(match: Match, user: User, command: list[str], env: Mapping[str, str]) -> bool:
    tool = tool_of(command) if match.command else ("",)
    spellings = (script_of(command) or " ".join(command), tool[0], " ".join(tool))
    return (
        _open_to(match, user)
        and (not match.command or any_match(match.command, *spellings))
        and all(key in env and any_match(patterns, env[key]) for key, patterns in match.env)
    )


def variables(config: Config) -> list[str]:
    """The environment variables that some class looks at."""
    return sorted({key for each in config.classes for key, _ in each.match.env})


def class_of(config: Config, asked: Submission, user: User) -> TaskClass:
    for each in config.classes:
        if each.name == asked.kind:
            if user.uid and not _open_to(each.match, user):
                raise Refused(f"class {each.name} is for other users", "choose another class")
            return each
    kind = asked.kind or " ".join(tool_of(asked.command))
    for each in config.classes:
        named = not each.match.kind or any_match(each.match.kind, kind)
        if each.match and named and matches(each.match, user, asked.command, asked.env):
            return each
    return config.defaults


def request_for(
    config: Config, asked: Submission, user: User, ceilings: Mapping[str, int]
) -> Request:
    """Percentages are of the pool, whose largest possible size is in `ceilings`."""
    rule = class_of(config, asked, user)
    pool = asked.pool or rule.pool or config.default_pool
    if pool not in ceilings:
        raise Refused(f"there is no pool {quoted(pool)}", suggest(pool, ceilings))
    whole = ceilings[pool]
    memory = parse_reservation(asked.memory or "auto")
    if memory is None or memory.of(whole) < IMPLAUSIBLE:
        memory = rule.memory or memory
    maxima = (rule.max, None if asked.max is None else parse_size(asked.max))
    most = min((size.of(whole) for size in maxima if size is not None), default=UNLIMITED)
    reservation = None if memory is None else memory.of(whole)
    if reservation is not None and memory is rule.memory:
        reservation = min(reservation, most)

    # A class lifts a user above the ceiling only if it names that user: the rest can be forged.
    ceiling = config.settings.max_priority
    if rule.match.user:
        ceiling = max(ceiling, rule.priority)
    priority = rule.priority if asked.priority is None else asked.priority
    if user.uid and priority > ceiling:
        if asked.priority is not None:
            raise Refused(
                f"priority {priority} is above your ceiling of {ceiling}",
                "ask for less, or have max_priority raised under [users]",
            )
        priority = ceiling

    tool = tool_of(asked.command)
    return Request(
        name=asked.name or tool[0][:64],
        user=user.uid,
        kind=asked.kind or ("" if rule.match.kind else rule.name) or " ".join(tool)[:128],
        pool=pool,
        memory=reservation,
        max=most,
        overboard=rule.overboard,
        priority=priority,
        backfill=asked.backfill,
        wait_s=asked.wait_s,
        swap=rule.swap.of(whole),
        stop_signal=rule.stop_signal,
        grace_s=rule.grace_s,
        group=f"{user.uid}/{asked.group}" if asked.slots else "",
        slots=asked.slots,
        at_once=asked.at_once,
        vouched=not user.uid,
        rule=rule.name,
        observe=config.observes(rule.name),
        shared_bytes=0 if user.uid else asked.shared_bytes,
    )
