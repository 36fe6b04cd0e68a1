"""Observe, decide, act; and the socket, records and guard around that loop."""
