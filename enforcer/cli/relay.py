"""Makes a wrapper process transparent to signals."""

import os
import resource
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

_ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_RELAYED = (*_ENDING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)
_SI_KERNEL = 0x80


def die_by(number: int) -> NoReturn:
    """A shell stops its loop after Ctrl-C only if the command died of the signal."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError, ValueError):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os.kill(os.getpid(), number)
    os._exit(128 + number)


class Relay:
    def __init__(self, running_pid: Callable[[], int | None]) -> None:
        self._running_pid = running_pid
        #: Whether someone has asked the command to end, which rules out a retry.
        self.interrupted = False
        wanted = {number for number in _RELAYED if signal.getsignal(number) != signal.SIG_IGN}
        self.blocked = frozenset(wanted - signal.pthread_sigmask(signal.SIG_BLOCK, wanted))
        for number in self.blocked:
            signal.signal(number, signal.SIG_DFL)
        threading.Thread(target=self._relay, daemon=True).start()

    def _relay(self) -> None:
        while self.blocked:
            info = signal.sigwaitinfo(self.blocked)
            if (pid := self._running_pid()) is None:
                die_by(info.si_signo)
            self.interrupted = self.interrupted or info.si_signo in _ENDING
            # The terminal signals the whole group itself, except for a hang-up.
            if info.si_code != _SI_KERNEL or info.si_signo == signal.SIGHUP:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, info.si_signo)
