"""Puts the daemon together, and runs it until it is told to stop."""

import gc
import os
import resource
import signal
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from functools import partial

from enforcer import protocol
from enforcer.config.describe import describe
from enforcer.config.load import load
from enforcer.config.model import Config
from enforcer.daemon import log, server, tree
from enforcer.daemon.adopter import Adopter
from enforcer.daemon.archive import Archive
from enforcer.daemon.controller import Controller
from enforcer.daemon.heartbeat import Heartbeat
from enforcer.daemon.hooks import Hooks
from enforcer.daemon.leaks import LeakReporter
from enforcer.daemon.lifecycle import Lifecycle
from enforcer.daemon.loop import Loop
from enforcer.daemon.notify import feed_watchdog, notify
from enforcer.daemon.outside import Hunter
from enforcer.daemon.reconcile import Reconciler
from enforcer.daemon.session import Desk, Session
from enforcer.daemon.site import Site
from enforcer.errors import EnforcerError
from enforcer.kernel import libc
from enforcer.units import KIB, format_size


def _prepare_process() -> None:
    libc.trim_heap()
    threading.stack_size(512 * KIB)
    # How long a thread may keep the loop waiting for the interpreter.
    sys.setswitchinterval(0.0005)
    os.umask(0o022)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    for wanted in (most, max(most, 65536)):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, wanted))


def _announce(controller: Controller) -> None:
    controller.step()
    for line in describe(controller.config):
        log.say(line)
    governor = controller.governor
    sizes = (f"pool {p.name} holds {format_size(p.capacity)}" for p in governor.pools.values())
    log.say(
        f"tier {controller.sensor.tier}: the floor is {format_size(governor.host.floor)}"
        f" of {format_size(governor.host.reading.total)}, {', '.join(sizes)}"
    )


def _reloaded(controller: Controller, config: Config | Exception) -> None:
    try:
        if isinstance(config, Exception):
            raise config
        controller.reconfigure(config)
    except EnforcerError as error:
        log.counted("reloads_refused", "reload_refused", problem=error.problem, fix=error.fix)
    else:
        log.counted("reloads", "reload")
        _announce(controller)


def _clear_away(controller: Controller) -> None:
    root = controller.site.root
    with suppress(OSError):
        for group in controller.pools.values():
            group.cgroup.remove()
        if all(each.name == tree.GUARD for each in root.children()):
            root.remove()


def serve(config_path: str | None, dry_run: bool = False) -> None:
    config_path = config_path and os.path.abspath(config_path)

    def read() -> Config:
        return replace(load(config_path), dry_run=dry_run)

    config = read()
    _prepare_process()
    log.start()
    loop = Loop()
    loop.on_signal(signal.SIGHUP, lambda: reload())
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.on_signal(number, loop.stop)

    controller = Controller(loop, config, Site(config.settings.cgroup))
    reload = partial(controller.chores.ask, read, partial(_reloaded, controller))
    lifecycle = Lifecycle(controller)
    archive = Archive(controller)
    archive.teach()
    lifecycle.endings.on_ended.append(archive.add)
    Adopter(controller, lifecycle)
    path = protocol.socket_path()
    hooks = Hooks(controller, lifecycle.endings, spool=f"{path}.hooks")
    LeakReporter(controller, hooks.warn)
    controller.read_totals()
    Reconciler(controller, lifecycle)
    listener = server.bind(path)
    heartbeat = Heartbeat(controller)
    Hunter(controller)
    desk = Desk(controller, lifecycle)
    server.Server(loop, listener, partial(Session, desk))

    _announce(controller)
    gc.collect()
    gc.freeze()
    if not libc.stay_ready(2):
        log.say("memory could not be locked: grant the daemon CAP_IPC_LOCK")
    log.say(f"ready on {path}")
    notify("READY=1")
    feed_watchdog(loop)
    loop.run(controller.step_if_awake)

    notify("STOPPING=1")
    with suppress(FileNotFoundError):
        os.unlink(path)
    if controller.handles:
        log.say(f"stopping: {len(controller.handles)} tasks run on, for the next daemon")
        heartbeat.hand_over()
    else:
        heartbeat.dismiss()
        heartbeat.wait()
        _clear_away(controller)
    archive.finish(patience_s=2)
    log.flush()
