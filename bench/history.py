"""Times `history` and `report` on a million attempts. It runs on the host.

python -m bench.history
"""

import random
import sqlite3
import subprocess
import sys
import tempfile
import time

from enforcer.history.store import History

ATTEMPTS = 1_000_000
COMMANDS = ("history", "history --class absent", "history --user u7 --outcome pool", "report")


def rows():
    chance, now = random.Random(1), time.time()
    for number in range(ATTEMPTS):
        uid, kind, peak = chance.randrange(20), chance.randrange(50), chance.randrange(1 << 32)
        outcome = "pool" if chance.random() < 0.02 else "finished"
        ended_at = now - (ATTEMPTS - number) / 2
        who = (f"{number:012}", "task", uid, f"u{uid}", f"tool {kind}")
        yield (*who, outcome, ended_at, 60, None, 1 << 32, peak, peak, None, 0)


with tempfile.TemporaryDirectory() as folder:
    History(f"{folder}/history.db").add([], 1, 1)
    with sqlite3.connect(f"{folder}/history.db") as db:
        db.executemany(f"INSERT INTO attempts VALUES (NULL{',?' * 14})", rows())
    with open(f"{folder}/limits.toml", "w") as limits:
        limits.write(f'[history]\npath = "{folder}/history.db"')
    for command in COMMANDS:
        began = time.monotonic()
        words = [sys.executable, "-m", "enforcer", *command.split(), "--config", limits.name]
        subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
        print(f"{command}: {time.monotonic() - began:.2f} s")
