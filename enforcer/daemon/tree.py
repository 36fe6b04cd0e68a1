"""The names and switches in our cgroup tree that the daemon, its guard and `release` share."""

from functools import cache

from enforcer.kernel import files, process
from enforcer.kernel.cgroup import Cgroup, unless_gone

ROOT = "enforcer"
POOL_PREFIX = "pool-"
GUARD = "guard"
#: Where a container's own processes go: a cgroup cannot have both members and limited children.
OUTSIDE = "enforcer-outside"


def enable_controllers(parent: Cgroup) -> None:
    offered = parent.read("cgroup.controllers").split()
    parent.write("cgroup.subtree_control", "+memory +pids" if b"pids" in offered else "+memory")


@cache
def _most_processes() -> int:
    return min(int(files.read(f"/proc/sys/kernel/{name}")) for name in ("pid_max", "threads-max"))


def limit_processes(cgroup: Cgroup, share: float) -> None:
    """A task leaves its login session, whose limit is all that stops a fork bomb."""
    if cgroup.has("pids.max"):
        cgroup.write("pids.max", int(_most_processes() * share))


def mark(task: Cgroup, borrower: bool) -> None:
    """Makes the kernel's OOM killer, should it ever run, take a borrower."""
    marked: set[int] = set()
    # Look twice: a child forked meanwhile has inherited the old value.
    for _ in range(2):
        for pid in set(task.pids()) - marked:
            process.set_oom_score_adj(pid, 1000 if borrower else 0)
            marked.add(pid)


def unthrottle(cgroup: Cgroup) -> None:
    """Raising memory.high does not wake a task that sleeps under it, but the freezer does."""
    cgroup.freeze(True)
    cgroup.freeze(False)


def let_go(cgroup: Cgroup) -> None:
    """Leaves a task or a pool neither frozen nor crawling."""
    with unless_gone():
        high = cgroup.limit("memory.high")
        throttled = high is not None and int(cgroup.read("memory.current")) > high
        cgroup.lift()
        if throttled or int(cgroup.read("cgroup.freeze")):
            unthrottle(cgroup)


def outside_of(base: Cgroup) -> Cgroup:
    """Where a process goes to be out of our tree, which hangs from `base`."""
    # Only the true root cgroup, which has no cgroup.type, may hold processes beside children.
    return base.child(OUTSIDE) if base.has("cgroup.type") else base


def beside(task: Cgroup) -> Cgroup:
    return outside_of(Cgroup(task.path.rsplit("/", 3)[0]))
