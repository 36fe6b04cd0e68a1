"""One attempt at a command, as its owner sees it."""

from enforcer import explanation
from enforcer.client.child import Child, Launch
from enforcer.errors import EnforcerError
from enforcer.policy.causes import OFFENCES, Cause
from enforcer.protocol import Message, Submission

KILLED, TRY_AGAIN, CANCELLED, FAILED = 137, 75, 143, 125


class Task:
    def __init__(self, asked: Submission, launch: Launch | None, pid: int | None = None) -> None:
        #: Given by the daemon; it changes if the daemon restarts before the task has started.
        self.id = ""
        #: "waiting", "starting", "running" or "ended".
        self.state = "waiting"
        self.pid = pid
        #: The command's own; negative for a signal. None if it never ran.
        self.returncode: int | None = None
        #: The daemon's account of the ended task; None if there was no daemon to give one.
        self.receipt: Message | None = None
        #: Why the task could not be started.
        self.error: EnforcerError | None = None
        #: Where it stood in the queue when it had to wait.
        self.queue: Message | None = None

        self.asked, self.launch = asked, launch
        self.child: Child | None = None
        self.wait_until = 0.0
        self.cancelled = False
        self.cgroup: str | None = None
        #: The cause posted on its cgroup, which is read if no daemon is there to tell it.
        self.notice: str | None = None
        #: When to stop waiting for a daemon that has not been heard from.
        self.overdue_at: float | None = None

    @property
    def verdict(self) -> Message | None:
        """Present if enforcer stopped the task, or never admitted it."""
        return self.receipt["verdict"] if self.receipt else None

    @property
    def cause(self) -> str | None:
        """Why enforcer stopped the task, or never admitted it."""
        return self.verdict["cause"] if self.verdict else self.notice

    @property
    def explanation(self) -> str | None:
        if self.notice:
            return f"task {self.id} was stopped ({self.notice}); no daemon is there to say more"
        return explanation.explain(self.receipt) if self.receipt and self.verdict else None

    @property
    def status(self) -> int:
        """As `enforcer run` would exit. A verdict outranks the command's own status."""
        if self.cause:
            if self.cause in OFFENCES:
                return KILLED
            return CANCELLED if self.cause == Cause.CANCELLED else TRY_AGAIN
        if self.returncode is None:
            return FAILED
        return self.returncode if self.returncode >= 0 else 128 - self.returncode
