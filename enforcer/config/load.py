"""Reads a limit file and its drop-ins."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from enforcer.config import values
from enforcer.config.keys import (
    DEFAULT_KEYS,
    LISTS,
    POOL_KEYS,
    SECTIONS,
    as_table,
    at,
    known_items,
    read_keys,
)
from enforcer.config.model import AdoptRule, Config, Match, Settings, TaskClass
from enforcer.errors import EnforcerError
from enforcer.policy.model import Rules
from enforcer.units import KIB, Size, printable

DEFAULT_FILE = "/etc/enforcer/enforcer.toml"
MOST_BYTES = 256 * KIB
MOST_FILES = 256
MOST_POOLS = 64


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
        with at(path):
            sections = {**SECTIONS, **LISTS, "pool": None, "defaults": None}
            for section, value in known_items(_parse(content), sections):
                with at(f"[[{section}]]" if section in LISTS else f"[{section}]"):
                    self._add_section(path, section, value)

    def _add_section(self, path: str, section: str, value: object) -> None:
        if section in SECTIONS:
            self._host |= read_keys(value, SECTIONS[section])
        elif section == "defaults":
            self._defaults |= read_keys(value, DEFAULT_KEYS)
            self._places["class", ""] = f"{path}: [defaults]"
        elif section == "pool":
            for name, table in as_table(value).items():
                with at(name):
                    if not isinstance(table, dict):
                        raise EnforcerError("the pool has no name", "write [pool.default]")
                    name = "default" if name.lower() == "default" else values.name(name)
                    earlier = self._pools.get(name)
                    self._pools[name] = read_keys(table, POOL_KEYS).get("capacity", earlier)
            if len(self._pools) > MOST_POOLS:
                raise EnforcerError(f"more than {MOST_POOLS} pools", "merge some")
        elif not isinstance(value, list):
            raise EnforcerError("this is a list", f"write [[{section}]], with double brackets")
        else:
            self._add_list(path, section, value)

    def _add_list(self, path: str, section: str, tables: list[object]) -> None:
        here = set()
        for number, table in enumerate(tables, 1):
            with at(str(as_table(table).get("name", f"number {number}"))):
                read = read_keys(table, LISTS[section])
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
            with at(self._places.get(("class", each.name), "")):
                _check_pool(each.pool, pools)
                own = self._lists["class"].get(each.name, self._defaults)
                if (
                    "memory" in own
                    and each.memory
                    and each.max
                    and 0 < each.max.fixed < each.memory.fixed
                ):
                    raise EnforcerError("memory: above max", "lower memory, or raise max")
        adopt = tuple(AdoptRule(**read) for read in self._lists["adopt"].values())
        for rule in adopt:
            with at(self._places["adopt", rule.name]):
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
