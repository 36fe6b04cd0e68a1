"""Exec events where BPF is forbidden, from the kernel's process connector."""

import errno
import threading
from collections.abc import Callable
from functools import partial

from enforcer.daemon import log
from enforcer.daemon.loop import Loop
from enforcer.kernel import libc


def listen(loop: Loop, on_exec: Callable[[int, int], None]) -> None:
    """Calls back with a pid, or with 0 when events were lost and all must be looked at."""

    def run() -> None:
        libc.hurry(1)
        try:
            from pyroute2.netlink.connector.cn_proc import PROC_EVENT_EXEC, ProcEventSocket

            connector = ProcEventSocket()
            connector.bind()
            connector.control(listen=True)
            loop.post(partial(on_exec, 0, 0))
            while True:
                try:
                    for event in connector.get():
                        if event["what"] == PROC_EVENT_EXEC:
                            loop.post(partial(on_exec, event["process_tgid"], 0))
                except OSError as error:
                    if error.errno != errno.ENOBUFS:
                        raise
                    log.counters["events_dropped"] += 1
                    loop.post(partial(on_exec, 0, 0))
        except Exception as error:
            log.say(f"no process events ({error}): work to adopt is found only every 30 s")

    threading.Thread(target=run, name="netlink", daemon=True).start()
