"""The errors that users see."""


class EnforcerError(Exception):
    """Says what failed and, apart, what to do about it."""

    def __init__(self, problem: str, fix: str = "") -> None:
        super().__init__(problem, fix)
        self.problem = problem
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.problem}\n  fix: {self.fix}" if self.fix else self.problem


class Refused(EnforcerError):
    """The daemon will not do what was asked."""


class NoDaemon(EnforcerError):
    """No daemon answers on the socket."""
