"""Keeps a guard running while there are tasks, and tells it that the daemon is alive."""

import os
import socket
import sys
from contextlib import suppress
from functools import partial

import enforcer
from enforcer.daemon import log, tree
from enforcer.daemon.controller import TICK_S, Controller
from enforcer.daemon.guard import BEAT, QUIT
from enforcer.daemon.loop import Alarm, Workers

#: How long the guard stays after the last task, so that a run of short tasks needs only one.
LINGER_S = 5.0
BEAT_S = 0.25


class Heartbeat:
    def __init__(self, controller: Controller) -> None:
        self._controller, self._loop = controller, controller.loop
        self._token = os.urandom(8).hex()
        self._link: socket.socket | None = None
        self._guarded: list[int] = []
        self._beat_at = self._needed_at = self._retry_at = 0.0
        self._alarm = Alarm(self._loop, controller.wake)
        self._keeper = Workers(self._loop, "keeper", 1)
        controller.after_step.append(self._after_step)

    def _after_step(self, now: float) -> None:
        controller = self._controller
        pools = [group.cgroup for group in controller.pools.values()]
        if [pool.id for pool in pools] != self._guarded:
            # This also sends an earlier daemon's guard home.
            for pool in pools:
                pool.set_note("daemon", self._token.encode())
            self._guarded = [pool.id for pool in pools]
            self.dismiss()
            controller.reapply()
        if controller.handles:
            self._needed_at = now
            if self._link is None and now >= self._retry_at:
                self._retry_at = now + 1
                self._link, theirs = socket.socketpair()
                self._link.setblocking(False)
                self._loop.watch(self._link.fileno(), self._on_message)
                self._keeper.do(partial(self._keep, theirs, [pool.path for pool in pools]))
        elif now - self._needed_at >= LINGER_S:
            self.dismiss()
        if self._link and now >= self._beat_at:
            self._beat_at = now + BEAT_S
            with suppress(OSError):
                self._link.send(BEAT)
        if self._link and not controller.governor.tasks:
            self._alarm.within(TICK_S)

    def dismiss(self) -> None:
        if link := self._link:
            self._link = None
            self._loop.forget(link.fileno())
            with link, suppress(OSError):
                link.send(QUIT)

    def wait(self) -> None:
        """Until a dismissed guard has gone."""
        self._keeper.wait(2)

    def hand_over(self) -> None:
        """Has the guard step in now, and not only when this process has ended."""
        if self._link:
            self._link.close()

    def _on_message(self) -> None:
        assert self._link
        resumed = b""
        with suppress(ConnectionError):
            resumed = self._link.recv(64)
        log.repair("the guard stood in for a hung daemon" if resumed else "the guard died")
        if not resumed:
            self.dismiss()
        self._controller.reapply()

    def _keep(self, link: socket.socket, paths: list[str]) -> None:
        """Runs a guard, in a cgroup that outlives our service, until it ends."""
        held = self._controller.sensor.fds
        command = [sys.executable, "-P", "-m", "enforcer.daemon.guard", self._token]
        command += [str(held[0] if held else -1), *paths]
        streams = [(os.POSIX_SPAWN_DUP2, fd, fd) for fd in held]
        streams.append((os.POSIX_SPAWN_DUP2, link.fileno(), 0))
        # It imports enforcer from where this process did, however that was installed.
        env = os.environ | {"PYTHONPATH": os.path.dirname(os.path.dirname(enforcer.__file__))}
        with link, open(os.devnull, "wb") as null:
            streams += [(os.POSIX_SPAWN_DUP2, null.fileno(), fd) for fd in (1, 2)]
            pid = os.posix_spawn(command[0], command, env, file_actions=streams, setsid=True)
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, pid, -20)
        try:
            self._controller.site.root.child(tree.GUARD).write("cgroup.procs", pid)
        finally:
            os.waitpid(pid, 0)
