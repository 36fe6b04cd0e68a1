"""Who dies in a mixed set of incidents."""

import os
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

from bench import contenders
from bench.contenders import HOST_WIDE, chosen, label
from bench.reaction import FLOOR_MIB
from bench.runners import PATIENCE_S
from tests.guest.harness import available_mib, oom_kills


class Part(NamedTuple):
    """Sizes are percentages of what the host can spare. The next part comes on once this one
    has run its script, or died."""

    innocent: bool
    reserves: int
    script: str
    takes: int = 0
    count: int = 1


def honest(percent):
    return Part(True, percent + 4, "hog how=huge grow={size} {end}", percent)


def runaway(words):
    return Part(False, 5, f"hog {words} grow=4000 {{end}}")


STREAM = "dd if=/dev/zero of=big bs=1M count=400 status=none && cat big >/dev/null && hog {end}"
INCIDENTS = {
    "runaway": [honest(60), runaway("")],
    "populate": [honest(60), runaway("how=populate")],
    "shared": [honest(60), runaway("how=shared")],
    "leak": [honest(20), honest(10), runaway("how=huge grow=600 rate=200")],
    "recall": [Part(False, 5, "hog how=huge grow={size} {end}", 45), honest(70)],
    "swarm": [honest(50), Part(False, 1, "hog grow={size} {end}", 4, count=20)],
    "loan": [Part(True, 10, "hog how=huge grow={size} {end}", 60)],
    "stream": [honest(85), Part(True, 4, STREAM)],
}


def play(tasks, parts, spare_mib, quiet):
    """Returns how many innocent tasks died, and whether the incident had to be cut short."""
    cast, hung = [], False
    for part in parts:
        on = {}
        for _ in range(part.count):
            mark = f"on{len(cast)}"
            size, end = spare_mib * part.takes // 100, f"mark={mark} await=done"
            command = ["sh", "-c", part.script.format(size=size, end=end)]
            memory = f"{spare_mib * part.reserves // 100}M"
            on[mark] = tasks.start(command, memory, stderr=quiet)
            cast.append((part.innocent, on[mark]))
        deadline = time.monotonic() + PATIENCE_S
        while not hung and any(
            not os.path.exists(mark) and tasks.status(task) is None for mark, task in on.items()
        ):
            hung = time.monotonic() > deadline
            time.sleep(0.1)
    time.sleep(1.2)  # for a poller's second thoughts
    Path("done").touch()
    statuses = [(innocent, tasks.wait(task, 2)) for innocent, task in cast]
    return sum(innocent and bool(status) for innocent, status in statuses), hung


def incidents(names=""):
    yield "CONTENDER INNOCENTS_KILLED KERNEL_KILLS HUNG IN"
    entries = [(each, floor) for each in HOST_WIDE for floor in (None, FLOOR_MIB)]
    for contender, floor in [*entries, (contenders.memory_max, None)]:
        if not chosen([contender], names):
            continue
        before, spare_mib, results = oom_kills(), available_mib() - FLOOR_MIB - 50, {}
        with contender(floor) as tasks, open(os.devnull, "w") as quiet:
            for name, parts in INCIDENTS.items():
                with tempfile.TemporaryDirectory(dir="/run/disk") as folder, chdir(folder):
                    results[name] = play(tasks, parts, spare_mib, quiet)
        killed, hung = map(sum, zip(*results.values(), strict=True))
        where = ",".join(name for name, result in results.items() if any(result))
        yield [label(contender, floor), killed, oom_kills() - before, hung, where or "-"]
