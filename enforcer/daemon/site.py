"""Finds the place for our cgroup tree, and reads the memory of whatever encloses it."""

import errno
import os

from enforcer.daemon import tree
from enforcer.errors import EnforcerError
from enforcer.kernel import cgroup, meminfo
from enforcer.kernel.cgroup import Cgroup, unless_gone
from enforcer.policy.host import Host
from enforcer.policy.model import HostReading

TASKS_UNIT = "enforcer-tasks.service"


def mount() -> str:
    top = cgroup.mount_point()
    if top is None or b"memory" not in Cgroup(top).read("cgroup.controllers").split():
        raise EnforcerError(
            "the cgroup v2 memory controller is not available",
            "boot with systemd.unified_cgroup_hierarchy=1 cgroup_no_v1=memory cgroup_enable=memory;"
            " in a container, have the controller delegated to it",
        )
    return top


def _upwards(path: str, top: str) -> list[Cgroup]:
    found = [Cgroup(path)]
    while len(found[-1].path) > len(top):
        found.append(Cgroup(os.path.dirname(found[-1].path)))
    return found


def _delegated_unit(create: bool) -> str:
    """Under systemd, tasks live in a unit of their own, so that restarting ours kills none."""
    import subprocess

    def run(*command: str) -> str:
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()

    show = ("systemctl", "show", "--value", "--property=ControlGroup", TASKS_UNIT)
    if not run(*show) and create:
        run("systemctl", "start", TASKS_UNIT)
        if not run(*show):
            options = ("Delegate=yes", "OOMPolicy=continue", "TasksMax=infinity")
            unit = (f"--unit={TASKS_UNIT}", "--collect", *(f"--property={o}" for o in options))
            run("systemd-run", *unit, "sleep", "infinity")
    return run(*show)


def base_path(configured: str | None, create: bool = True) -> str:
    """The cgroup that our tree hangs from."""
    top = mount()
    if configured:
        return os.path.normpath(top + configured.removeprefix(top))
    if os.path.isdir("/run/systemd/system"):
        unit = _delegated_unit(create)
        if not unit and create:
            raise EnforcerError(
                f"systemd did not start {TASKS_UNIT}", f"see: systemctl status {TASKS_UNIT}"
            )
        return top + unit
    own = os.path.normpath(top + cgroup.path_of(os.getpid()))
    ours = _upwards(own if own.startswith(top) and os.path.isdir(own) else top, top)
    return next((each.path for each in ours if each.limit("memory.max") is not None), top)


def _enable_memory(parent: Cgroup) -> None:
    for last_try in [False] * 20 + [True]:
        try:
            return tree.enable_controllers(parent)
        except OSError as error:
            if error.errno != errno.EBUSY or last_try:
                raise
        outside = parent.child(tree.OUTSIDE)
        for pid in parent.read("cgroup.procs").split():
            with unless_gone():
                outside.write("cgroup.procs", int(pid))
    return None


class Site:
    def __init__(self, configured: str | None) -> None:
        path = base_path(configured)
        try:
            os.makedirs(path, exist_ok=True)
            self._ancestors = _upwards(path, mount())
            for ancestor in reversed(self._ancestors):
                enabled = ancestor.read("cgroup.subtree_control").split()
                if b"memory" not in enabled or ancestor.path == path:
                    _enable_memory(ancestor)
            self.root = self.open_root()
        except OSError as error:
            raise EnforcerError(
                f"cannot create cgroups under {path}: {error.strerror}",
                "run the daemon as root; in a container, mount /sys/fs/cgroup writable",
            ) from None
        if not self.root.has("cgroup.kill"):
            raise EnforcerError("this kernel has no cgroup.kill", "use Linux 5.15 or later")
        self.enclosures: list[tuple[Cgroup, int]] = []
        self.find_enclosures()

    def open_root(self) -> Cgroup:
        self.root = self._ancestors[0].child(tree.ROOT)
        tree.enable_controllers(self.root)
        tree.limit_processes(self.root, share=3 / 4)
        return self.root

    def find_enclosures(self) -> None:
        """The cgroups around us that have a limit, innermost first. A pod can be resized."""
        self.enclosures = [
            (ancestor, min(limits))
            for ancestor in self._ancestors
            if (limits := [*filter(None, map(ancestor.limit, ("memory.max", "memory.high")))])
        ]

    def read(self, host: Host) -> HostReading:
        total, available = meminfo.total_and_available()
        with_parked = available + (meminfo.parked() if host.near_floor(available) else 0)
        for enclosure, limit in self.enclosures:
            left = limit - enclosure.memory().demand
            total, available = min(total, limit), min(available, left)
            with_parked = min(with_parked, left)
        return HostReading(total, available, with_parked - available)
