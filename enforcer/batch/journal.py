"""A batch's folder: the job log, and a log for each attempt."""

import fcntl
import json
import os
import re
import time
from pathlib import Path

from enforcer.batch.lines import Line
from enforcer.client.task import Task
from enforcer.errors import EnforcerError
from enforcer.units import printable

VERSION = 1
JOB_LOG = "jobs.jsonl"


class Journal:
    """Nothing here is ever overwritten: each run of a batch adds to the folder."""

    def __init__(self, folder: Path, resume: bool) -> None:
        self.folder = folder
        #: The commands that have succeeded, each with its repeat.
        self.done: set[tuple[str, int]] = set()
        folder.mkdir(parents=True, exist_ok=True)
        self._fd = os.open(folder / JOB_LOG, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
        try:
            fcntl.lockf(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise EnforcerError(
                f"another batch is using {printable(str(folder))}", "give this one other --logs"
            ) from None
        self._read()
        if not resume:
            self.done.clear()
        self._attempts: dict[int, int] = {}
        for name in os.listdir(folder):
            if found := re.fullmatch(r"([0-9]+)\.([0-9]+)\.(out|err)", name):
                number, attempt = int(found[1]), int(found[2])
                self._attempts[number] = max(attempt, self._attempts.get(number, 0))
        self._append({"version": VERSION, "resumed": resume, "at": round(time.time(), 3)})

    def _read(self) -> None:
        text = "\n"
        with open(self._fd, encoding="utf-8-sig", errors="replace", closefd=False) as file:
            for number, text in enumerate(file, 1):
                try:
                    self._take(json.loads(text))
                except json.JSONDecodeError:
                    continue  # Torn by a crash: that job runs again.
                except (KeyError, TypeError, ValueError, RecursionError):
                    raise EnforcerError(
                        printable(f"{self.folder / JOB_LOG}: line {number} is not one of ours"),
                        "upgrade enforcer, or give this batch other --logs",
                    ) from None
        if not text.endswith("\n"):
            os.write(self._fd, b"\n")

    def _take(self, entry: dict[str, object]) -> None:
        if "version" in entry:
            if entry["version"] != VERSION:
                raise KeyError("version")
            if not entry["resumed"]:
                self.done.clear()
        elif entry["status"] == 0:
            self.done.add((str(entry["command"]), int(str(entry["repeat"]))))

    def new_logs(self, line: Line) -> str:
        """The path, less `.out` or `.err`, for a line's next attempt."""
        attempt = self._attempts[line.number] = self._attempts.get(line.number, 0) + 1
        return str(self.folder / f"{line.number}.{attempt}")

    def record(self, line: Line, logs: str, task: Task) -> None:
        kept = ("id", "outcome", "waited_s", "duration_s", "requested_bytes", "peak_bytes")
        entry = {"line": line.number, "command": line.command, "repeat": line.repeat}
        entry |= {"status": task.status, "logs": os.path.basename(logs)}
        self._append(entry | {key: (task.receipt or {}).get(key) for key in kept})

    def _append(self, entry: dict[str, object]) -> None:
        data = json.dumps(entry).encode() + b"\n"
        while data:
            data = data[os.write(self._fd, data) :]
