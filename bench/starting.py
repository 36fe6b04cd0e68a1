"""How long it takes to start a task, and to know that it has ended."""

import subprocess
import sys
import time
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import median

from bench.contenders import enforcer

ROUNDS, REPEATS, LINES = 3, 7, 200
#: In a process of its own, as a fork costs more the larger its parent is.
CLIENT = """
import sys, time
from enforcer.client import Client
with Client() as client:
    client.connect()
    for _ in range(int(sys.argv[1])):
        print(time.monotonic(), flush=True)
        assert client.wait(client.submit(sys.argv[2:], memory="16M")).status == 0
        print(time.monotonic(), flush=True)
"""


def seconds(action, repeats):
    samples = []
    for _ in range(repeats):
        began = time.monotonic()
        action()
        samples.append(time.monotonic() - began)
    return samples


def command(*words):
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return lambda: subprocess.run(words, check=True, **streams)


def _latency(*words):
    began = time.monotonic()
    return float(subprocess.check_output([*words, "hog", "born"])) - began


def _through(*words):
    """Seconds to the command's first instruction, and to the end of `true`."""
    return [_latency(*words) for _ in range(REPEATS)], seconds(command(*words, "true"), REPEATS)


def _client():
    def times(*words):
        output = subprocess.check_output([sys.executable, "-c", CLIENT, str(REPEATS), *words])
        return [float(word) for word in output.split()]

    starts, ends = times("hog", "born"), times("true")
    return (
        [born - began for began, born in zip(starts[::3], starts[1::3], strict=True)],
        [ended - began for began, ended in zip(ends[::2], ends[1::2], strict=True)],
    )


def _lines(script):
    """Seconds for each line of a file of `true`."""
    Path("/run/jobs").write_text("true\n" * LINES)
    return [], [seconds(command("sh", "-c", script), 1)[0] / LINES]


def starting():
    """In turns. `batch` includes its own start, spread over its lines."""
    yield "WAY TO_START_MS START_WORST_MS TO_END_MS END_WORST_MS"
    ways = {
        "systemd-run --scope": partial(_through, "systemd-run", "--quiet", "--scope"),
        "Python client": _client,
        "batch -j1": partial(_lines, "enforcer batch -j1 /run/jobs"),
        "xargs -P2 systemd-run": partial(_lines, "xargs -P2 -n1 systemd-run -q --scope </run/jobs"),
        "batch -j2": partial(_lines, "enforcer batch -j2 /run/jobs"),
        "python -c pass": lambda: ([], seconds(command(sys.executable, "-c", "pass"), REPEATS)),
        "run": partial(_through, "enforcer", "run", "--"),
        "run --exec": partial(_through, "enforcer", "run", "--exec", "--"),
    }
    with enforcer(crowd=1):
        _warming_up, *rounds = [[way() for way in ways.values()] for _ in range(1 + ROUNDS)]
    for name, results in zip(ways, zip(*rounds, strict=True), strict=True):
        cells = []
        for samples in (list(chain(*each)) for each in zip(*results, strict=True)):
            cells += [round(pick(samples) * 1000) if samples else "-" for pick in (median, max)]
        yield [name, *cells]
