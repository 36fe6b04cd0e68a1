"""Runs a file of commands, one task a line."""
