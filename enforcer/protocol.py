"""The messages on the daemon's socket: one JSON object a line."""

import json
import os
from typing import Any, NamedTuple

from enforcer.errors import Refused
from enforcer.units import KIB, LONGEST_S

DEFAULT_SOCKET = "/run/enforcer/enforcer.sock"
MOST_REQUEST_BYTES = 32 * KIB
MOST_NAME = 128
MOST_PRIORITY = 1000
DEFAULT_WAIT_S = 3600.0
#: The most of the history that one reply holds.
MOST_ROWS = 5000
#: How a refusal begins that is worth trying again.
TOO_MANY_TASKS = "too many tasks"

Message = dict[str, Any]


class Submission(NamedTuple):
    """Sizes stay text until the daemon, which knows what a percentage is of, reads them."""

    command: list[str]
    env: dict[str, str]
    name: str | None = None
    kind: str | None = None
    pool: str | None = None
    memory: str | None = None
    max: str | None = None
    priority: int | None = None
    backfill: bool = False
    wait_s: float = DEFAULT_WAIT_S
    group: str = ""
    slots: int = 0
    at_once: bool = False
    shared_bytes: int = 0
    tag: str | None = None


def socket_path() -> str:
    return os.environ.get("ENFORCER_SOCKET") or DEFAULT_SOCKET


def encode(message: Message) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


def decode_request(line: bytes) -> Message:
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict) or not isinstance(message.get("op"), str):
        raise Refused("the request is not understood", 'send a JSON object with an "op", on a line')
    return message


def _is_name(value: object) -> bool:
    return isinstance(value, str) and len(value) <= MOST_NAME


def _between(low: float, high: float, *types: type) -> Any:
    return lambda value: type(value) in types and low <= value <= high


_NAME = (_is_name, f"text of at most {MOST_NAME} characters")
_FIELDS: dict[str, tuple[Any, str]] = {
    "command": (
        lambda value: isinstance(value, list) and all(isinstance(word, str) for word in value),
        "a list of texts",
    ),
    "env": (
        lambda value: isinstance(value, dict) and all(isinstance(v, str) for v in value.values()),
        "an object of texts",
    ),
    **dict.fromkeys(("name", "kind", "pool", "memory", "max", "group", "task", "tag"), _NAME),
    **dict.fromkeys(("query", "user", "outcome"), _NAME),
    "since": (_between(0, 1 << 40, int, float), "a time in seconds"),
    "most": (_between(1, 1 << 62, int), "a whole number"),
    "priority": (
        _between(-MOST_PRIORITY, MOST_PRIORITY, int),
        f"a whole number from {-MOST_PRIORITY} to {MOST_PRIORITY}",
    ),
    **dict.fromkeys(("backfill", "at_once"), (lambda v: isinstance(v, bool), "true or false")),
    "shared_bytes": (_between(0, 1 << 50, int), "a number of bytes"),
    "wait_s": (_between(0, LONGEST_S, int, float), "a number of seconds"),
    "slots": (_between(0, 1 << 20, int), "a whole number"),
}


def field(message: Message, key: str) -> Any:
    """A checked field of a request; None if it is absent."""
    value = message.get(key)
    valid, expected = _FIELDS[key]
    if value is not None and not valid(value):
        raise Refused(f"the request's {key} is not valid", f"it must be {expected}")
    return value


def submission(message: Message) -> Submission:
    given = {key: value for key in Submission._fields if (value := field(message, key)) is not None}
    given = {"command": [], "env": {}} | given
    given["command"] = abridged(given["command"])
    return Submission(**given)


def abridged(command: list[str]) -> list[str]:
    """As much of a command line as is worth matching, showing and keeping."""
    kept, left = [], 1024
    for word in command[:64]:
        if left > 0:
            kept.append(word[:left])
            left -= len(word)
    return kept
