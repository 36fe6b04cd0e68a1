"""Questions about the history. Each opens the file for itself, read-only."""

import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from math import sqrt
from pathlib import Path
from typing import Any, NamedTuple

from enforcer.errors import EnforcerError
from enforcer.history.store import storable
from enforcer.protocol import Message
from enforcer.units import KIB, MIB

MOST_CLASSES, MOST_INCIDENTS = 200, 1000


class Filter(NamedTuple):
    user: str | None = None
    kind: str | None = None
    outcome: str | None = None
    since: float | None = None
    task: str | None = None
    #: How many, at most.
    most: int | None = None
    #: Set for a caller who may see only their own.
    uid: int | None = None


_CONDITIONS = {
    "user": ":user IN (user, CAST(uid AS TEXT))",
    "kind": "class = :kind",
    "outcome": "outcome = :outcome",
    "since": "ended_at >= :since",
    "task": ":task IN (id, name)",
    "uid": "uid = :uid",
}


def _select(path: str, wanted: Filter, query: str) -> Iterator[sqlite3.Row]:
    given = {k: storable(v) if isinstance(v, str) else v for k, v in wanted._asdict().items()}
    where = " AND ".join(test for key, test in _CONDITIONS.items() if given[key] is not None)
    uri = Path(path).absolute().as_uri() + "?mode=ro"
    try:
        with closing(sqlite3.connect(uri, uri=True)) as connection:
            connection.row_factory = sqlite3.Row
            given["most"] = min(wanted.most or 1 << 62, 1 << 62)
            yield from connection.execute(query.format(where=where or "1"), given)
    except sqlite3.Error as error:
        raise EnforcerError(
            f"cannot read {path}: {error}", "run this where the daemon has run"
        ) from None


def latest(path: str, wanted: Filter) -> list[Message]:
    query = "SELECT * FROM attempts NOT INDEXED WHERE {where} ORDER BY number DESC LIMIT :most"
    return [dict(row) for row in _select(path, wanted, query)][::-1]


def receipts(path: str, wanted: Filter) -> list[Message]:
    query = """SELECT receipt, usage FROM details WHERE number = (
        SELECT number FROM attempts NOT INDEXED WHERE {where} ORDER BY number DESC LIMIT 1)"""
    return [
        json.loads(receipt) | {"timeline": [(at, kib * KIB) for at, kib in json.loads(usage)]}
        for receipt, usage in _select(path, wanted, query)
    ]


def trace(path: str, wanted: Filter) -> Iterator[Message]:
    """The attempts that ran to their end, in the order in which they started."""
    query = """SELECT * FROM details JOIN (
                   SELECT * FROM attempts WHERE outcome = 'finished' AND {where}
                   ORDER BY number DESC LIMIT :most) USING (number)
               ORDER BY ended_at - duration_s"""
    for row in _select(path, wanted, query):
        usage = [[second, held / KIB] for second, held in json.loads(row["usage"])]
        peak, declared = row["peak_bytes"] / MIB, row["declared_bytes"]
        # The true peak fell between two readings: most likely after the highest of them.
        if highest := max(usage, key=lambda step: step[1], default=None):
            highest[1] = peak
        yield {
            "class": f"{row['user']}/{row['class']}",
            "reserved_mib": declared and declared / MIB,
            "duration_s": row["duration_s"],
            "usage": usage or [[0, peak]],
        }


def _with_suggestion(row: sqlite3.Row) -> Message:
    """Enough for all but the rarest of the class's clean runs, in steps of 16 MiB."""
    summary = dict(row)
    mean, square = summary.pop("clean_mean"), summary.pop("clean_square")
    summary["suggested_bytes"] = None
    if summary["clean"] >= 3:
        enough = min(mean + 2 * sqrt(max(0, square - mean * mean)), summary["max_peak_bytes"])
        summary["suggested_bytes"] = (int(enough * 1.1) // (16 * MIB) + 1) * 16 * MIB
    return summary


def report(path: str, wanted: Filter) -> list[Message]:
    """Of the attempts that ran."""
    classes = """
        SELECT uid, user, class, count(*) AS attempts, count(sustained_bytes) AS clean,
               avg(reserved_bytes) AS mean_reserved_bytes, avg(peak_bytes) AS mean_peak_bytes,
               max(peak_bytes) AS max_peak_bytes,
               total(reserved_bytes * duration_s) AS reserved_byte_s,
               total(peak_bytes * duration_s) AS peak_byte_s,
               avg(peak_bytes) FILTER (WHERE sustained_bytes NOT NULL) AS clean_mean,
               avg(1.0 * peak_bytes * peak_bytes) FILTER (WHERE sustained_bytes NOT NULL)
                   AS clean_square
        FROM attempts INDEXED BY by_class WHERE peak_bytes AND {where} GROUP BY uid, class
        ORDER BY reserved_byte_s DESC"""
    troubled = """FROM attempts INDEXED BY troubled
                  WHERE (outcome != 'finished' OR would_be IS NOT NULL OR oom_kills)
                    AND outcome NOT IN ('cancelled', 'abandoned', 'timeout') AND {where}"""
    counts = """count(would_be) AS would_be, count(*) FILTER (WHERE oom_kills) AS kernel,
                count(would_be) FILTER (WHERE oom_kills) AS both,
                count(*) FILTER (WHERE outcome NOT IN ('finished', 'kernel')) AS enforced"""
    by_hour = f"SELECT CAST(ended_at / 3600 AS INTEGER) AS hour, {counts} {troubled} GROUP BY 1"
    incidents = f"SELECT * {troubled} ORDER BY ended_at DESC LIMIT {MOST_INCIDENTS}"
    summaries = [_with_suggestion(row) for row in _select(path, wanted, classes)]
    hours = [dict(row) for row in _select(path, wanted, by_hour)]
    kinds = ("would_be", "kernel", "both", "enforced")
    return [
        {
            "since": wanted.since,
            "attempts": sum(each["attempts"] for each in summaries),
            "reserved_byte_s": sum(each["reserved_byte_s"] for each in summaries),
            "peak_byte_s": sum(each["peak_byte_s"] for each in summaries),
            "kills": {kind: sum(hour[kind] for hour in hours) for kind in kinds},
            "kills_by_hour": hours,
            "incidents": [dict(row) for row in _select(path, wanted, incidents)],
            "classes": summaries[:MOST_CLASSES],
        }
    ]


QUERIES: dict[str, Callable[[str, Filter], Any]] = {
    each.__name__: each for each in (latest, receipts, trace, report)
}
