"""Finds the call stacks of a task that take memory and keep it."""
