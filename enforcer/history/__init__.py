"""Every attempt that has ended, in SQLite."""
