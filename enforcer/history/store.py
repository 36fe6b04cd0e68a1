"""Writes the history, and keeps it bounded."""

import json
import os
import sqlite3
from collections.abc import Sequence
from typing import NamedTuple

from enforcer.errors import EnforcerError
from enforcer.policy.sizing import SAMPLES
from enforcer.protocol import Message
from enforcer.units import KIB

#: Each script takes the schema from the version before it to its own. Only ever append.
MIGRATIONS = (
    """
    CREATE TABLE attempts (
        number INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        name TEXT NOT NULL,
        uid INTEGER NOT NULL,
        user TEXT NOT NULL,
        class TEXT NOT NULL,
        outcome TEXT NOT NULL,
        ended_at REAL NOT NULL,
        duration_s REAL NOT NULL,
        declared_bytes INTEGER,
        reserved_bytes INTEGER NOT NULL,
        peak_bytes INTEGER NOT NULL,
        sustained_bytes INTEGER,  -- only where the class learned from the attempt
        would_be TEXT,  -- the cause of a kill that observe mode held back
        oom_kills INTEGER NOT NULL
    );
    CREATE INDEX by_class ON attempts (
        uid, class, ended_at, user, reserved_bytes, peak_bytes, duration_s, sustained_bytes);
    CREATE INDEX troubled ON attempts (ended_at, outcome, would_be, oom_kills, uid)
        WHERE outcome != 'finished' OR would_be IS NOT NULL OR oom_kills;
    CREATE TABLE details (
        number INTEGER PRIMARY KEY REFERENCES attempts ON DELETE CASCADE,
        receipt TEXT NOT NULL,
        usage TEXT NOT NULL  -- [[second, KiB], ...]
    );
    """,
)
#: How far back a starting daemon learns from.
LESSONS = 5000
#: The most that one write removes, so that no write is long.
MOST_EXPIRED = 1000


class Attempt(NamedTuple):
    receipt: Message
    declared: int | None
    sustained: int | None
    usage: list[tuple[float, int]]


def storable(text: str) -> str:
    """A name that was not UTF-8 holds lone surrogates, which SQLite would refuse."""
    return text.encode(errors="backslashreplace").decode()


class History:
    """Opens the file on first use, and again after an error. One thread at a time."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None

    def _open(self) -> sqlite3.Connection:
        if self._connection is None:
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            # It holds every user's command lines.
            os.close(os.open(self._path, os.O_CREAT | os.O_RDONLY, 0o600))
            connection = sqlite3.connect(self._path, check_same_thread=False)
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > len(MIGRATIONS):
                raise EnforcerError(
                    f"{self._path} was written by a later release, and is left as it is",
                    "upgrade enforcer, or set another path under [history]",
                )
            for pragma in ("journal_mode=WAL", "synchronous=NORMAL", "foreign_keys=ON"):
                connection.execute(f"PRAGMA {pragma}")
            connection.execute("PRAGMA cache_size=-256")
            for reached, script in enumerate(MIGRATIONS[version:], version + 1):
                connection.executescript(f"BEGIN; {script} PRAGMA user_version={reached}; COMMIT")
            self._connection = connection
        return self._connection

    def add(self, attempts: Sequence[Attempt], keep_s: float, keep_attempts: int) -> None:
        connection = self._open()
        try:
            with connection:
                for attempt in attempts:
                    self._insert(connection, attempt)
                self._expire(connection, keep_s, keep_attempts, MOST_EXPIRED + len(attempts))
        except sqlite3.Error:
            self._connection = None
            connection.close()
            raise

    @staticmethod
    def _insert(connection: sqlite3.Connection, attempt: Attempt) -> None:
        r = attempt.receipt
        ended_at = r["submitted_at"] + r["waited_s"] + r["duration_s"]
        who = (r["id"], storable(r["name"]), r["uid"], storable(r["user"]), storable(r["class"]))
        sizes = (attempt.declared, r["requested_bytes"], r["peak_bytes"], attempt.sustained)
        would_be = r["would_be"] and r["would_be"]["cause"]
        cursor = connection.execute(
            "INSERT OR IGNORE INTO attempts VALUES (NULL,?,?,?,?,?,?,?,?,?,?,?,?,?,?)",
            (*who, r["outcome"], ended_at, r["duration_s"], *sizes, would_be, r["oom_kills"]),
        )
        if cursor.rowcount:
            usage = [(second, held // KIB) for second, held in attempt.usage]
            texts = (json.dumps(each, separators=(",", ":")) for each in (r, usage))
            connection.execute("INSERT INTO details VALUES (?,?,?)", (cursor.lastrowid, *texts))

    @staticmethod
    def _expire(connection: sqlite3.Connection, keep_s: float, keep: int, most: int) -> None:
        """Age counts from the 20th latest attempt, so that a brief clock error removes nothing."""
        connection.execute(
            """
            DELETE FROM attempts
            WHERE number < (SELECT min(number) FROM attempts) + :most
              AND (number <= (SELECT max(number) FROM attempts) - :keep
                   OR ended_at < (SELECT min(ended_at) - :keep_s FROM
                                  (SELECT ended_at FROM attempts ORDER BY number DESC LIMIT 20)))
            """,
            {"most": most, "keep": keep, "keep_s": keep_s},
        )

    def lessons(self) -> list[tuple[int, str, int, int, float, int | None]]:
        """Recent attempts, oldest first: user, class, and the fields of a sample."""
        rows = self._open().execute(
            """
            SELECT uid, class, peak_bytes, sustained_bytes, duration_s, declared_bytes FROM (
                SELECT *, row_number() OVER (PARTITION BY uid, class ORDER BY number DESC) AS age
                FROM attempts NOT INDEXED
                WHERE number > (SELECT max(number) FROM attempts) - 10 * :most
                  AND sustained_bytes IS NOT NULL)
            WHERE age <= :samples ORDER BY number DESC LIMIT :most
            """,
            {"most": LESSONS, "samples": SAMPLES},
        )
        return rows.fetchall()[::-1]
