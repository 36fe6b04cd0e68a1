"""Runs the benchmarks, in a guest: `make bench [ONLY="breach=enforcer,earlyoom growth"]`."""

import json
import os
import resource
import sys
from pathlib import Path

from bench import incidents, overhead, ray_incidents, reaction, replay, scale, starting
from enforcer.kernel import libc, process

DEFAULT = [
    *(starting.starting, scale.footprint, scale.quiet),
    *(overhead.growth, overhead.together, overhead.execs, overhead.workloads),
    *(incidents.incidents, reaction.margin, reaction.breach),
]
ON_REQUEST = [replay.replay, ray_incidents.ray_incidents]
MEASURES = {measure.__name__: measure for measure in DEFAULT + ON_REQUEST}

if not os.environ.get("ENFORCER_GUEST"):
    sys.exit("The benchmarks exhaust memory: run them with `make bench`.")
resource.setrlimit(resource.RLIMIT_NOFILE, (8192, 8192))
# Some peers let the host thrash, and the deadlines here must hold even then.
assert libc.lock_memory()
process.set_oom_score_adj(os.getpid(), -1000)
print("Linux", os.uname().release)
for wanted in sys.argv[1:] or [measure.__name__ for measure in DEFAULT]:
    name, *arguments = wanted.split("=", 1)
    rows, results = MEASURES[name](*arguments), []
    first, *rest = header = next(rows).split()
    print(f"\n{name}\n{first:<24}", *rest, flush=True)
    for row in rows:
        results.append(dict(zip(header, row, strict=True)))
        cells = (f"{cell:>{len(title)}}" for cell, title in zip(row[1:], rest, strict=True))
        print(f"{row[0]:<24}", *cells, flush=True)
    Path(f"/run/out/{name}.json").write_text(json.dumps(results))
