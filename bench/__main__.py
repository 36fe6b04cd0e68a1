"""Runs the benchmarks, in a guest: `make bench [ONLY="breach growth replay=TRACE"]`."""

import os
import sys

from bench import overhead, ray_incidents, reaction, replay
from enforcer.cli.table import table

DEFAULT = [reaction.breach, reaction.victims, overhead.growth, overhead.footprint]
DEFAULT.append(overhead.execs)
ON_REQUEST = [replay.replay, ray_incidents.ray_incidents]
MEASURES = {measure.__name__: measure for measure in DEFAULT + ON_REQUEST}

if not os.environ.get("ENFORCER_GUEST"):
    sys.exit("The benchmarks exhaust memory: run them with `make bench`.")
print("Linux", os.uname().release)
for wanted in sys.argv[1:] or [measure.__name__ for measure in DEFAULT]:
    name, *arguments = wanted.split("=", 1)
    header, *rows = MEASURES[name](*arguments)
    lines = table(header, [[str(cell) for cell in row] for row in rows], 1)
    print(f"\n{name}", *lines, sep="\n", flush=True)
