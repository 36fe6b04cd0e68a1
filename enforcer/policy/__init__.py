"""Every decision, and no I/O: events and the time go in, actions come out."""
