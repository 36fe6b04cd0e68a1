"""Reads a limit file and its drop-ins."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any

from enforcer.config import values
from enforcer.config.model import AdoptRule, Config, Match, Settings, TaskClass
from enforcer.errors import EnforcerError
from enforcer.policy.model import Rules
from enforcer.units import KIB, Size, parse_duration, parse_size, printable

DEFAULT_FILE = "/etc/enforcer/enforcer.toml"
MOST_BYTES = 256 * KIB
MOST_FILES = 256
MOST_POOLS = 64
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
    return tuple((key, values.patterns(each)) for key, each in _table(value).items())


MATCH_KEYS: Keys = {
    "user": ("user", values.patterns),
    "command": ("command", values.patterns),
    "env": ("env", _environment),
}
CLASS_KEYS: Keys = {
    "name": ("name", values.name),
    "match": (
        "match",
        lambda value: _read(value, {**MATCH_KEYS, "class": ("kind", values.patterns)}),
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
    "match": ("match", lambda value: _read(value, ADOPT_MATCH_KEYS)),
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
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except EnforcerError as error:
        raise EnforcerError(f"{printable(place[:300])}: {error.problem}", error.fix) from None


def _table(value: object) -> dict[str, object]:
    if not isinstance(value, dict):
        raise EnforcerError("a table of keys is expected", "write [name], then key = value lines")
    return value


def _known(table: object, known: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    """A table's items, whatever the letter case of their keys."""
    seen = set()
    for spelling, value in _table(table).items():
        key = spelling.strip().lower().replace("-", "_")
        with _at(spelling):
            if key not in known:
                homes = {**SECTIONS, "defaults": DEFAULT_KEYS, "pool.NAME": POOL_KEYS}
                home = next((name for name, keys in homes.items() if key in keys), None)
                fix = f"move it under [{home}]" if home else values.suggest(key, known)
                raise EnforcerError("unknown key", fix)
            if key in seen:
                raise EnforcerError("given twice, in different spellings", "remove one")
        seen.add(key)
        yield key, value


def _read(table: object, keys: Keys) -> dict[str, Any]:
    read = {}
    for key, value in _known(table, keys):
        with _at(key):
            read[keys[key][0]] = keys[key][1](value)
    return read


