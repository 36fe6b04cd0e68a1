"""Limit files: reading them, and applying their classes to tasks."""
