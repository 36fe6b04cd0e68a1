"""Every key of a limit file, and how a table of them is read."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from enforcer.config import values
from enforcer.errors import EnforcerError
from enforcer.units import parse_duration, parse_size, printable

HOOKS = ("warning", "kill", "stuck", "host_full", "host_free")

#: For each key, the field that it sets and how its value is read.
Keys = Mapping[str, tuple[str, values.Reader]]

SECTIONS: dict[str, Keys] = {
    "host": {
        "floor": ("floor", parse_size),
        "kill_attempts": ("kill_attempts", values.integer(1, 100)),
        "kill_window": ("kill_window_s", values.positive_duration),
        "max_freeze": ("max_freeze_s", parse_duration),
        "outside": ("kill_outside", values.choice(evict=False, kill=True)),
        "protect": ("protect", values.patterns),
        "cgroup": ("cgroup", values.path),
        "bpf": ("bpf", values.switch),
        "mode": ("observe", values.mode),
        "leak_window": ("leak_window_s", values.positive_duration),
    },
    "users": {
        "max_priority": ("max_priority", values.priority),
        "max_reserved": ("user_cap", values.optional_size),
    },
    "hooks": {
        **{name: (f"on_{name}", values.text) for name in HOOKS},
        "timeout": ("hook_timeout_s", values.positive_duration),
    },
    "queue": {"ageing": ("ageing_s", values.positive_duration)},
    "sizing": {
        "cold_start": ("cold_start", values.fixed_size),
        "minimum": ("minimum", values.fixed_size),
        "retry_factor": ("retry_factor", values.factor),
        "retry_step": ("retry_step", values.fixed_size),
    },
    "history": {
        "path": ("history_path", values.path),
        "keep": ("keep_s", values.positive_duration),
        "keep_attempts": ("keep_attempts", values.integer(1, 10**9)),
    },
}
POOL_KEYS: Keys = {"capacity": ("capacity", values.optional_size)}
DEFAULT_KEYS: Keys = {
    "pool": ("pool", values.name),
    "memory": ("memory", values.optional_size),
    "max": ("max", values.optional_size),
    "overboard": ("overboard", values.overboard),
    "priority": ("priority", values.priority),
    "swap": ("swap", parse_size),
    "stop_signal": ("stop_signal", values.signal_number),
    "grace": ("grace_s", parse_duration),
    "mode": ("observe", values.mode),
}


def _environment(value: object) -> tuple[tuple[str, tuple[str, ...]], ...]:
    return tuple((key, values.patterns(each)) for key, each in as_table(value).items())


MATCH_KEYS: Keys = {
    "user": ("user", values.patterns),
    "command": ("command", values.patterns),
    "env": ("env", _environment),
}
CLASS_KEYS: Keys = {
    "name": ("name", values.name),
    "match": (
        "match",
        lambda value: read_keys(value, {**MATCH_KEYS, "class": ("kind", values.patterns)}),
    ),
    **DEFAULT_KEYS,
}
ADOPT_MATCH_KEYS: Keys = {
    **MATCH_KEYS,
    "parent": ("parent", values.patterns),
    "unit": ("unit", values.patterns),
}
ADOPT_KEYS: Keys = {
    "name": ("name", values.name),
    "match": ("match", lambda value: read_keys(value, ADOPT_MATCH_KEYS)),
    "scheduler": ("scheduler", values.choice(opencue="opencue", slurm="slurm")),
    "pool": ("pool", values.name),
    "memory": ("memory", values.size_template),
    "class": ("kind", values.template),
    "task": ("task", values.template),
    "user": ("user", values.template),
    "in_place": ("in_place", values.path),
    "members": ("members", values.text),
}
LISTS = {"class": CLASS_KEYS, "adopt": ADOPT_KEYS}


@contextmanager
def at(place: str) -> Iterator[None]:
    try:
        yield
    except EnforcerError as error:
        raise EnforcerError(f"{printable(place[:300])}: {error.problem}", error.fix) from None


def as_table(value: object) -> dict[str, object]:
    if not isinstance(value, dict):
        raise EnforcerError("a table of keys is expected", "write [name], then key = value lines")
    return value


def known_items(table: object, known: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    """A table's items, whatever the letter case of their keys."""
    seen = set()
    for spelling, value in as_table(table).items():
        key = spelling.strip().lower().replace("-", "_")
        with at(spelling):
            if key not in known:
                homes = {**SECTIONS, "defaults": DEFAULT_KEYS, "pool.NAME": POOL_KEYS}
                home = next((name for name, keys in homes.items() if key in keys), None)
                fix = f"move it under [{home}]" if home else values.suggest(key, known)
                raise EnforcerError("unknown key", fix)
            if key in seen:
                raise EnforcerError("given twice, in different spellings", "remove one")
        seen.add(key)
        yield key, value


def read_keys(table: object, keys: Keys) -> dict[str, Any]:
    read = {}
    for key, value in known_items(table, keys):
        with at(key):
            read[keys[key][0]] = keys[key][1](value)
    return read
