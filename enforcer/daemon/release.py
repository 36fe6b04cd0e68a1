"""Lets go of everything, for uninstalling. Tasks run on, unprotected."""

import time

from enforcer.daemon import pools, site, tree
from enforcer.daemon.in_place import tasks_of
from enforcer.kernel.cgroup import Cgroup, unless_gone


def release(configured: str | None) -> int:
    """Returns how many tasks were still running."""
    base = Cgroup(site.base_path(configured, create=False))
    if not base.has(tree.ROOT):
        return 0
    root = base.child(tree.ROOT)
    names = [each.name for each in root.children() if each.name.startswith(tree.POOL_PREFIX)]
    claimed = [pools.claim(root, name.removeprefix(tree.POOL_PREFIX)) for name in names]
    root.child(tree.GUARD).write("cgroup.kill", 1)
    running = 0
    # Under systemd, leave the tasks' unit too: stopping it must not kill them.
    outside = tree.outside_of(Cgroup(site.mount()) if base.name == site.TASKS_UNIT else base)
    deadline = time.monotonic() + 60
    for pool in claimed:
        pool.write("memory.max", "max")
        tree.let_go(pool)
        for task in tasks_of(pool):
            running += task.populated()
            tree.let_go(task)
            tree.mark(task, borrower=False)
            while task.ours and (pids := task.pids()) and time.monotonic() < deadline:
                for pid in pids:
                    with unless_gone():
                        outside.write("cgroup.procs", pid)
            task.remove()
    while root.populated() and time.monotonic() < deadline:
        time.sleep(0.02)
    root.remove()
    return running
