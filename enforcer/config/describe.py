"""The effective rules, in words."""

import signal

from enforcer.config.keys import HOOKS
from enforcer.config.model import AdoptRule, Config, Match, TaskClass
from enforcer.units import format_duration, format_size, printable


def _class_line(each: TaskClass) -> str:
    overboard = "off" if each.overboard is None else f"{each.overboard * 100:g}%"
    parts = [f"memory {each.memory or 'auto'}", f"max {each.max or 'none'}"]
    parts += [f"overboard {overboard}", f"priority {each.priority}", f"swap {each.swap}"]
    if each.observe is not None:
        parts.append("observed" if each.observe else "enforced")
    if each.pool:
        parts.append(f"pool {each.pool}")
    if each.grace_s:
        names = {known.value: known.name for known in signal.Signals}
        stop = names.get(each.stop_signal, f"signal {each.stop_signal}")
        parts.append(f"{stop} and {format_duration(each.grace_s)} of grace")
    return ", ".join(parts + _conditions(each.match))


def _conditions(match: Match) -> list[str]:
    conditions = [(key, getattr(match, key)) for key in ("parent", "unit", "user", "command")]
    conditions.append(("class", match.kind))
    conditions += [(f"${key}", patterns) for key, patterns in match.env]
    return [f"if {what} is {' or '.join(options)}" for what, options in conditions if options]


def _adopt_line(rule: AdoptRule) -> str:
    said = {
        "in place": rule.in_place,
        "memory": rule.memory,
        "class": rule.kind,
        "for": rule.scheduler,
        **{key: getattr(rule, key) for key in ("members", "pool", "task", "user")},
    }
    parts = [f"{key} {value}" for key, value in said.items() if value]
    return ", ".join(parts + _conditions(rule.match))


def describe(config: Config) -> list[str]:
    rules, settings = config.rules, config.settings
    outside = "kill the process that grew" if rules.kill_outside else "evict tasks"
    mode = "observe: nothing is limited or killed" if config.observes("") else "enforce"
    if others := [c.name for c in config.classes if config.observes(c.name) != config.observes("")]:
        mode += f", except in class {', '.join(others)}"
    lines = [
        f"limit files: {', '.join(config.files) or 'none, so the defaults hold'}",
        f"mode: {mode}",
        f"floor: {'5%, from 128M to 4G' if rules.floor is None else rules.floor}",
        *(
            f"pool {name}: {size or 'all the host can spare'}"
            for name, size in config.pools.items()
        ),
        f"kills: at most {rules.kill_attempts} attempts in {format_duration(rules.kill_window_s)};"
        f" a task is frozen for at most {format_duration(rules.max_freeze_s)} in all",
        f"growth outside tasks: recall loans, then {outside}",
        f"users: priority up to {settings.max_priority},"
        f" reservations up to {rules.user_cap or 'the whole pool'}",
        f"auto size: {format_size(rules.cold_start)} until learned,"
        f" at least {format_size(rules.minimum)};"
        f" retries x{rules.retry_factor:g}, at least +{format_size(rules.retry_step)}",
        f"defaults: {_class_line(config.defaults)}",
        *(f"class {each.name}: {_class_line(each)}" for each in config.classes),
        *(f"adopt {rule.name}: {_adopt_line(rule)}" for rule in config.adopt),
        *(f"hook {n}: {run}" for n in HOOKS if (run := getattr(settings, f"on_{n}"))),
    ]
    return [printable(line) for line in lines]
