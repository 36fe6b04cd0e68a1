"""Puts a Ray job's tasks and actors under the enforcer daemon of each node."""

from enforcer.integrations.ray.driver import call, init, inspect
from enforcer.integrations.ray.errors import OutOfMemory

__all__ = ["OutOfMemory", "call", "init", "inspect"]
