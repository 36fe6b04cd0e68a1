"""Reads a trace: one JSON object a line."""

import gzip
import json
import zlib
from array import array
from typing import NamedTuple

from enforcer.errors import EnforcerError
from enforcer.units import LONGEST_S, MIB, printable

MOST_LINE_CHARS = 16 * MIB
MOST_TASKS = 1_000_000
MOST_STEPS = 100_000_000
_MOST_MIB = 1 << 32
_FORMAT = (
    'write each task like {"class": "a", "reserved_mib": 512, "duration_s": 60,'
    ' "usage": [[0, 100], [30, 400]]}'
)


class Job(NamedTuple):
    kind: str
    #: None where the task declared nothing.
    declared: int | None
    duration_s: float
    #: A step function: from each second on, so many bytes.
    seconds: "array[float]"
    usage: "array[int]"


def _number(value: object, what: str, most: float) -> float:
    if type(value) in (int, float) and isinstance(value, int | float) and 0 <= value <= most:
        return value
    raise ValueError(f"{what} must be a number from 0 to {most}")


def _job(line: str) -> Job:
    if len(line) > MOST_LINE_CHARS:
        raise ValueError(f"longer than {MOST_LINE_CHARS // MIB} MiB")
    given = json.loads(line)
    if not isinstance(given, dict):
        raise ValueError("not a JSON object")
    fields = {key.strip().lower(): value for key, value in given.items()}
    if missing := {"class", "reserved_mib", "duration_s", "usage"} - fields.keys():
        raise ValueError(f"no {', '.join(sorted(missing))}")
    if not isinstance(fields["class"], str):
        raise ValueError("class must be text")
    steps, declared = fields["usage"], fields["reserved_mib"]
    if not isinstance(steps, list) or any(type(s) is not list or len(s) != 2 for s in steps):
        raise ValueError("usage must be a list of [second, MiB]")
    duration_s = _number(fields["duration_s"], "duration_s", LONGEST_S)
    seconds = array("d", [_number(step[0], "a second in usage", LONGEST_S) for step in steps])
    if list(seconds) != sorted(seconds):
        raise ValueError("the seconds in usage must not go back")
    usage = array(
        "q", [int(_number(step[1], "a size in usage", _MOST_MIB) * MIB) for step in steps]
    )
    if declared is not None:
        declared = int(_number(declared, "reserved_mib", _MOST_MIB) * MIB)
    return Job(fields["class"], declared, duration_s, seconds, usage)


def read(path: str) -> list[Job]:
    jobs: list[Job] = []
    number = steps = 0
    try:
        opener = gzip.open if path.lower().endswith(".gz") else open
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            while line := file.readline(MOST_LINE_CHARS + 1):
                number += 1
                if line.strip():
                    jobs.append(_job(line))
                    steps += len(jobs[-1].usage)
                if number > MOST_TASKS or steps > MOST_STEPS:
                    raise ValueError(f"more than {MOST_TASKS:,} lines or {MOST_STEPS:,} steps")
    except (ValueError, RecursionError) as error:
        why, fix = str(error), _FORMAT
        if isinstance(error, json.JSONDecodeError):
            why = f"not JSON ({error.msg}, column {error.colno})"
            fix += "; save it as UTF-8, and name a gzipped trace *.gz"
        raise EnforcerError(printable(f"{path}: line {number}: {why}"), fix) from None
    except (OSError, EOFError, zlib.error) as error:
        why = getattr(error, "strerror", None) or str(error)
        raise EnforcerError(printable(f"{path}: {why}"), "check the path and the file") from None
    if not jobs:
        raise EnforcerError(printable(f"{path}: no tasks"), _FORMAT)
    return jobs
