"""The processes of a task, for `enforcer inspect TASK`."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

from enforcer.protocol import Message

MOST_PROCESSES = 500


def process_tree(cgroup: str) -> list[Message]:
    """Depth first. A user sees only the task's top cgroup, which cannot be listed."""
    found: dict[int, Message] = {}
    for folder in {cgroup, *(top for top, _, _ in os.walk(cgroup))}:
        with suppress(OSError):
            for pid in Path(folder, "cgroup.procs").read_text().split()[:MOST_PROCESSES]:
                with suppress(psutil.Error, ValueError):
                    each = psutil.Process(int(pid))
                    facts = {"pid": each.pid, "parent": each.ppid(), "name": each.name()}
                    found[each.pid] = facts | {"rss_bytes": each.memory_info().rss}
    tree = []
    pending = [each | {"depth": 0} for each in found.values() if each["parent"] not in found][::-1]
    while pending:
        tree.append(top := pending.pop())
        below = [each for each in found.values() if each["parent"] == top["pid"]]
        pending += [each | {"depth": top["depth"] + 1} for each in reversed(below)]
    return tree
