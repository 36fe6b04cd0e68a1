"""One `key=value` line per event. A blocked reader costs lines, never time."""

import json
import os
import queue
import re
import threading
import time
from collections import Counter
from contextlib import suppress

#: Everything that the daemon counts; `inspect --json` shows it.
counters: Counter[str] = Counter()

_lines: queue.Queue[str] = queue.Queue(maxsize=1024)


def _value(value: object) -> str:
    text = str(value)
    return text if re.fullmatch(r"[\w./:@%+-]+", text, re.ASCII) else json.dumps(text)


def say(line: str) -> None:
    try:
        _lines.put_nowait(line)
    except queue.Full:
        counters["log_lines_dropped"] += 1


def event(what: str, /, **fields: object) -> None:
    say(" ".join([what, *(f"{key}={_value(value)}" for key, value in fields.items())]))


def counted(counter: str, what: str, /, **fields: object) -> None:
    counters[counter] += 1
    event(what, **fields)


def repair(what: str, /, **fields: object) -> None:
    counted("repairs", "repair", what=what, **fields)


def start() -> None:
    threading.Thread(target=_write, name="log", daemon=True).start()


def flush(patience_s: float = 1.0) -> None:
    deadline = time.monotonic() + patience_s
    while _lines.unfinished_tasks and time.monotonic() < deadline:
        time.sleep(0.01)


def _write() -> None:
    while True:
        line = _lines.get()
        with suppress(OSError):
            os.write(2, line.encode(errors="backslashreplace") + b"\n")
        _lines.task_done()
