"""The event loop, and the threads that do whatever could block it."""

import heapq
import os
import select
import signal
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import TypeVar

from enforcer.daemon import log
from enforcer.kernel import libc

_T = TypeVar("_T")
Callback = Callable[[], object]


def shielded(callback: Callback) -> None:
    """A bug in one step must not end enforcement."""
    try:
        callback()
    except Exception:
        import traceback

        log.counted("internal_errors", "bug", trace=traceback.format_exc())


class Loop:
    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._handlers: dict[int, Callback] = {}
        self._timers: list[tuple[float, int, Callback]] = []
        self._timer_count = 0
        self._posted: deque[Callback] = deque()
        self._signals: dict[int, Callback] = {}
        self._bell, self._bell_push = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.watch(self._bell, self._on_bell)
        self._running = True

    def watch(self, fd: int, callback: Callback, mask: int = select.EPOLLIN) -> None:
        (self._epoll.modify if fd in self._handlers else self._epoll.register)(fd, mask)
        self._handlers[fd] = callback

    def forget(self, fd: int) -> None:
        if self._handlers.pop(fd, None):
            self._epoll.unregister(fd)

    def later(self, delay_s: float, callback: Callback) -> None:
        self._timer_count += 1
        heapq.heappush(self._timers, (time.monotonic() + delay_s, self._timer_count, callback))

    def post(self, callback: Callback) -> None:
        """The only method that other threads may call."""
        self._posted.append(callback)
        with suppress(BlockingIOError):
            os.write(self._bell_push, b"\0")

    def on_signal(self, number: int, callback: Callback) -> None:
        self._signals[number] = callback
        signal.set_wakeup_fd(self._bell_push, warn_on_full_buffer=False)
        signal.signal(number, lambda *_: None)

    def stop(self) -> None:
        self._running = False

    def run(self, after_events: Callback) -> None:
        while self._running:
            shielded(after_events)
            timeout = max(0, self._timers[0][0] - time.monotonic()) if self._timers else -1
            ready = [(fd, self._handlers.get(fd)) for fd, _ in self._epoll.poll(timeout, 32)]
            for fd, handler in ready:
                # An earlier handler may have closed this descriptor, and another reused it.
                if handler is not None and self._handlers.get(fd) is handler:
                    shielded(handler)
            now = time.monotonic()
            while self._timers and self._timers[0][0] <= now:
                shielded(heapq.heappop(self._timers)[2])

    def _on_bell(self) -> None:
        for number in set(os.read(self._bell, 4096)) - {0}:
            shielded(self._signals[number])
        while self._posted:
            shielded(self._posted.popleft())


class Alarm:
    """Calls back once, at the earliest of the times that it has been set to."""

    def __init__(self, loop: Loop, callback: Callback) -> None:
        self._loop, self._callback = loop, callback
        self._due: float | None = None

    def within(self, delay_s: float) -> None:
        due = time.monotonic() + delay_s
        if self._due is None or due < self._due - 0.001:
            self._due = due
            self._loop.later(delay_s, partial(self._ring, due))

    def _ring(self, due: float) -> None:
        if due == self._due:
            self._due = None
            self._callback()


class Lane:
    """Work done in order, on a thread that exists only while there is some."""

    def __init__(self, urgent: bool = True) -> None:
        self._urgent = urgent
        self._jobs: deque[Callback] = deque()
        self._lock = threading.Lock()
        self._thread: int | None = None

    def __len__(self) -> int:
        return len(self._jobs)

    def add(self, work: Callback, nudge: int = 0) -> None:
        """`nudge` is a signal for the thread, to interrupt what it is stuck in."""
        with self._lock:
            self._jobs.append(work)
            if self._thread is None:
                thread = threading.Thread(target=self._work, name="lane", daemon=True)
                thread.start()
                self._thread = thread.ident
            elif nudge:
                signal.pthread_kill(self._thread, nudge)

    def _work(self) -> None:
        if self._urgent:
            libc.hurry(1)
        while True:
            with self._lock:
                if not self._jobs:
                    self._thread = None
                    return
            shielded(self._jobs[0])
            self._jobs.popleft()


class Workers:
    """Threads for one kind of slow work, so that no kind waits for another."""

    def __init__(self, loop: Loop, name: str, count: int) -> None:
        self._loop = loop
        self._jobs: SimpleQueue[Callback] = SimpleQueue()
        for _ in range(count):
            threading.Thread(target=self._work, name=name, daemon=True).start()

    def wait(self, patience_s: float) -> None:
        """Blocks until all earlier work has been taken up: with one thread, until it is done."""
        reached = threading.Event()
        self.do(reached.set)
        reached.wait(patience_s)

    def do(self, work: Callback) -> None:
        self._jobs.put(work)

    def ask(self, work: Callable[[], _T], then: Callable[[_T | Exception], object]) -> None:
        """`then` runs on the loop, with the result or with what was raised."""

        def job() -> None:
            result: _T | Exception
            try:
                result = work()
            except Exception as error:
                result = error
            self._loop.post(partial(then, result))

        self._jobs.put(job)

    def _work(self) -> None:
        # A thread that tasks could keep off the CPU would hold the interpreter's lock meanwhile.
        libc.hurry(1)
        while True:
            shielded(self._jobs.get())
