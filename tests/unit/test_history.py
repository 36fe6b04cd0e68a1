import os
import signal
import sqlite3
import time
from itertools import count
from pathlib import Path

import pytest

from enforcer.daemon import records, views
from enforcer.daemon.handle import TIMELINE_POINTS, Handle, Timeline
from enforcer.errors import EnforcerError
from enforcer.history.store import Attempt, History
from enforcer.policy.causes import Cause
from enforcer.policy.model import Request, Task
from enforcer.units import MIB

STORED = Path(__file__).parent / "stored"
DAY = 86400


def attempt(number, at=0):
    task = Task(str(number), Request("n\udcff", 7, "kind"), 1, started_at=2, peak=number)
    return Attempt(views.receipt(Handle(task, "ann", ["a"], at), 5), None, 9, [(0.5, MIB)])


def kept(path):
    with sqlite3.connect(path) as db:
        assert db.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        ids = [int(row[0]) for row in db.execute("SELECT id FROM attempts ORDER BY number")]
        assert db.execute("SELECT count(*) FROM details").fetchone() == (len(ids),)
    return ids


def test_an_attempt_is_stored_once_and_teaches_its_class(tmp_path):
    History(f"{tmp_path}/h").add([attempt(1), attempt(2), attempt(1)], DAY, 10)
    lessons = History(f"{tmp_path}/h").lessons()
    assert lessons == [(7, "kind", 1, 9, 3.0, None), (7, "kind", 2, 9, 3.0, None)]


def test_retention_is_bounded_by_count_and_by_age_but_not_by_a_clock_jump(tmp_path):
    history = History(path := f"{tmp_path}/h")
    history.add([attempt(n) for n in range(1500)], DAY, 1200)
    assert kept(path) == [*range(300, 1500)]
    history.add([attempt(1500, at=900 * DAY)], DAY, 5000)
    assert len(kept(path)) == 1201
    history.add([attempt(n, at=900 * DAY) for n in range(1501, 2500)], DAY, 5000)
    assert kept(path) == [*range(1500, 2500)]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_crash_in_the_middle_of_a_write_loses_only_that_write(tmp_path):
    path = f"{tmp_path}/h"
    History(path).add([], DAY, 10)
    for round_ in range(8):
        ready, tell = os.pipe()
        if not (pid := os.fork()):
            try:
                history = History(path)
                for batch in count(round_ * 10**6, 50):
                    history.add([attempt(batch + n) for n in range(50)], DAY, 10**6)
                    os.write(tell, b"!")
            finally:
                os._exit(1)
        os.close(tell)
        assert os.read(ready, 1)
        time.sleep(0.003 * round_)
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        os.close(ready)
        assert round_ * 10**6 in kept(path)
        assert len(kept(path)) % 50 == 0


def test_a_later_releases_file_is_left_alone(tmp_path):
    with sqlite3.connect(path := tmp_path / "h") as db:
        db.execute("PRAGMA user_version=99")
    before = path.read_bytes()
    with pytest.raises(EnforcerError, match="later release"):
        History(str(path)).add([attempt(1)], DAY, 10)
    assert path.read_bytes() == before


def test_history_version_1_opens(tmp_path):
    with sqlite3.connect(path := tmp_path / "h") as db:
        db.executescript((STORED / "history-1.sql").read_text())
    history = History(str(path))
    history.add([attempt(2)], DAY, 10)
    assert [lesson[2] for lesson in history.lessons()] == [1, 2]


def test_task_record_version_1_opens():
    handle = records.decode("id", (STORED / "record-1.json").read_bytes())
    task = handle.task
    assert (task.reserved, task.request.priority, task.verdict.cause) == (MIB, 3, Cause.POOL)
    assert (handle.leader_pid, handle.command) == (10, ["a"])
    again = records.decode("id", records.encode(handle))
    assert (again.task.request, again.task.verdict) == (task.request, task.verdict)


def test_a_timeline_stays_small_and_keeps_its_peak():
    timeline = Timeline()
    for second in range(100_000):
        timeline.add(second, 999 if second == 777 else second % 7)
    assert TIMELINE_POINTS / 4 < len(timeline.points()) <= TIMELINE_POINTS
    assert max(held for _, held in timeline.points()) == 999
