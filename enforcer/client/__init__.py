"""Starts and watches tasks from Python."""

from enforcer.client.client import Client
from enforcer.client.task import Task
from enforcer.errors import EnforcerError, NoDaemon, Refused

__all__ = ["Client", "EnforcerError", "NoDaemon", "Refused", "Task"]