class Draft:
    """The files read so far. Later ones win, key by key."""

    def __init__(self) -> None:
        self._files: list[str] = []
        self._host: dict[str, Any] = {}
        self._pools: dict[str, Size | None] = {}
        self._defaults: dict[str, Any] = {}
        self._lists: dict[str, dict[str, dict[str, Any]]] = {key: {} for key in LISTS}
        self._places: dict[tuple[str, str], str] = {}

    def add(self, path: str, content: bytes) -> None:
        self._files.append(path)
        with _at(path):
            sections = {**SECTIONS, **LISTS, "pool": None, "defaults": None}
            for section, value in _known(_parse(content), sections):
                with _at(f"[[{section}]]" if section in LISTS else f"[{section}]"):
                    self._add_section(path, section, value)

    def _add_section(self, path: str, section: str, value: object) -> None:
        if section in SECTIONS:
            self._host |= _read(value, SECTIONS[section])
        elif section == "defaults":
            self._defaults |= _read(value, DEFAULT_KEYS)
            self._places["class", ""] = f"{path}: [defaults]"
        elif section == "pool":
            for name, table in _table(value).items():
                with _at(name):
                    if not isinstance(table, dict):
                        raise EnforcerError("the pool has no name", "write [pool.default]")
                    name = "default" if name.lower() == "default" else values.name(name)
                    earlier = self._pools.get(name)
                    self._pools[name] = _read(table, POOL_KEYS).get("capacity", earlier)
            if len(self._pools) > MOST_POOLS:
                raise EnforcerError(f"more than {MOST_POOLS} pools", "merge some")
        elif not isinstance(value, list):
            raise EnforcerError("this is a list", f"write [[{section}]], with double brackets")
        else:
            self._add_list(path, section, value)

    def _add_list(self, path: str, section: str, tables: list[object]) -> None:
        here = set()
        for number, table in enumerate(tables, 1):
            with _at(str(_table(table).get("name", f"number {number}"))):
                read = _read(table, LISTS[section])
                if "name" not in read:
                    raise EnforcerError("it has no name", 'add name = "..."')
                if (name := read["name"]) in here:
                    raise EnforcerError("named twice in one file", "merge the two, or rename one")
            here.add(name)
            known = self._lists[section].setdefault(name, {"match": Match()})
            match = read.get("match", {})
            match["env"] = tuple(dict(known["match"].env + match.get("env", ())).items())
            known |= read | {"match": replace(known["match"], **match)}
            self._places[section, name] = f"{path}: [[{section}]]: {name}"

    def finish(self) -> Config:
        pools = self._pools or {"default": None}
        defaults = TaskClass(**self._defaults)
        classes = tuple(
            TaskClass(**self._defaults | read) for read in self._lists["class"].values()
        )
        for each in (defaults, *classes):
            with _at(self._places.get(("class", each.name), "")):
                _check_pool(each.pool, pools)
                if each.memory and each.max and 0 < each.max.fixed < each.memory.fixed:
                    raise EnforcerError("memory: above max", "lower memory, or raise max")
        adopt = tuple(AdoptRule(**read) for read in self._lists["adopt"].values())
        for rule in adopt:
            with _at(self._places["adopt", rule.name]):
                _check_pool(rule.pool, pools)
                if not (rule.match or rule.in_place):
                    raise EnforcerError("it would adopt every process", "add a match or in_place")
        of_rules = {field.name for field in fields(Rules)}
        rules = Rules(**{key: self._host[key] for key in self._host.keys() & of_rules})
        settings = Settings(**{key: self._host[key] for key in self._host.keys() - of_rules})
        return Config(tuple(self._files), rules, settings, pools, defaults, classes, adopt)


def _check_pool(pool: str | None, pools: Mapping[str, object]) -> None:
    if pool is not None and pool not in pools:
        raise EnforcerError("pool: no such pool", values.suggest(pool, pools))


def _parse(content: bytes) -> dict[str, Any]:
    if len(content) > MOST_BYTES:
        raise EnforcerError(f"larger than {MOST_BYTES // KIB} KiB", "split it into drop-ins")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise EnforcerError(f"byte {error.start} is not UTF-8", "save the file as UTF-8") from None
    # The parser's time and memory grow with the square of a dotted key's length.
    if re.search(r"(?m)^[^#.\n]*(\.[^.\n]*){200}", text):
        raise EnforcerError("a line has 200 dots or more", "break it into shorter lines")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise EnforcerError("nested too deeply", "remove the nested brackets") from None
    except ValueError as error:
        found = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(found[1]) - 1] if found else ""
        raise EnforcerError(
            printable(f"not TOML: {error} {line.strip()}"[:200]),
            'write each key once, as key = "value", with sizes and words in straight quotes',
        ) from None


def load(path: str | None = None) -> Config:
    """Reads `path`, then `limits.d/*.toml` beside it. Only the default file may be missing."""
    main = path or DEFAULT_FILE
    folder = os.path.join(os.path.dirname(main), "limits.d")
    draft = Draft()
    try:
        names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
        paths = [main] if path or os.path.lexists(main) else []
        paths += [
            os.path.join(folder, name)
            for name in names
            if name.lower().endswith(".toml") and not name.startswith(".")
        ]
        if len(paths) > MOST_FILES:
            raise EnforcerError(f"{folder}: more than {MOST_FILES} files", "merge some")
        for each in paths:
            with open(each, "rb") as file:
                draft.add(each, file.read(MOST_BYTES + 1))
    except OSError as error:
        raise EnforcerError(
            f"{printable(str(error.filename))}: {error.strerror}", "check the path and its rights"
        ) from None
    return draft.finish()
