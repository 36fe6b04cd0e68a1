"""Thin, literal wrappers of the kernel interfaces. Nothing here decides anything."""
