"""What a program can ask of the daemon."""

import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Self, TypedDict, Unpack

from enforcer import protocol
from enforcer.client.child import Launch, Stream
from enforcer.client.task import Task
from enforcer.client.tracker import Tracker
from enforcer.errors import EnforcerError, Refused
from enforcer.protocol import Message, Submission
from enforcer.units import parse_duration


class Options(TypedDict, total=False):
    """As the options of `enforcer run`; `kind` is its `--class`. Sizes may be in bytes."""

    name: str | None
    kind: str | None
    pool: str | None
    memory: str | int | None
    max: str | int | None
    priority: int | None
    backfill: bool
    wait: str | float | None


def _size_text(size: str | int | None) -> str | None:
    return size if size is None or isinstance(size, str) else f"{int(size)}B"


def submission(command: Sequence[str], options: Options) -> Submission:
    memory, most, wait = options.get("memory"), options.get("max"), options.get("wait")
    return Submission(
        command=protocol.abridged(list(command)),
        env={},
        name=options.get("name"),
        kind=options.get("kind"),
        pool=options.get("pool"),
        memory=_size_text(memory),
        max=_size_text(most),
        priority=options.get("priority"),
        backfill=options.get("backfill", False),
        wait_s=protocol.DEFAULT_WAIT_S if wait is None else parse_duration(wait),
    )


class Client(Tracker):
    """For use by one thread. Its tasks end when the process that made it does."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancels the tasks that it has launched and that have not ended."""
        self.cancel_all()
        while self._connection and any(task.cancelled and task.id for task in self._tasks):
            self.poll()
        self._disconnect()

    def cancel_all(self) -> None:
        """Those that have not started go first, so that none takes the place of another."""
        launched = [task for task in self._tasks if task.launch and not task.cancelled]
        for task in sorted(launched, key=lambda task: task.state == "running"):
            task.cancelled = True
            if task.id and self._connection:
                with suppress(EnforcerError):
                    self.cancel(task.id)
            if task.id and self._connection:
                continue
            if task.state == "waiting":
                self._end(task)
            elif task.pid and task.state == "running":
                os.kill(task.pid, signal.SIGTERM)

    def inspect(self, task: str | None = None) -> Message:
        """What `enforcer inspect [TASK] --json` prints."""
        return self._ask("inspect", task=task)

    def cancel(self, task: str) -> str:
        """By id or name. Returns the id."""
        return str(self._ask("cancel", task=task)["task"])

    def submit(
        self,
        command: Sequence[str],
        *,
        stdin: Stream = None,
        stdout: Stream = None,
        stderr: Stream = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        **options: Unpack[Options],
    ) -> Task:
        """Queues a command. It starts during a later `poll` or `wait`."""
        if isinstance(command, str) or not command:
            raise TypeError("the command is a list of words, as for subprocess.run")
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"unknown options: {', '.join(unknown)}")
        words = [os.fspath(word) for word in command]
        launch = Launch(words, (stdin, stdout, stderr), env, cwd)
        return self.add(Task(submission(words, options), launch))

    def enrol(self, pid: int, **options: Unpack[Options]) -> Task:
        """Makes a task of this process or a descendant, once it is admitted."""
        return self.wait(self.add(Task(submission([], options), None, pid)), "running")

    def tag(self, task: Task, tag: str) -> None:
        """Names the work that this process, enrolled as `task`, is now doing."""
        self._ask("tag", task=task.id, tag=tag)

    def leave(self, task: Task) -> None:
        """Takes this process out of the task that it made of itself. Its children stay."""
        with suppress(Refused):
            self._ask("leave", task=task.id)
        if task.state != "ended":
            self._end(task)
        self._changed.pop(task, None)

    def verdicts(self, after: str = "") -> list[Message]:
        """The receipts of this user's stopped tasks that have a tag, after that id."""
        receipts: list[Message] = self._ask("verdicts", task=after)["receipts"]
        return receipts

    def wait(self, task: Task, until: str = "ended") -> Task:
        """Until it has ended or, with `until="running"`, started."""
        while task.state not in (until, "ended"):
            self.poll()
        if task.error:
            raise task.error
        return task
